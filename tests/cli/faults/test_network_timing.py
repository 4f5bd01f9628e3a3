"""Tactics that win inside the network, on a mock GPU where whatever runs later is faster."""

import json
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
