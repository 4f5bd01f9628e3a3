"""How many kernels each effort times, on a mock GPU."""

import json
import shutil

import pytest

EFFORTS = ["none", "quick", "normal", "exhaustive"]


def timings_in(cache):
    return sum(record.read_text().count("estimated") for record in cache.glob("*.tactic"))


@pytest.fixture
def timings(mocked, cache):
    def of(*command):
        shutil.rmtree(cache, ignore_errors=True)
        mocked(*command)
        return timings_in(cache)

    return of


def test_more_effort_times_more_kernels_and_the_default_is_normal(timings):
    build = "build", "model.onnx", "-o", "model.qfe"
    none, quick, normal, exhaustive = (timings(*build, "--effort", effort) for effort in EFFORTS)
    assert 0 == none < quick <= normal < exhaustive
    assert timings(*build) == normal


@pytest.mark.parametrize(("level", "effort"), [*zip([0, 2, 3, 4], EFFORTS, strict=True)])
def test_the_level_of_trtexec_is_an_effort(timings, level, effort):
    trtexec = "trtexec", "--onnx=model.onnx", "--buildOnly", f"--builderOptimizationLevel={level}"
    assert timings(*trtexec) == timings("build", "model.onnx", "-o", "m.qfe", "--effort", effort)


def test_timings_of_a_greater_effort_serve_a_lesser_one(mocked, cache):
    def kernels(effort):
        plan = json.loads(mocked("explain", "model.onnx", "--effort", effort, "--json", "-").stdout)
        return [layer["kernel"] for layer in plan["layers"]]

    best, timed = kernels("exhaustive"), timings_in(cache)
    assert kernels("normal") == best
    assert timings_in(cache) == timed


def test_an_unknown_effort_is_refused_with_the_known_ones(mocked):
    log = mocked("build", "model.onnx", "-o", "model.qfe", "--effort", "some", status=2).stderr
    assert all(effort in log for effort in EFFORTS)
