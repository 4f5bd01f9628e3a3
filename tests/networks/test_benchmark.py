"""The benchmark's driver, without a GPU. No test here looks at how fast anything is."""

import json
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch

from bench import agreement, lists
from bench.machine import REPOSITORY
from bench.peers import cudnn
from bench.peers.ort import evaluate_literally
from bench.peers.pytorch import best_layout
from bench.peers.turns import PeerTime, time_peers
from bench.program import Qfuse
from bench.report import Report, Row
from bench.suites import layers, throughput
from bench.suites.common import Settings
from bench.workloads import model_file


def run_benchmark(folder, suite, rows, *flags):
    (folder / "rows.txt").write_text(rows)
    files = ["--list", folder / "rows.txt", "--json", folder / "results.json"]
    command = [sys.executable, "-m", "bench", suite, *files, *flags]
    return subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)


def saved_suite(folder):
    (suite,) = json.loads((folder / "results.json").read_text())["suites"]
    return suite


def test_times_a_network_beside_its_peer_after_a_row_that_failed(tmp_path):
    rows = "resnet18_int9 1 resnet18_ort\nresnet18_int8 1 resnet18_ort  # a comment\n"
    result = run_benchmark(tmp_path, "cpu", rows)

    assert result.returncode == 1
    assert "no workload has the network 'resnet18' and the dialect 'int9'" in result.stderr
    failed, timed = saved_suite(tmp_path)["rows"]
    assert failed["us"] is None
    assert timed["errors"] == []
    assert timed["speedup"] == pytest.approx(timed["peer_us"] / timed["us"])
    assert re.search(rf"resnet18_int8:1 +{timed['us']:.1f} +{timed['peer_us']:.1f}", result.stdout)


def test_throughput_counts_the_samples_of_checked_runs_on_codes(tmp_path, monkeypatch):
    sustain, seen = Qfuse.sustain, {}

    def spy(qfuse, images, streams, seconds):
        seen.update(images=images, runs=sustain(qfuse, images, streams, seconds))
        return seen["runs"]

    monkeypatch.setattr(Qfuse, "sustain", spy)
    report = Report(tmp_path / "results.json")
    report.begin("throughput")
    entry = lists.Throughput.parse(["resnet18_int8", "2", "1", "1", "50"])
    throughput.run([entry], Settings(Path("unread.txt"), False, [], limit_seconds=180), report)

    suite = saved_suite(tmp_path)
    assert suite["errors"] == []
    assert (seen["images"].dtype, len(seen["images"])) == ("int8", 2)
    seconds = (seen["runs"][-1]["endComputeMs"] - seen["runs"][0]["startComputeMs"]) / 1000
    assert suite["targets"][0]["figure"] == pytest.approx(2 * len(seen["runs"]) / seconds)


def test_the_chart_has_a_bar_for_each_network_with_a_peer(tmp_path):
    report = Report(tmp_path / "results.json")
    command = [sys.executable, "-m", "bench.chart", tmp_path / "results.json"]
    report.begin("networks")
    report.row(Row("alone:1", us=10))
    refusal = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)
    assert "has no network that was timed beside its peer" in refusal.stderr

    report.row(Row("<b>&:1", us=10, peer_us=40))
    report.row(Row("loser:8", us=100, peer_us=50))
    svg = ElementTree.fromstring(subprocess.check_output(command, cwd=REPOSITORY))

    texts = [text.text for text in svg.findall("{*}text")]
    assert texts[1:3] == ["<b>&:1", "4.0x, 10 against 40 µs"]
    _, winner, loser = svg.findall("{*}rect")
    assert int(winner.get("width")) == 8 * int(loser.get("width"))
    assert winner.get("fill") != loser.get("fill")


def test_names_the_line_of_a_bad_list(tmp_path):
    result = run_benchmark(tmp_path, "cpu", "# heading\nresnet18_int8 two resnet18_ort\n")
    assert result.returncode == 1
    assert "rows.txt:2: found 'two', expected a positive integer" in result.stderr


