"""A few of the cases that `make random-test` runs by the thousand."""

import numpy as np
import onnx
import pytest

from tests.dialects.judge import DEVICES
from tests.differential import runtime
from tests.differential.cases import KINDS
from tests.differential.trial import Trial


def faults_of(trial, kind, count):
    return [fault for seed in range(count) if (fault := trial.run(kind, seed, seed % 3).fault)]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", KINDS)
def test_random_cases_agree_with_the_interpreter_and_onnx_runtime(kind, device, tmp_path):
    # Chains, gates and blocks aim at a GPU.
    count = (
        {"layers": 250, "graphs": 250, "lookups": 100, "heads": 60, "tokens": 40}.get(kind, 10)
        if device == "cpu"
        else 10
    )
    with Trial(device, tmp_path) as trial:
        assert faults_of(trial, kind, count) == []


@pytest.mark.parametrize("kind", KINDS)
def test_random_cases_have_a_plan_for_the_gpu(kind, tmp_path):
    with Trial("plan", tmp_path) as trial:
        assert faults_of(trial, kind, 100) == []


def test_a_case_that_differs_is_kept_as_a_file(tmp_path, monkeypatch):
    honest = runtime.run
    monkeypatch.setattr(
        runtime, "run", lambda model, feeds: honest(model, {n: -x for n, x in feeds.items()})
    )
    with Trial("cpu", tmp_path) as trial:
        fault = trial.run("layers", 1).fault

    case = KINDS["layers"](1)
    assert "layers-1.onnx" in fault
    assert "from ONNX Runtime's" in fault
    assert onnx.load(tmp_path / "layers-1.onnx") == case.model
    np.testing.assert_array_equal(np.load(tmp_path / "layers-1-input0.npy"), case.feeds["input0"])
