"""The models that come out: their accuracy, their fusions, and what stays in float."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from bench.workloads import model_file, sample_input
from tests.cli.quantize.files import (
    NO_BUDGET,
    FloatSketch,
    centred_distance,
    distance,
    edit_digits,
    noise,
    parameters_of,
    saved,
)
from tests.graphs.graph import Graph

FORMATS = ["int8", "fp8"]


def precisions(plan):
    """Of the layer that runs each node."""
    return {node: layer["precision"] for layer in plan["layers"] for node in layer["nodes"]}


def in_float(report):
    return {layer["name"] for layer in report["layers"] if not layer["quantized"]}


@pytest.mark.parametrize("format_", FORMATS)
@pytest.mark.parametrize("method", ["minmax", "percentile", "entropy", "mse"])
def test_digits_lose_at_most_half_a_point(quantize, qfuse, reference, method, format_):
    images, labels = np.load("images.npy"), np.load("labels.npy")
    quantize("--method", method, "--format", format_)
    onnx.checker.check_model("q.onnx", full_check=True)
    qfuse("run", "q.onnx", "--input=images.npy", "--output=scores.npy")

    def correct(scores):
        return np.sum(scores.argmax(axis=1) == labels)

    as_floats = correct(reference("digits.onnx", images=images)[0])
    assert as_floats > 0.95 * len(labels)
    assert correct(np.load("scores.npy")) >= as_floats - 0.005 * len(labels)
    assert correct(reference("q.onnx", images=images)[0]) >= as_floats - 0.005 * len(labels)


@pytest.mark.parametrize(
    "flag", ["--codes=asymmetric", "--codes=mixed", "--codes=symmetric", "--format=fp8"]
)
def test_a_plain_session_of_onnx_runtime_runs_it(quantize, reference, flag):
    images = np.load("images.npy")
    (output,) = quantize(flag).report["outputs"]
    (scores,) = onnxruntime.InferenceSession("q.onnx").run(None, {"images": images})
    # These are other images than those behind the report.
    assert distance(scores, reference("digits.onnx", images=images)[0]) < 2 * output["error"]


def test_the_default_file_has_no_product_that_could_saturate_in_onnx_runtime(quantize):
    """Without VNNI, it adds two products of UINT8 and INT8 in 16 bits. This holds on any CPU."""
    quantize()
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = "kernels.onnx"
    onnxruntime.InferenceSession("q.onnx", options)
    graph = onnx.load("kernels.onnx").graph
    types = {tensor.name: tensor.data_type for tensor in graph.initializer}
    products = [n for n in graph.node if n.op_type in ("QLinearConv", "QLinearMatMul", "QGemm")]
    assert {types[node.input[3]] for node in products} == {onnx.TensorProto.UINT8}


def test_symmetric_codes_are_what_tensorrt_takes(quantize):
    quantize("--codes=symmetric")
    zero_points = [found[-1] for found in parameters_of("DequantizeLinear").values()]
    assert all(zero.dtype == np.int8 and not zero.any() for zero in zero_points)
    assert all(scale.ndim == 0 for scale, _ in parameters_of("QuantizeLinear").values())


def test_the_metadata_is_kept(quantize):
    def describe(model):
        onnx.helper.set_model_props(model, {"names": "{0: 'zero', 1: 'één'}", "stride": "32"})
        model.doc_string, model.domain, model.model_version = "Digits", "org.example", 7

    quantize(model=edit_digits("described.onnx", describe))
    before, after = onnx.load("described.onnx"), onnx.load("q.onnx")
    for field in ("metadata_props", "doc_string", "domain", "model_version"):
        assert getattr(after, field) == getattr(before, field)
    assert after.graph.name == before.graph.name


def test_shared_weights_are_written_once(quantize, scores):
    sketch = FloatSketch()
    x, weights = sketch.input("N", 96, 2, 2), sketch.constant(sketch.weights(96, 96, 1, 1))
    for _ in range(4):
        x = sketch.node("Relu", sketch.node("Conv", x, weights))
    model, samples = sketch.save("shared.onnx", x), noise(40, 96, 2, 2)
    quantize(NO_BUDGET, model=model, data=saved("data.npy", samples))
    assert Path("q.onnx").stat().st_size < Path(model).stat().st_size / 2
    assert distance(scores("q.onnx", samples), scores(model, samples)) < 0.05


def test_a_head_that_squeezes_the_batch_axis_away_is_quantized(quantize, scores):
    """As PyTorch exports `classifier(pool(x).squeeze())`."""
    sketch = FloatSketch()
    x = sketch.node("Relu", sketch.conv(sketch.input("N", 3, 8, 8), 8, 3, 3, 3))
    x = sketch.node("Squeeze", sketch.node("GlobalAveragePool", x))
    model = sketch.save("squeeze.onnx", sketch.node("Gemm", x, sketch.weights(8, 5)))
    quantize(model=model, data=saved("data.npy", samples := noise(17, 3, 8, 8)))
    assert distance(scores("q.onnx", samples), scores(model, samples)) < 0.05


def test_the_layer_that_decodes_a_distribution_stays_in_float(quantize):
    sketch = FloatSketch()
    x = sketch.node("Softmax", sketch.conv(sketch.input("N", 3, 8, 8), 16, 3, 3, 3), axis=1)
    sides = sketch.node("Conv", x, np.arange(16.0).reshape(1, 16, 1, 1))
    data = saved("data.npy", noise(20, 3, 8, 8))
    report = quantize(NO_BUDGET, model=sketch.save("boxes.onnx", sides), data=data).report
    assert in_float(report) == {sides}


@pytest.mark.parametrize("format_", FORMATS)
def test_the_reported_errors_are_onnx_runtimes(quantize, reference, format_):
    images = np.load("calibration.npy")[:1]  # which calibrates, and is judged
    result = quantize("--format", format_, NO_BUDGET, data=saved("one.npy", images))
    exact, rounded = (reference(file, images=images)[0] for file in ("digits.onnx", "q.onnx"))
    first, *_, last = layers = result.report["layers"]
    (output,) = result.report["outputs"]

    # A code that flips at a tie moves the later layers a little.
    assert output["error"] == pytest.approx(centred_distance(rounded, exact), rel=0.05)
    assert last["accumulated_error"] == pytest.approx(distance(rounded, exact), rel=0.05)
    assert "on the same, which flatters it" in result.stdout
    assert first["error"] == pytest.approx(first["accumulated_error"])
    assert 0 < last["error"] < last["accumulated_error"]
    for layer in layers:
        (line,) = (line for line in result.stdout.splitlines() if line.endswith(layer["name"]))
        assert f"{layer['error']:.2%}" in line
    assert "calibrating" in result.stderr


def residual(sketch, x):
    return sketch.node("Relu", sketch.node("Add", x, sketch.conv(x, 16, 16, 3, 3)))


def joined(sketch, x):
    parts = [sketch.silu(sketch.conv(x, 8, 16, side, side)) for side in (1, 3)]
    return sketch.node("Concat", *parts, axis=1)


def pooled(sketch, x):
    return sketch.node("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])


def excited(sketch, x):
    squeezed = sketch.node("Relu", sketch.conv(sketch.node("GlobalAveragePool", x), 8, 16, 1, 1))
    return sketch.node("Mul", x, sketch.node("HardSigmoid", sketch.conv(squeezed, 16, 8, 1, 1)))


def separable(sketch, x):
    spread = sketch.node("HardSwish", sketch.conv(x, 16, 1, 3, 3, group=16))
    return sketch.conv(spread, 16, 16, 1, 1)


def transposed(sketch, x):
    return sketch.node("ConvTranspose", x, sketch.weights(16, 16, 2, 2), strides=[2, 2])


def network_with(block):
    sketch = FloatSketch()
    x = sketch.node("Relu", sketch.conv(sketch.input("N", 16, 10, 12), 16, 16, 3, 3))
    return sketch.save("network.onnx", sketch.conv(block(sketch, x), 16, 16, 3, 3))


@pytest.mark.parametrize("format_", FORMATS)
@pytest.mark.parametrize("block", [residual, joined, pooled, excited, separable, transposed])
def test_no_pair_takes_a_launch_but_the_inputs(quantize, explain, reference, block, format_):
    samples = noise(24, 16, 10, 12)
    model = network_with(block)
    report = quantize(
        "--format", format_, NO_BUDGET, model=model, data=saved("data.npy", samples)
    ).report

    plan = explain()
    assert {precisions(plan)[layer["name"]] for layer in report["layers"]} == {format_}
    own_nodes = {node.name for node in onnx.load(model).graph.node}
    assert all(own_nodes & set(layer["nodes"]) for layer in plan["layers"][1:])
    exact, rounded = (reference(file, input0=samples)[0] for file in (model, "q.onnx"))
    # Each rounding costs under 1% in INT8 and under 3% in FP8, and up to ten add as noise does.
    assert distance(rounded, exact) < {"int8": 0.03, "fp8": 0.09}[format_]


def test_the_default_codes_are_finer_after_an_activation_that_dips_below_zero(quantize):
    arguments = {"model": network_with(joined), "data": saved("data.npy", noise(24, 16, 10, 12))}
    mixed = quantize("--codes=mixed", **arguments).report["layers"][-1]["error"]
    assert quantize(**arguments).report["layers"][-1]["error"] < mixed
    assert any(zero > 0 for _, zero in parameters_of("QuantizeLinear").values())


@pytest.mark.slow
def test_resnet50_takes_no_more_launches_than_the_one_quantized_by_its_exporter(
    quantize, qfuse, explain
):
    data = saved("data.npy", sample_input((2, 3, 224, 224), seed=1))
    report = quantize(NO_BUDGET, model=model_file("resnet50_fp32", 2), data=data).report
    ours = explain("--target=sm_90")
    Path("q.onnx").write_bytes(model_file("resnet50_int8", 2).read_bytes())
    assert len(ours["layers"]) <= len(explain("--target=sm_90")["layers"])
    assert [precisions(ours)[layer["name"]] for layer in report["layers"]] == ["int8"] * 54


def test_named_layers_stay_in_float(quantize, explain):
    report = quantize("--keep-float=/second/*", "--keep-float=/classifier/Gemm").report
    kept = {name for layer in report["layers"] if "second" in (name := layer["name"])}
    assert len(kept) == 2
    assert in_float(report) == kept | {"/classifier/Gemm"}
    runs_in = precisions(explain())
    for layer in report["layers"]:
        assert runs_in[layer["name"]] == ("int8" if layer["quantized"] else "fp32")


def test_keeping_the_worst_layers_lowers_the_error(quantize):
    before = quantize().report
    ranked = [layer["name"] for layer in sorted(before["layers"], key=lambda x: -x["error"])]
    after = quantize("--keep-worst=3").report
    assert in_float(after) == set(ranked[:3])
    assert after["outputs"][0]["error"] < before["outputs"][0]["error"]
    assert in_float(quantize("--keep-worst=1", "--keep-float", ranked[0]).report) == set(ranked[:2])
    assert quantize("--keep-worst=99").report["outputs"][0]["error"] < 1e-5  # gains round


@pytest.mark.parametrize("block", [residual, joined, pooled, excited])
def test_keeping_every_layer_leaves_no_pair_before_pools(quantize, block):
    def with_pools(sketch, x):
        smaller = sketch.node("AveragePool", block(sketch, x), kernel_shape=[2, 2])
        return sketch.node("AveragePool", smaller, kernel_shape=[2, 2])

    data = saved("data.npy", noise(24, 16, 10, 12))
    quantize("--keep-worst=99", model=network_with(with_pools), data=data)
    assert "QuantizeLinear" not in {node.op_type for node in onnx.load("q.onnx").graph.node}


def test_a_half_precision_model_keeps_its_types(quantize, qfuse, reference):
    samples = noise(24, 16, 10, 12)
    model = onnx.load(network_with(residual))
    model.graph.input[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT16
    for tensor in model.graph.initializer:
        halves = onnx.numpy_helper.to_array(tensor).astype(np.float16)
        tensor.CopyFrom(onnx.numpy_helper.from_array(halves, tensor.name))
    onnx.save(model, "half.onnx")
    quantize(model="half.onnx", data=saved("data.npy", samples))

    halves = samples.astype(np.float16)
    qfuse("run", "q.onnx", "--input", saved("halves.npy", halves), "--output=y.npy")
    (exact,) = reference("network.onnx", input0=samples)
    for output in (np.load("y.npy"), reference("q.onnx", input0=halves)[0]):
        assert output.dtype == np.float16
        assert distance(output, exact) < 0.03


def test_an_input_that_is_left_out_leaves_no_constant_behind(quantize):
    g = Graph()
    x = g.op("Resize", g.float_conv(g.input(1, 16, 10, 12), 16, 16, 3, 3), "", [1.0, 1.0, 2.0, 2.0])
    onnx.save(g.model(g.float_conv(x, 16, 16, 3, 3)), "resize.onnx")
    quantize(model="resize.onnx", data=saved("data.npy", noise(24, 16, 10, 12)))
    graph = onnx.load("q.onnx").graph
    assert {x.name for x in graph.initializer} <= {x for node in graph.node for x in node.input}


def test_an_output_that_is_constant_but_for_rounding_meets_the_budget(quantize):
    g = Graph()
    shares = g.op("Softmax", g.float_conv(g.input(1, 16, 10, 12), 7, 16, 3, 3), axis=1)
    onnx.save(g.model(g.op("ReduceMean", shares, axes=[1])), "constant.onnx")
    report = quantize(model="constant.onnx", data=saved("data.npy", noise(24, 16, 10, 12))).report
    assert not in_float(report)
