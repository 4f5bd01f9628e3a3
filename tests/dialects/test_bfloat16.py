"""BF16: the conversions against ml_dtypes, and small graphs against their float32 twins."""

import numpy as np
import onnx
import pytest
from ml_dtypes import bfloat16
from onnx import TensorProto, numpy_helper

from bench import processes
from bench.program import Qfuse
from bench.workloads import sample_input
from tests.dialects.judge import PRODUCTS, checked_outputs, hopper_layers, relative_l2
from tests.dialects.sketch import Sketch
from tests.dialects.test_float8 import (
    Float8Sketch,
    each_converter,
    each_device,
    qfuse_on,
    single_input,
    small_network,
)

ONE_LAYER = 1.6e-2  # docs/architecture.md
SHAPE = (2, 3, 40, 40)


class FloatSketch(Sketch):
    def pair(self, x, *_, **__):
        return x


def save_twins(g, folder, *outputs):
    """The model in bfloat16, and in float32 with the same constants."""
    model = onnx.load(g.save(folder / "single.onnx", *outputs))
    floats = [tensor for tensor in model.graph.initializer if tensor.data_type == TensorProto.FLOAT]
    for dtype, name in ((np.float32, "single.onnx"), (bfloat16, "bfloat16.onnx")):
        for tensor in floats:
            rounded = numpy_helper.to_array(tensor).astype(bfloat16).astype(dtype)
            tensor.CopyFrom(numpy_helper.from_array(rounded, tensor.name))
        model.graph.input[0].type.tensor_type.elem_type = floats[0].data_type
        onnx.save(model, folder / name)
    return folder / "bfloat16.onnx", folder / "single.onnx"


def every_value():
    return np.arange(1 << 16, dtype=np.uint16).view(bfloat16)[None]


@each_converter
def test_rounds_as_ml_dtypes_does(device, tmp_path):
    """Every value, every tie and their neighbours, with subnormals, infinities and NaNs."""
    low_bits = np.uint32([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF])
    x = (np.arange(1 << 16, dtype=np.uint32)[:, None] << 16 | low_bits).view(np.float32)[None]
    g = Sketch()
    stored = g.node("Cast", single_input(g, *x.shape), to=TensorProto.BFLOAT16)
    folded = g.node("Cast", x, to=TensorProto.BFLOAT16)
    outputs = [stored, g.node("Cast", stored, to=TensorProto.FLOAT), folded]
    qfuse = qfuse_on(g.save(tmp_path / "model.onnx", *outputs), device)
    with np.errstate(invalid="ignore"):
        expected = x.astype(bfloat16).astype(np.float32)
    for result in qfuse.run_all(x, outputs).values():
        np.testing.assert_array_equal(result, expected, strict=True)


@each_device
@pytest.mark.parametrize("saved_as", [bfloat16, np.float32])
def test_an_input_is_saved_by_ml_dtypes_or_as_float32(device, saved_as, tmp_path):
    g = Sketch()
    output = g.node("Cast", single_input(g, 1, 1 << 16), to=TensorProto.FLOAT)
    g.graph.input[0].type.tensor_type.elem_type = TensorProto.BFLOAT16
    qfuse = qfuse_on(g.save(tmp_path / "model.onnx", output), device)
    result = qfuse.run_all(every_value().astype(saved_as), [output])[output]
    np.testing.assert_array_equal(result, every_value().astype(np.float32))
    with pytest.raises(processes.StepError, match="has type float16; expected bfloat16"):
        qfuse.run_all(np.zeros((1, 1 << 16), np.float16), [output])


def run_beside_twin(g, device, folder, flags=()):
    output = small_network(g, single_input(g, *SHAPE))
    model, twin = save_twins(g, folder, output)
    images = sample_input(SHAPE, 1).astype(bfloat16).astype(np.float32)
    [(_, expected)] = checked_outputs(twin, "cpu", folder, inputs={"input": images})
    qfuse = Qfuse(model, ["--device", device, *flags], limit_seconds=120)
    qfuse.check(images)
    return model, relative_l2(qfuse.run_all(images, [output])[output], expected)


