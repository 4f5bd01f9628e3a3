"""The benchmark's build suite, on a mock GPU whose kernels do nothing."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from bench import agreement, lists
from bench.machine import BUILD_FOLDER, REPOSITORY
from bench.program import Qfuse
from bench.report import Report
from bench.suites import build
from bench.suites.common import Settings


@pytest.fixture(autouse=True)
def mock_gpu(monkeypatch):
    folders = [str(BUILD_FOLDER / "mocks"), os.environ.get("LD_LIBRARY_PATH")]
    monkeypatch.setenv("LD_LIBRARY_PATH", os.pathsep.join(filter(None, folders)))
    monkeypatch.setattr(build, "gpu_name", lambda: "a mock")


def saved_suite(folder):
    (suite,) = json.loads((folder / "results.json").read_text())["suites"]
    return suite


def run_on_list(folder, *flags):
    (folder / "rows.txt").write_text("depsep2d_int8 2 - 10 -\n")
    files = ["--list", folder / "rows.txt", "--json", folder / "results.json"]
    command = [sys.executable, "-m", "bench", "build", *files, *flags]
    return subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)


def test_without_peers_only_the_default_effort_is_built(tmp_path):
    result = run_on_list(tmp_path, "--no-peers")

    assert result.returncode == 0, result.stdout + result.stderr
    targets = saved_suite(tmp_path)["targets"]
    assert [target["limit"] for target in targets] == [10, 2, None, 1.25]
    assert targets[0]["what"] == "depsep2d_int8:2 seconds from a cold cache"


def test_an_engine_with_wrong_results_is_not_compared(tmp_path):
    result = run_on_list(tmp_path)

    assert result.returncode == 1
    assert "with the effort 'default', relative L2 to ONNX Runtime is" in result.stdout
    assert [target["verdict"] for target in saved_suite(tmp_path)["targets"][4:]] == [
        "not measured",
        "not measured",
    ]


def test_each_effort_has_its_own_cache_and_is_compared_with_the_exhaustive(tmp_path, monkeypatch):
    times = iter([100, 121, 100, 108, 100, 100])
    bench, seen = Qfuse.bench, []

    def with_set_times(qfuse):
        seen.append((qfuse.flags[-1], qfuse.cache))
        return bench(qfuse) | {"median_us": next(times)}

    monkeypatch.setattr(Qfuse, "bench", with_set_times)
    monkeypatch.setattr(agreement, "distances", lambda *_: [])
    report = Report(tmp_path / "results.json")
    report.begin("build")
    builds = [lists.Build.parse(["depsep2d_int8", batch, "-", "20", "3"]) for batch in "12"]
    build.run(builds, Settings(Path("unread.txt"), True, [], limit_seconds=60), report)

    assert [flag for flag, _ in seen[:3]] == ["input=1x128x56x56", "none", "exhaustive"]
    assert len({cache for _, cache in seen}) == 6
    targets = [one for one in saved_suite(tmp_path)["targets"] if "exhaustive" in one["what"]]
    assert [(target["figure"], target["verdict"]) for target in targets] == [
        (1, "met"),
        (1.21, ""),
        (1.08, "MISSED"),
        (1, ""),
        (pytest.approx(1.08**0.5), "MISSED"),
        (pytest.approx(1.1), "met"),
    ]
