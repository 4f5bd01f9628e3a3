"""New weights for an engine or its file."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from onnx import numpy_helper
from torch import nn

import qfuse
from bench.machine import qfuse_program

X = torch.randn(16, 3, 12, 12, generator=torch.Generator().manual_seed(0))


def network(seed, width=8, stride=1, activation=nn.ReLU):
    torch.manual_seed(seed)
    layers = nn.Conv2d(3, width, 3, stride), nn.BatchNorm2d(width), activation()
    module = nn.Sequential(*layers, nn.Conv2d(width, 4, 3))
    module[1].running_mean.normal_()
    return module.eval()


def exported(*arguments, quantized=False, **options):
    model = qfuse.export_torch(network(*arguments, **options), X)
    return qfuse.quantize(model, X, device="cpu").to_bytes() if quantized else model


@pytest.mark.parametrize("quantized", [False, True])
def test_it_gives_the_results_of_a_fresh_build(device, quantized):
    stages = []
    options = {"device": device, "fp16": True, "tune": False, "cache_dir": ""}
    engine = qfuse.build(
        exported(0, quantized=quantized), **options, on_progress=lambda *said: stages.append(said)
    )
    before, context, new = engine(X), engine.create_context(), exported(1, quantized=quantized)
    stages.clear()
    engine.refit(new)
    assert not stages
    assert torch.equal(engine(X), qfuse.build(new, **options)(X))
    assert torch.equal(qfuse.load(engine.to_bytes(), **options)(X), engine(X))
    assert torch.equal(context(X), before) and not torch.equal(engine(X), before)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"width": 16}, r"Conv '/0/Conv' .*16x3x3x3.*where the engine has .*8x3x3x3"),
        ({"stride": 2}, "giving float32 1x8x5x5"),
        ({"activation": nn.Tanh}, "it has Tanh '/2/Tanh'.* has Relu '/2/Relu'"),
        ({"quantized": True}, "QuantizeLinear"),
    ],
)
def test_another_network_is_refused_and_changes_nothing(other, message):
    engine = qfuse.build(exported(0), device="cpu")
    before = engine(X)
    with pytest.raises(qfuse.Error, match=message):
        engine.refit(exported(1, **other))
    assert torch.equal(engine(X), before)


def test_a_state_dict(device):
    module, other = network(0), network(1)
    engine = qfuse.from_torch(module, X, device=device, tf32=False, tune=False)
    engine.refit(other.state_dict())
    torch.testing.assert_close(engine(X), other(X).detach())
    assert torch.equal(module[0].weight, network(0)[0].weight)
    with pytest.raises(qfuse.Error, match=r"size mismatch for 0\.weight"):
        engine.refit(network(1, width=16).state_dict())
    with pytest.raises(qfuse.Error, match="only a float engine that from_torch made"):
        qfuse.load(engine.to_bytes(), device=device).refit(other.state_dict())


def test_a_file_is_refitted_without_a_device_and_keeps_its_kernels():
    def run(*words):
        return subprocess.run([qfuse_program(), *words], capture_output=True, text=True)

    Path("new.onnx").write_bytes(exported(1, quantized=True))
    Path("wider.onnx").write_bytes(exported(1, width=16, quantized=True))
    qfuse.build(exported(0, quantized=True), target="sm_90").save("model.qfe")
    before = Path("model.qfe").read_bytes()
    assert run("refit", "model.qfe", "wider.onnx", "-o", "model.qfe").returncode == 1
    assert run("refit", "model.qfe", "new.onnx", "-o", "new.onnx").returncode == 1
    assert "expected an engine file" in run("refit", "wider.onnx", "new.onnx", "-o", "x").stderr
    assert Path("model.qfe").read_bytes() == before

    assert run("refit", "model.qfe", "new.onnx", "-o", "model.qfe").returncode == 0
    stages = []
    options = {"target": "sm_90", "cache_dir": "", "on_progress": lambda *said: stages.append(said)}
    qfuse.load("model.qfe", **options).to_bytes()
    assert not stages
    results = [qfuse.load(file, device="cpu")(X.numpy()) for file in ("model.qfe", "new.onnx")]
    np.testing.assert_array_equal(*results)


def test_the_quantizers_gains_may_come_and_go(make_model, images):
    layer = ("Conv", ["x", "w"], "conv")
    ports = {"x": [2, 3, 9, 11]}, ["y"]
    engine = qfuse.build(make_model([layer, ("Relu", ["conv"], "y")], *ports), device="cpu")
    before = engine(images())

    gain = ("Mul", ["conv", "two"], "conv_gain")
    with_gain = make_model([layer, gain, ("Relu", ["conv_gain"], "y")], *ports)
    with_gain.graph.initializer.append(numpy_helper.from_array(np.float32(2), "two"))
    engine.refit(with_gain)
    np.testing.assert_array_equal(engine(images()), 2 * before)
