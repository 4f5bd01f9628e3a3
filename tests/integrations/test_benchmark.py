"""`python -m bench.integrations`, on the CPU."""

import json
import subprocess
import sys

import pytest
import torch

import qfuse
from bench.integrations import compiled
from bench.integrations.common import Settings, checked_distance
from bench.machine import BUILD_FOLDER, REPOSITORY
from bench.processes import StepError

pytestmark = pytest.mark.slow


@pytest.fixture
def rows_of(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(BUILD_FOLDER / "python"), prepend=":")

    def run(*words):
        results = tmp_path / "results.json"
        command = [sys.executable, "-m", "bench.integrations", "--device=cpu", f"--json={results}"]
        status = subprocess.run([*command, *words], cwd=REPOSITORY).returncode
        [suite] = json.loads(results.read_text())["suites"]
        return status, {row["name"]: row for row in suite["rows"]}

    return run


def test_both_kinds_of_frames_are_checked_and_timed(rows_of, tmp_path):
    detector = tmp_path / "detector.onnx"
    network = torch.nn.Conv2d(3, 8, 3, 2)
    detector.write_bytes(qfuse.export_torch(network, torch.zeros(1, 3, 64, 96)))
    status, rows = rows_of("frames", f"--detector={detector}")
    assert status == 0 and list(rows) == ["frames:rgb", "frames:nv12"]
    assert all(row["target_us"] == row["peer_us"] + 10 for row in rows.values())


def test_a_case_that_fails_leaves_the_others(rows_of):
    status, rows = rows_of("rgb|onnxruntime", "--detector=missing.onnx")
    assert status == 1 and "missing.onnx" in rows["frames:rgb"]["errors"][0]
    assert rows["onnxruntime:loop"]["us"] and rows["onnxruntime:waited"]["us"]


def test_a_wrong_result_gets_no_time():
    with pytest.raises(StepError, match="relative L2"):
        checked_distance(torch.ones(4), torch.full((4,), 1.1), "FP32")


def test_a_network_that_stays_in_pytorch_gets_no_time():
    options = Settings("cpu", 1, "none", None).untuned()
    with torch.no_grad(), pytest.raises(StepError, match="one engine"):
        compiled.on_one_engine(lambda x: x.cos().lgamma(), torch.rand(4), options)