def test_a_swapped_pair_of_samples_in_a_large_batch_is_out_of_bounds():
    workload = "resnet18_int8"
    images, scores = evaluate_literally(
        model_file(workload, agreement.reference_batch(workload)), seed=100
    )
    batch = agreement.reference_input(workload, 128)
    output = scores[[0 if (image == images[0]).all() else 1 for image in batch]]

    def passes():
        return all(d.is_within_bound for d in agreement.distances(workload, output, 0))

    assert passes()
    output[[126, 127]] = output[[127, 126]]
    assert not passes()


LAYER_PROGRAM = """
import json, os, sys, time
if "--compile-only" in sys.argv: sys.exit()
for name in sys.argv[6:]:
    if name == "crashes": os.abort()
    if name == "hangs": time.sleep(600)
    result = {"error": "3 codes differ"} if name == "differs" else {"kernel": "window", "us": 20}
    if sys.argv[2] == "fp8": result["us"] = 23
    if "+" in name or "||" in name: result["split_us"] = 31
    print(json.dumps({"name": name, **result}), flush=True)
"""


@pytest.fixture
def layer_program(tmp_path, monkeypatch):
    program = tmp_path / "qfuse_layer_bench"
    program.write_text(f"#!{sys.executable}{LAYER_PROGRAM}")
    program.chmod(0o755)
    monkeypatch.setenv("QFUSE_PROGRAM", str(tmp_path / "qfuse"))


@pytest.mark.usefixtures("layer_program")
def test_a_pair_follows_its_layers_and_is_compared_with_the_sum_of_cudnns_fp16(
    tmp_path, monkeypatch
):
    times = {("dw_112_32", "fp16"): 34, ("pw_112_32", "fp16"): 7, ("pw_112_32", "int8"): 5}
    monkeypatch.setattr(
        cudnn, "time_layers", lambda parts: [PeerTime(times[one.name, t]) for one, t in parts]
    )
    listed = REPOSITORY / "bench" / "layers.txt"
    entries = lists.read_list(listed, lists.Layer.parse, re.compile("_112_32"))
    report = Report(tmp_path / "results.json")
    report.begin("layers")
    layers.run(entries, Settings(listed, True, ["int8"], limit_seconds=60), report)

    depthwise, pointwise, pair = saved_suite(tmp_path)["rows"]
    assert depthwise["target_us"] == pytest.approx(34 / 1.7)
    assert pointwise["peer_us"] == 5
    assert pair["name"] == "dw_112_32+pw_112_32 int8"
    assert (pair["us"], pair["peer_us"], pair["target_us"]) == (20, 41, 18)
    assert "31.0 in two launches" in pair["note"]
    assert pair["floor_us"] == pytest.approx(32 * 112 * 112 * (32 + 16) / 3.03e6, rel=1e-3)


@pytest.mark.usefixtures("layer_program")
def test_merged_siblings_read_their_input_once_and_are_held_to_their_two_launches(tmp_path):
    listed = REPOSITORY / "bench" / "layers.txt"
    entries = lists.read_list(listed, lists.Layer.parse, re.compile("c3_"))
    report = Report(tmp_path / "results.json")
    report.begin("layers")
    layers.run(entries, Settings(listed, False, ["int8"], limit_seconds=60), report)

    _, twice_as_wide, merged = saved_suite(tmp_path)["rows"]
    assert merged["name"] == "c3_branch||c3_branch int8"
    assert merged["floor_us"] == twice_as_wide["floor_us"]
    assert merged["target_us"] == pytest.approx(31 / 1.4)


