"""Operators that users register, from Python and from a library."""

import subprocess

import numpy as np
import onnx
import pytest

import qfuse
from bench.machine import qfuse_program
from tests.graphs.graph import Graph
from tests.graphs.judge import agrees, assert_same, engine_of, floats, on_each_device, parse

LIBRARY = qfuse_program().with_name("libcustom_operator.so")
SOFT_THRESHOLD = parse("""
    soft (float[2, 300] x) => (float[2, 300] y) {
        [soften] y = example.SoftThreshold<amount = 0.5>(x)
    }""")


def like_the_input(node):
    return [node.inputs[0].shape]


def calling(name):
    return parse(f"one (float[4] x) => (float[4] y) {{ [mine] y = example.{name}(x) }}")


def rank_on_cpu(node, x, bar):
    return x * node.attributes["gain"], (x > bar).sum(-1)


def rank_kernel(node):
    x = node.inputs[0]
    source = f"""
        __device__ void run(const float* x, const float* bar, float* scaled, long long* count) {{
          const int row = blockIdx.x;
          count[row] = 0;
          for (int i = row * {x.shape[-1]}; i < (row + 1) * {x.shape[-1]}; ++i) {{
            scaled[i] = x[i] * {node.attributes["gain"]};
            count[row] += x[i] > *bar;
          }}
        }}"""
    return qfuse.CustomKernel(source, blocks=x.size // x.shape[-1], threads=1)


qfuse.register_operator(
    "example::Rank",
    lambda node: [node.inputs[0].shape, node.inputs[0].shape[:-1]],
    output_types=[None, "int64"],
    cpu=rank_on_cpu,
    kernel=rank_kernel,
)


def between_convolutions(is_custom):
    g = Graph()
    x = g.op("Relu", g.float_conv(g.input(2, 3, 5, 7, declared=["N", 3, 5, 7]), 8, 3, 3, 3))
    if is_custom:
        x, counts = g.op("Rank", x, 0.25, results=2, domain="example", gain=1.5)
    else:
        flags = g.op("Cast", g.op("Greater", x, 0.25), to=onnx.TensorProto.INT64)
        x, counts = g.op("Mul", x, 1.5), g.op("ReduceSum", flags, [-1], keepdims=0)
    types = [onnx.TensorProto.FLOAT, onnx.TensorProto.INT64]
    return g.model(g.float_conv(x, 4, 8, 1, 1), counts, types=types)


def twin(feeds):
    return list(engine_of(between_convolutions(False)).run(feeds).values())


@on_each_device
def test_an_operator_with_two_outputs_is_one_layer_between_others(device):
    runs = [{"x0": floats(n, 3, 5, 7)} for n in (2, 3)]
    engine = agrees(between_convolutions(True), device, *runs, expected=twin)
    assert [layer["kind"] for layer in engine.explain_json()["layers"]].count("custom") == 1


@on_each_device
def test_it_keeps_the_models_types_in_half_precision(device):
    x = floats(1, 3, 5, 7)
    y, _ = engine_of(between_convolutions(True), device, fp16=True)(x)
    assert_same({"y": y}, twin({"x0": x})[:1], bound=2e-3)


def test_a_model_with_one_is_quantized_around_it():
    x = floats(8, 3, 5, 7)
    quantized = qfuse.quantize(between_convolutions(True), x, device="cpu", max_error=np.inf)
    engine = engine_of(quantized)
    assert "int8" in {layer["precision"] for layer in engine.explain_json()["layers"]}
    assert_same({"y": engine(x)[0]}, twin({"x0": x})[:1], bound=0.05)


@pytest.mark.gpu
def test_a_launch_runs_on_the_engines_stream():
    import torch

    def launch(node, stream):
        x, y = (torch.as_tensor(tensor, device="cuda") for tensor in node.inputs + node.outputs)
        with torch.cuda.stream(torch.cuda.ExternalStream(stream)):
            torch.cumsum(x, 0, out=y)

    qfuse.register_operator(
        "example::Sums", like_the_input, cpu=lambda _, x: x.cumsum(), launch=launch
    )
    runs = [{"x": floats(4, seed=seed)} for seed in range(3)]
    agrees(calling("Sums"), "cuda", *runs, expected=lambda feeds: [feeds["x"].cumsum()])


def test_a_kernel_is_compiled_into_the_engine_file(tmp_path):
    qfuse.load_operators(LIBRARY)
    for model in (SOFT_THRESHOLD, between_convolutions(True)):
        assert b"\x7fELF" in qfuse.build(model, target="sm_90", cache_dir=tmp_path).to_bytes()


def test_a_fault_in_the_source_is_shown_at_its_line(tmp_path):
    source = "\n__device__ void run(const float* x, float* y) { *y = missing; }"
    qfuse.register_operator(
        "example::Broken", like_the_input, kernel=lambda _: qfuse.CustomKernel(source, 1)
    )
    with pytest.raises(qfuse.Error, match=r'custom operator\(2\): error: identifier "missing"'):
        qfuse.build(calling("Broken"), target="sm_90", cache_dir=tmp_path).to_bytes()
    with pytest.raises(qfuse.Error, match="example::Broken 'mine' has no code for the CPU"):
        engine_of(calling("Broken"))


def test_what_a_function_raises_reaches_the_caller():
    def halve(_, x):
        if x[0] < 0:
            raise KeyError("negative")
        return x[: int(x[0])] / 2

    qfuse.register_operator("example::Halve", like_the_input, cpu=halve)
    engine = engine_of(calling("Halve"))
    with pytest.raises(KeyError, match="negative"):
        engine(np.float32([-1, 0, 0, 0]))
    with pytest.raises(qfuse.Error, match=r"'mine' gives shapes \[\(1,\)\]; expected \[\(4,\)\]"):
        engine(np.float32([1, 0, 0, 0]))
    assert engine(np.float32([4, 2, 0, 0])).tolist() == [2, 1, 0, 0]
    with pytest.raises(qfuse.Error, match="example::Halve has neither a kernel nor a launch"):
        qfuse.build(calling("Halve"), target="sm_90")


@pytest.mark.parametrize(
    ("name", "code", "message"),
    [
        ("Relu", {"cpu": abs}, "a domain of its own"),
        ("TRT::EfficientNMS_TRT", {"cpu": abs}, "qfuse has that operator"),
        ("example::Idle", {}, "no code for any device"),
        ("example::Both", {"kernel": abs, "launch": abs}, "give only one"),
        ("example::Odd", {"cpu": abs, "output_types": ["real"]}, "output type is 'real'"),
    ],
)
def test_an_incomplete_operator_is_refused(name, code, message):
    with pytest.raises(qfuse.Error, match=message):
        qfuse.register_operator(name, like_the_input, **code)


@on_each_device
def test_an_engine_file_names_the_operators_that_it_needs(device, tmp_path):
    def run(*words):
        command = [qfuse_program(), *words, f"--device={device}"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    x = floats(2, 300)
    np.save(tmp_path / "x.npy", x)
    onnx.save(SOFT_THRESHOLD, tmp_path / "model.onnx")
    assert run("build", "model.onnx", "-o", "model.qfe", "--operators", LIBRARY).returncode == 0

    words = ["run", "model.qfe", "--input=x.npy", "--output=y.npy"]
    refusal = run(*words)
    assert refusal.returncode == 1
    assert "example::SoftThreshold 'soften'" in refusal.stderr
    assert "no custom operator of that name is registered" in refusal.stderr
    assert "cannot load operators" in run(*words, "--operators=x.npy").stderr
    assert run(*words, "--operators", LIBRARY).returncode == 0
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), x - x.clip(-0.5, 0.5))
