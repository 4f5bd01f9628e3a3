"""Holds docs/fusions.md to its examples."""

import inspect
import re
import sys
from collections import Counter
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
import torch
from PIL import Image
from torchvision import models

from bench import processes
from bench.machine import REPOSITORY, qfuse_program
from bench.program import Qfuse
from bench.workloads import sample_input
from bench.workloads.conditioning import condition
from examples import mobilenet_v3
from examples.fusions.__main__ import FOLDER, export_example
from examples.fusions.networks import EXAMPLES

PAGE = (REPOSITORY / "docs" / "fusions.md").read_text()
UNLISTED = {"QuantizeLinear", "DequantizeLinear", "Identity"}
HOPPER, CPU = ["--target", "sm_90"], ["--device", "cpu"]


def section_of(name):
    (section,) = (text for text in re.split(r"\n###? ", PAGE) if f"/{name}.onnx)" in text)
    return section


def describe_layers(model):
    """Each layer's operators but Q, DQ and Identity, as the page lists them."""
    operator_of = {node.name: node.op_type for node in onnx.load(model).graph.node}
    plan = Qfuse(model, HOPPER, 60).explain()
    assert plan["missed"] == []
    described = []
    for layer in plan["layers"]:
        assert layer["precision"] == "int8" or layer["kind"] == "pointwise"
        operators = [operator_of[node] for node in layer["nodes"]]
        operators = [each for each in operators if each not in UNLISTED]
        described.append(" ".join(operators) or "Q")
    return described


def nodes_in(picture):
    titles = ElementTree.fromstring(picture).iterfind("{*}g[@class='layer']/{*}title")
    return [title.text for title in titles]


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_page_shows_the_code_layers_and_picture_of_each_example(name, tmp_path):
    section, committed, fresh = section_of(name), FOLDER / f"{name}.onnx", tmp_path / "fresh.onnx"
    assert inspect.getsource(EXAMPLES[name][0]) in section

    claimed = re.findall("`(.+?)`", re.search(r"Layers: (.+?)\n\n", section, re.DOTALL)[1])
    export_example(name, fresh)
    assert describe_layers(committed) == describe_layers(fresh) == claimed

    assert f"/{name}.svg)" in section
    picture = tmp_path / "fresh.svg"
    processes.run([qfuse_program(), "explain", committed, *HOPPER, "--svg", picture], 60)
    assert nodes_in((FOLDER / f"{name}.svg").read_bytes()) == nodes_in(picture.read_bytes())
    Qfuse(committed, CPU, 60).check(sample_input((1, *EXAMPLES[name][1]), 0))


def test_mobilenet_v3_becomes_an_engine_with_separable_layers(tmp_path, monkeypatch):
    assert inspect.getsource(mobilenet_v3.add_quantizers) in PAGE
    network = models.mobilenet_v3_large().eval()
    with torch.no_grad():
        condition(network, torch.from_numpy(sample_input((2, 3, 64, 64), 0)), 1)
    weights, model, engine = (tmp_path / name for name in ("w.pt", "m.onnx", "m.qfe"))
    torch.save(network.state_dict(), weights)
    noise = np.random.default_rng(0).integers(256, size=(2, 30, 40, 3), dtype=np.uint8)
    Image.fromarray(noise[0]).save(tmp_path / "colour.JPG")
    Image.fromarray(noise[1, :, :, 0]).save(tmp_path / "grey.png")

    monkeypatch.setattr(sys, "argv", ["", str(tmp_path), str(model), "--weights", str(weights)])
    mobilenet_v3.main()
    Qfuse(model, CPU, 120).build(engine)
    Qfuse(engine, CPU, 120).check(sample_input((1, 3, 224, 224), 0))

    layers = Qfuse(engine, [*HOPPER, "--shape", "32x3x224x224"], 120).explain()["layers"]
    kinds = Counter(layer["kind"] for layer in layers)
    assert {layer["precision"] for layer in layers} == {"int8"}
    assert (len(layers), kinds["separable"], kinds["excitation"]) == (38, 5, 8)
    assert kinds["inverted_residual"] == 6
    claim = "38 layers, all INT8: 6 are inverted residuals, 5 are separable and 8 are excitations"
    assert claim in " ".join(PAGE.split())
