"""What is timed in the whole network, on a mock GPU: runners-up, and branches side by side."""

import json
import shutil
from pathlib import Path

import pytest

from tests.dialects.sketch import Sketch


@pytest.fixture
def kernels(mocked):
    g = Sketch()
    x = g.input(1, 32, 16, 16)
    for height in [3, 1] * 3:
        x = g.conv(g.pair(x), 32, 32, height, 3)
    g.save("chain.onnx", x)

    def of(model, **settings):
        plan = json.loads(mocked("explain", model, "--json", "-", **settings).stdout)
        return [layer["kernel"] for layer in plan["layers"]]

    return of


def test_a_runner_up_takes_over_only_if_it_is_faster_there(kernels, mocked, cache, monkeypatch):
    alone = kernels("chain.onnx")
    (record,) = cache.glob("*.network")
    record.unlink()
    assert kernels("chain.onnx") == alone

    record.unlink()
    in_network = kernels("chain.onnx", speed_up=10)
    assert in_network != alone
    assert in_network[1] == in_network[3]

    mocked("build", "chain.onnx", "-o", "chain.qfe")
    monkeypatch.setenv("QFUSE_CACHE_DIR", "empty")
    assert kernels("chain.qfe", missing="libnvrtc") == in_network
    assert not list(Path("empty").glob("*.network"))


def test_branches_run_side_by_side_only_if_that_is_faster(mocked, cache):
    g = Sketch()
    x = g.input(1, 32, 16, 16)

    def branch(height):
        y = x
        for _ in range(3):
            y = g.conv(g.pair(y), 32, 32, height, 3)
        return y

    g.save("branches.onnx", g.node("Add", branch(3), branch(5)))

    def overlaps(*arguments, **settings):
        shutil.rmtree(cache, ignore_errors=True)
        plan = json.loads(mocked("explain", *arguments, "--json", "-", **settings).stdout)
        return plan["overlaps_branches"]

    assert not overlaps("branches.onnx", branched=99)
    assert not overlaps("branches.onnx", "--disable-pass=overlap_branches", branched=80)
    assert overlaps("branches.onnx", branched=80)
    assert "side by side" in mocked("explain", "branches.onnx").stdout

    mocked("build", "branches.onnx", "-o", "branches.qfe")
    assert overlaps("branches.qfe", missing="libnvrtc")