@pytest.mark.usefixtures("layer_program")
def test_a_video_layer_is_held_to_its_floor_in_int8_and_to_cudnn_in_fp16(tmp_path, monkeypatch):
    monkeypatch.setattr(cudnn, "time_layers", lambda parts: [PeerTime(700) for _ in parts])
    listed = REPOSITORY / "bench" / "layers.txt"
    entries = lists.read_list(listed, lists.Layer.parse, re.compile("r21d_1t"))
    report = Report(tmp_path / "results.json")
    report.begin("layers")
    layers.run(entries, Settings(listed, True, ["int8", "fp16"], limit_seconds=60), report)

    targets = [row["target_us"] for row in saved_suite(tmp_path)["rows"]]
    assert targets == [pytest.approx(1.35 * 241, abs=1), 700]


@pytest.mark.usefixtures("layer_program")
def test_fp8_is_held_to_int8_and_to_cudnns_fp8(tmp_path, monkeypatch):
    times = {"int8": 60, "fp8": 46, "fp16": 30}
    monkeypatch.setattr(cudnn, "time_layers", lambda parts: [PeerTime(times[t]) for _, t in parts])
    listed = REPOSITORY / "bench" / "layers.txt"
    entries = lists.read_list(listed, lists.Layer.parse, re.compile("stem|conv3d|dw_56"))
    report = Report(tmp_path / "results.json")
    report.begin("layers")
    layers.run(entries, Settings(listed, True, ["int8", "fp8"], limit_seconds=60), report)

    suite = saved_suite(tmp_path)
    assert [(row["name"], row["peer_us"], row["target_us"]) for row in suite["rows"][3:]] == [
        ("stem7x7 fp8", 46, 18),
        ("conv3d_64 fp8", 46, pytest.approx(22)),
        ("dw_56_144 fp8", 30, pytest.approx(22)),
    ]
    targets = [(target["figure"], target["limit"]) for target in suite["targets"]]
    assert targets == [(pytest.approx(3), 1.4), (3, 0.97), (pytest.approx(2), 1.15)]


@pytest.mark.usefixtures("layer_program")
def test_layers_go_on_after_a_crash_a_hang_and_a_wrong_result(tmp_path):
    shape = ["32", "64", "256", "1", "1", "56", "56", "1", "1", "1", "1", "1", "1"]
    names = ["first", "crashes", "hangs", "differs", "last"]
    settings = Settings(Path("unread.txt"), with_peers=False, precisions=["int8"], limit_seconds=4)

    entries = [lists.Layer.parse([name, *shape]) for name in names]
    report = Report(tmp_path / "results.json")
    report.begin("layers")
    layers.run(entries, settings, report)

    suite = saved_suite(tmp_path)
    assert [row["us"] for row in suite["rows"]] == [20, None, None, None, 20]
    crash, hang, difference = (error["message"] for error in suite["errors"])
    assert "died: Aborted" in crash
    assert "took over 4 s" in hang
    assert difference == "3 codes differ"
    # 32.1 MB at 3.03 TB/s take longer than 3.3 G operations at 1,500 TOP/s.
    assert suite["rows"][0]["share_of_floor"] == pytest.approx(10.6 / 20, rel=1e-3)
    assert suite["means"][0]["share_of_floor"] is None


def test_pytorch_gets_channels_first_only_for_3d_groups():
    assert best_layout(torch.nn.Conv2d(4, 4, 3, groups=4)) == torch.channels_last
    assert best_layout(torch.nn.Conv3d(4, 4, 3)) == torch.channels_last_3d
    assert best_layout(torch.nn.Conv3d(4, 4, 3, groups=4)) == torch.contiguous_format


def test_a_peer_that_fails_does_not_stop_the_others():
    works = """print('{"ready": true}', flush=True); sys.stdin.read(); print('{"us": 7}')"""
    scripts = {"fails": "sys.exit('no plan')", "works": works}
    commands = {
        name: [sys.executable, "-c", f"import sys; {code}"] for name, code in scripts.items()
    }

    times = time_peers(commands, prepare_seconds=60, environment={})

    assert times["works"].us == 7
    assert times["fails"].error.endswith("exited with status 1\nno plan")