@each_device
@pytest.mark.parametrize("flags", [(), ("--fp16",)])
def test_every_layer_of_a_network_is_a_fast_bf16_layer(device, flags, tmp_path):
    model, error = run_beside_twin(FloatSketch(), device, tmp_path, flags)
    assert 0 < error <= ONE_LAYER
    layers = hopper_layers(model, *flags)
    assert layers[0].family == "stem"
    assert "MaxPool" in layers[0].operators
    assert {layer.precision for layer in layers} == {"bf16"}
    assert "general" not in {layer.family for layer in layers}


@pytest.mark.parametrize(("target", "family"), [("sm_75", "cuda_cores"), ("sm_80", "mma")])
def test_tensor_cores_take_bf16_from_sm_80_on(target, family, tmp_path):
    g = FloatSketch()
    model, _ = save_twins(g, tmp_path, g.conv(g.input(8, 64, 28, 28), 64, 64, 3, 3))
    layer = Qfuse(model, ["--target", target], limit_seconds=60).explain()["layers"][-1]
    assert (layer["precision"], layer["kernel"].split()[0]) == ("bf16", family)


@each_device
@pytest.mark.parametrize(
    ("sketch", "precision", "step"), [(Sketch, "int8", 1 / 32), (Float8Sketch, "fp8", 1 / 8)]
)
def test_bf16_scales_leave_the_products_in_8_bits(device, sketch, precision, step, tmp_path):
    model, error = run_beside_twin(sketch(), device, tmp_path)
    # Flips spread through the layers, up to the noise of one rounding of a typical code.
    assert error <= step / 2
    products = [layer for layer in hopper_layers(model) if PRODUCTS & set(layer.operators)]
    assert {layer.precision for layer in products} == {precision}


@each_device
def test_casts_around_a_pair_join_the_stem(device, tmp_path):
    g = Sketch()

    def pair(x, scale):
        x = g.pair(g.node("Cast", x, to=TensorProto.FLOAT), scale)
        return g.node("Cast", x, to=TensorProto.BFLOAT16)

    x = g.node("Cast", single_input(g, *SHAPE), to=TensorProto.BFLOAT16)
    weights = g.draw_weights(16, 3, 3, 3).astype(bfloat16)
    model = g.save(tmp_path / "model.onnx", g.node("Conv", pair(x, 0.031), pair(weights, 0.005)))
    qfuse_on(model, device).check(sample_input(SHAPE, 1))
    assert [(layer.family, layer.precision) for layer in hopper_layers(model)] == [("stem", "int8")]


@each_device
def test_the_flag_keeps_the_range_that_fp16_lacks(device, tmp_path):
    g = FloatSketch()
    model = g.save(tmp_path / "model.onnx", small_network(g, single_input(g, *SHAPE)))
    inputs = {"input": 1e7 * sample_input(SHAPE, 1)}
    [(actual, expected)] = checked_outputs(model, device, tmp_path, ["--bf16"], inputs)
    assert relative_l2(actual, expected) <= ONE_LAYER


def test_an_engine_keeps_the_flag_until_fp16_replaces_it(tmp_path):
    g = FloatSketch()
    model = g.save(tmp_path / "model.onnx", g.conv(g.input(1, 8, 6, 6), 8, 8, 3, 3))

    def on_cpu(file, *flags):
        return Qfuse(file, ["--device", "cpu", *flags], limit_seconds=60)

    on_cpu(model, "--bf16").build(engine := tmp_path / "model.qfe")
    assert on_cpu(engine).explain()["layers"][-1]["precision"] == "bf16"
    assert on_cpu(engine, "--fp16").explain()["layers"][-1]["precision"] == "fp16"
    with pytest.raises(processes.StepError, match="16 excludes --"):
        on_cpu(model, "--fp16", "--bf16").explain()
