"""What a model calls things, and the order in which it lists them, change nothing."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

from bench.machine import REPOSITORY

ODD = 'MARK é=:/../"*/\\\n#error $(x) {} %s '


def rename(model, prefix):
    graph = model.graph
    for named in [graph, *graph.node, *graph.input, *graph.output, *graph.initializer]:
        named.name = prefix + named.name
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [name and prefix + name for name in names]
    for port in [*graph.input, *graph.output]:
        for dimension in port.type.tensor_type.shape.dim:
            if dimension.dim_param:
                dimension.dim_param = prefix + dimension.dim_param
    del graph.value_info[:]
    return model


@pytest.mark.parametrize("sm", [75, 90])
def test_names_reach_neither_kernel_source_nor_a_path(mocked, cache, sm):
    """The mock NVRTC leaves the source of every tactic that is tuned in the cache."""
    for file in (REPOSITORY / "examples/fusions").glob("*.onnx"):
        onnx.save(rename(onnx.load(file), ODD), "odd.onnx")
        mocked("build", "odd.onnx", "-o", "odd.qfe", sm=sm)

    entries = list(cache.iterdir())
    assert sum(b"#include" in entry.read_bytes() for entry in entries) > 100
    for entry in entries:
        assert re.fullmatch(r"[0-9a-f]{32}\.(cubin|tactic|network|branches)", entry.name)
        assert b"MARK" not in entry.read_bytes()


def unnamed(model):
    for node in model.graph.node:
        node.name = ""


def all_named_alike(model):
    for node in model.graph.node:
        node.name = "node"


def unsorted(model):
    nodes = list(model.graph.node)
    del model.graph.node[:]
    model.graph.node.extend(nodes[i] for i in np.random.default_rng(3).permutation(len(nodes)))


def with_dead_nodes(model):
    for number, node in enumerate(list(model.graph.node)):
        model.graph.node.append(helper.make_node("Det", node.output, [f"dead{number}"]))


@pytest.mark.parametrize(
    "change", [unnamed, all_named_alike, unsorted, with_dead_nodes, lambda m: rename(m, ODD)]
)
def test_an_untidy_model_gives_the_clean_result_and_as_few_layers(qfuse, change):
    def outcome(model):
        qfuse("build", model, "-o", "model.qfe")
        qfuse("run", "model.qfe", "--input", "x.npy", "--output", "y.npy")
        plan = json.loads(qfuse("explain", model, "--target", "sm_90", "--json", "-").stdout)
        return Path("y.npy").read_bytes(), len(plan["layers"])

    model = onnx.load("model.onnx")
    change(model)
    onnx.save(model, "untidy.onnx")
    assert outcome("untidy.onnx") == outcome("model.onnx")


def test_every_file_may_lie_in_a_folder_with_spaces_and_accents(qfuse):
    def outcome(place):
        place.mkdir()
        data = shutil.copy(REPOSITORY / "examples/digits/calibration.npy", place / "é 1.npy")
        model = rename(onnx.load(REPOSITORY / "examples/digits/digits.onnx"), "a=b: c/é")
        onnx.save(model, place / "é 2", "protobuf", save_as_external_data=True, location="é 3")
        quantize = "quantize", place / "é 2", "-o", place / "é 4", "--method", "minmax"
        qfuse(*quantize, "--data", data, "--write-cache", place / "é 5")
        assert "stays in float" not in qfuse(*quantize, "--read-cache", place / "é 5").stderr
        qfuse("build", place / "é 4", "-o", place / "é 6", "--cache-dir", place / "é 7")
        qfuse("run", place / "é 6", "--input", data, "--output", place / "é 8")
        return (place / "é 8").read_bytes()

    assert outcome(Path("mes modèles (1)")) == outcome(Path("plain"))
