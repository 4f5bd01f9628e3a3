"""The benchmark's rows for today's networks, without a GPU."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

from bench import __main__ as driver
from bench import agreement, lists
from bench.machine import REPOSITORY
from bench.peers.pytorch import in_half_precision, make_tensors_on
from bench.peers.turns import PeerTime
from bench.report import Report, Row
from bench.suites import networks
from bench.suites.common import Settings, Trial
from bench.workloads import is_stored, makers, model_file, model_files, own_quantizer
from bench.workloads.zoo import ZOO

SETTINGS = Settings(Path("unread.txt"), with_peers=True, precisions=[], limit_seconds=180)


def names_in(suite):
    listed = REPOSITORY / "bench" / f"{suite}.txt"
    return [row.name for row in lists.read_list(listed, driver.SUITES[suite].parse, re.compile(""))]


def passes(workload, output):
    distances = agreement.distances(workload, output, agreement.TF32_OR_FP16_BOUND)
    return all(distance.is_within_bound for distance in distances)


def test_each_network_is_listed_in_float_and_quantized_and_each_row_is_built():
    workloads = [name.partition(":")[0] for name in names_in("zoo")]
    assert workloads == [f"{network}_{dialect}" for network in ZOO for dialect in ("fp32", "qfuse")]
    assert names_in("build") == names_in("networks") + names_in("zoo")


@pytest.mark.parametrize("workload", ["mobilenetv4_fp32", "depsep2d_qfuse"])
def test_a_row_passes_its_check_at_a_batch_that_was_not_exported_and_swapped_samples_do_not(
    workload,
):
    for needed in agreement.references(workload):
        model_files(needed, [None, agreement.reference_batch(needed)])
    trial = Trial(Row(workload), lists.Model(workload, 3), ["--device", "cpu"], SETTINGS)
    trial.check()
    assert trial.row.errors == []

    images, outputs = agreement.reference(workload)
    in_order = (agreement.reference_input(workload, 2) == images).all()
    assert not passes(workload, outputs[::-1] if in_order else outputs)


def test_a_quantized_model_is_kept_only_for_the_program_that_wrote_it(tmp_path, monkeypatch):
    nodes = onnx.load(model_file("depsep2d_qfuse")).graph.node
    assert "QuantizeLinear" in {node.op_type for node in nodes}

    (tmp_path / "qfuse").write_text("another version")
    monkeypatch.setenv("QFUSE_PROGRAM", str(tmp_path / "qfuse"))
    monkeypatch.setattr(own_quantizer, "version", own_quantizer.version.__wrapped__)
    assert not is_stored("depsep2d_qfuse", None)
    assert is_stored("depsep2d_fp32", None)


def test_the_rows_that_a_topk_picks_may_be_reordered_but_not_wrong(monkeypatch):
    random = np.random.default_rng(0)
    rows = random.standard_normal((1, 300, 6)).repeat(2, axis=0)
    monkeypatch.setattr(agreement, "reference", lambda _: (None, rows))

    output = random.permutation(rows, axis=1)
    output[:, :20] = 0
    assert passes("rtdetr_fp32", output)
    output[1] *= 1.1
    assert not passes("rtdetr_fp32", output)
    assert not passes("rtdetr_fp32", np.full_like(rows, np.nan))


@pytest.mark.parametrize(
    ("suite", "status", "word"), [("build", 1, "FAILED"), ("all", 0, "skipped")]
)
def test_a_missing_package_is_named_in_its_rows(suite, status, word, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "monai", None)
    monkeypatch.setattr(sys, "argv", ["bench", suite, "mednext", f"--json={tmp_path}/results.json"])

    assert driver.main() == status
    assert re.search(rf"{word}.*mednext_qfuse:1: .*`pip install monai`", capsys.readouterr().out)
    with pytest.raises(ValueError, match="mednext needs the package monai"):
        makers.create("mednext")


def test_a_target_may_be_a_speed_up_over_the_peer(tmp_path, monkeypatch):
    monkeypatch.setattr(networks, "prepare", lambda _: None)
    monkeypatch.setattr(
        networks, "time_peers", lambda names, *_: dict.fromkeys(names, PeerTime(90))
    )
    monkeypatch.setattr(Trial, "_step", lambda *_: None)
    report = Report(tmp_path / "results.json")
    report.begin("zoo")
    rows = ["mednext_fp32 1 - - 3x", "mednext_qfuse 1 - - 20"]
    networks.run([lists.GpuNetwork.parse(row.split()) for row in rows], SETTINGS, report)

    (suite,) = json.loads((tmp_path / "results.json").read_text())["suites"]
    assert [(row["peer_us"], row["target_us"]) for row in suite["rows"]] == [(90, 30), (90, 20)]


@pytest.mark.parametrize("network", ["mobilenetv4", "depsep2d"])
def test_the_peer_runs_in_half_precision_and_channels_last(network):
    model, images = in_half_precision(network, 2, "meta")
    weights = [layer.weight for layer in model.modules() if isinstance(layer, torch.nn.Conv2d)]
    assert all(one.is_contiguous(memory_format=torch.channels_last) for one in [images, *weights])
    assert model(images).dtype == torch.half


def test_the_peer_makes_rafts_grids_on_the_device():
    model, frames = in_half_precision("raft_small", 1, "meta")
    made = []

    class Recorder(torch.fx.Interpreter):
        def run_node(self, node):
            made.append(super().run_node(node))
            return made[-1]

    def backend(graph, _inputs):
        make_tensors_on(frames.device, graph)
        return Recorder(graph).run

    with torch.no_grad():
        torch.compile(model.float(), backend=backend, fullgraph=True)(frames.float())
    assert {x.device for x in made if torch.is_tensor(x) and x.ndim} == {frames.device}
