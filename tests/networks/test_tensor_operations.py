"""Operators without a window, against ONNX Runtime and the literal graph.

Every value of a case whose name starts with `out_` is an output, so that a failure names it.
"""

import re

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper, parser

from bench.machine import gpu_target
from bench.program import Qfuse
from bench.workloads import sample_input
from tests.dialects.judge import literal_session

# Each case has an input shape, the shapes of its random constants, and nodes. {...} stands for a
# constant: a list of int64, or what ONNX's own text says.
CASES = {}

CASES["network"] = (
    ("N", 3, 12, 10),
    {"w": (16, 3, 3, 3), "g": (16,), "b": (16,), "keys": (8, 16, 1, 1), "wide": (120,)},
    """
    conv = Conv<pads = [1, 1, 1, 1]>(input, w)
    grouped = GroupNormalization<num_groups = 4>(conv, g, b)
    active = Relu(grouped)
    codes = QuantizeLinear(active, {float {0.03}}, {uint8 {3}})
    x = DequantizeLinear(codes, {float {0.03}}, {uint8 {3}})
    peak = ReduceMax(x, {1})
    flat = Reshape(x, {0, 16, 120})
    turned = Transpose<perm = [0, 2, 1]>(flat)
    likeness = MatMul(flat, turned)
    cooled = Div(likeness, {float {50.0}})
    attention = Softmax(cooled)
    mixed = MatMul(attention, flat)
    layer = LayerNormalization(mixed, wide, wide)
    image = Reshape(layer, {0, 16, 12, 10})
    instance = InstanceNormalization(image, g, b)
    is_low = Less(instance, {float {0.3}})
    size = Abs(instance)
    root = Sqrt(size)
    chosen = Where(is_low, root, instance)
    scores = Conv(chosen, keys)
    labels = ArgMax<axis = 1, keepdims = 0>(scores)
    out_mask = Cast<to = 2>(labels)
    picked = Gather<axis = 1>(scores, {5, 0, -1, 2})
    spread = Expand(peak, {1, 4, 1, 1})
    least = Min(picked, spread)
    totals = ReduceSum<keepdims = 0>(least, {1, 2})
    logits = LogSoftmax(totals)
    out_best, places = TopK(logits, {3})
    out_places = Add(places, {int64 {1}})
    """,
)

CASES["reductions"] = (
    ("N", 21, 5, 6, 7),
    {"w": (21, 21, 1, 1, 1)},
    """
    x = Conv(input, w)
    out_channels = ReduceSum(x, {1})
    out_depth = ReduceMean<keepdims = 0>(x, {2})
    out_apart = ReduceMin(x, {2, 4})
    out_mixed = ReduceL2(x, {1, 3})
    out_width = ReduceProd(input, {-1})
    out_sample = ReduceLogSumExp<keepdims = 0>(x, {1, 2, 3, 4})
    out_batch = ReduceL1(x, {0})
    out_alternate = ReduceSumSquare(x, {0, 2, 4})
    out_all = ReduceMax<keepdims = 0>(x)
    size = Abs(x)
    out_logarithm = ReduceLogSum(size, {3, 4})
    codes = QuantizeLinear(input, {float {0.4}}, {int8 {-7}})
    coarse = DequantizeLinear(codes, {float {0.4}}, {int8 {-7}})
    out_mean_of_codes = ReduceMean(coarse, {1})
    out_first = ArgMax<axis = 1>(coarse)
    out_last = ArgMin<axis = 3, select_last_index = 1, keepdims = 0>(coarse)
    out_first_sample = ArgMin(coarse)
    positive = Greater(input, {float {0.0}})
    ones = Cast<to = 7>(positive)
    out_count = ReduceSum(ones, {1, 4})
    """,
)

CASES["softmax"] = (
    ("N", 37, 3, 50),
    {"w": (37, 37, 1, 1), "matrix": (50, 1001)},
    """
    x = Conv(input, w)
    out_channels = Softmax<axis = 1>(x)
    out_height = LogSoftmax<axis = 2>(x)
    huge = Mul(input, {float {100.0}})
    out_huge = Softmax(huge)
    logits = MatMul(input, matrix)
    out_classes = Softmax(logits)
    out_top, out_top_places = TopK(input, {5})
    flat = Flatten(input)
    steps = Round(flat)
    out_low, out_low_places = TopK<largest = 0>(steps, {1100})
    out_sorted, unused = TopK<axis = 1>(input, {37})
    codes = QuantizeLinear(input, {float {0.05}}, {uint8 {120}})
    coarse = DequantizeLinear(codes, {float {0.05}}, {uint8 {120}})
    shares = Softmax<axis = 1>(coarse)
    out_codes = QuantizeLinear(shares, {float {0.00390625}}, {int8 {-128}})
    """,
)

CASES["across_samples"] = (("N", 5, 3), {}, "out_shares = Softmax<axis = 0>(input)")

CASES["normalization"] = (
    ("N", 12, 70, 66),
    {"w": (12, 12, 1, 1), "g": (12,), "b": (12,), "row": (66,), "plane": (70, 66), "g3": (3,)},
    """
    conv = Conv(input, w)
    x = Add(conv, {float {5.0}})
    out_instance = InstanceNormalization(x, g, b)
    out_groups = GroupNormalization<num_groups = 3>(x, g, b)
    out_one_group = GroupNormalization<num_groups = 1>(x, g, b)
    out_rows = LayerNormalization(x, row, row)
    out_planes = LayerNormalization<axis = 2>(x, plane)
    out_long_sum = ReduceL1(x, {2, 3})
    small = MaxPool<kernel_shape = [7, 6], strides = [7, 6]>(x)
    out_small = InstanceNormalization(small, g, b)
    out_small_group = GroupNormalization<num_groups = 1>(small, g, b)
    as_pytorch = Reshape(x, {0, 3, -1})
    out_as_pytorch = InstanceNormalization(as_pytorch, g3, g3)
    codes = QuantizeLinear(input, {float {0.05}}, {uint8 {120}})
    coarse = DequantizeLinear(codes, {float {0.05}}, {uint8 {120}})
    normal = InstanceNormalization(coarse, g, b)
    leaked = LeakyRelu(normal)
    out_codes = QuantizeLinear(leaked, {float {0.021}}, {int8 {0}})
    """,
)

CASES["products"] = (
    ("N", 3, 37, 70),
    {"left": (5, 37), "stack": (3, 70, 9), "vector": (70,)},
    """
    turned = Transpose<perm = [0, 1, 3, 2]>(input)
    out_heads = MatMul(input, turned)
    out_constant_left = MatMul(left, input)
    out_constant_stack = MatMul(input, stack)
    out_vector = MatMul(input, vector)
    out_vector_left = MatMul(vector, turned)
    tall = Reshape(input, {-1, 70})
    wide = Reshape(input, {70, -1})
    out_matrices = MatMul(tall, wide)
    levels = Floor(input)
    tenths = Mul(levels, {float {0.1}})
    row = Reshape(tenths, {0, 1, -1})
    column = Reshape(tenths, {0, -1, 1})
    out_long_sum = MatMul(row, column)
    many = Reshape(input, {0, 1, 3, 1, 37, 70})
    others = Reshape(input, {0, 3, 1, 1, 70, 37})
    out_broadcast = MatMul(many, others)
    codes = QuantizeLinear(input, {float {0.05}}, {uint8 {120}})
    coarse = DequantizeLinear(codes, {float {0.05}}, {uint8 {120}})
    rows = Reshape(coarse, {0, 370, 21})
    columns = Reshape(coarse, {0, 21, 370})
    large = MatMul(rows, columns)
    out_codes = Relu(large)
    """,
)

CASES["indexing"] = (
    ("N", 6, 5, 7),
    {"table": (6, 9)},
    """
    out_channels = Gather<axis = 1>(input, {int64[2, 2] {5, -6, 2, 2}})
    out_column = Gather<axis = -1>(input, {int32 {3}})
    out_samples = Gather(input, {1, 0, 1})
    labels = ArgMax<axis = 1, keepdims = 0>(input)
    out_embedded = Gather(table, labels)
    large = Mul(labels, {int64 {123456789012345}})
    out_large = Gather<axis = 2>(large, {6, 0})
    out_large_turned = Transpose<perm = [0, 2, 1]>(large)
    out_tiles = Tile(input, {1, 2, 1, 3})
    out_tiled_samples = Tile(input, {2, 1, 3, 1})
    means = ReduceMean(input, {1, 3})
    out_expanded = Expand(means, {4, 1, 3, 5, 2})
    """,
)

CASES["functions"] = (
    ("N", 6, 5, 7),
    {"w": (6, 6, 1, 1), "channels": (6, 1, 1), "row": (7,)},
    """
    x = Conv(input, w)
    wave = Sin(x)
    other = Cos(input)
    larger = Max(wave, other, channels)
    grown = Exp(larger)
    logarithm = Log(grown)
    out_power = Pow(grown, logarithm)
    scaled = Mul(input, {float {3.0}})
    out_floor = Floor(scaled)
    out_ceil = Ceil(scaled)
    out_sign = Sign(out_floor)
    out_rest = Mod<fmod = 1>(scaled, row)
    above = GreaterOrEqual(x, row)
    below = LessOrEqual(out_floor, out_sign)
    same = Equal(out_floor, out_sign)
    both = And(above, below)
    either = Or(both, same)
    one = Xor(either, above)
    out_not = Not(one)
    out_where = Where(one, channels, x)
    mirrored = Transpose<perm = [0, 1, 3, 2]>(x)
    back = Reshape(mirrored, {0, 6, 5, 7})
    out_fixed = Where({bool[7] {1, 0, 0, 1, 1, 0, 1}}, back, input)
    out_truth = Cast<to = 9>(out_floor)
    out_number = Cast<to = 1>(above)
    out_whole = Cast<to = 6>(x)
    signed = Cast<to = 3>(scaled)
    out_wrapped = Cast<to = 2>(signed)
    out_modulo = Mod(signed, {int8 {-3}})
    """,
)

# The upper bound is 2^32 or more from every value: ONNX Runtime 1.30's Clip was seen to misorder
# int64 numbers that differ only in their low words.
CASES["integers"] = (
    ("N", 3, 11),
    {},
    """
    scaled = Mul(input, {float {40.0}})
    small = Cast<to = 7>(scaled)
    x = Mul(small, {int64 {10000000019}})
    out_difference = Sub(x, small)
    out_quotient = Div(x, {int64[3, 1] {7, -13, 1}})
    out_modulo = Mod(x, {int64[3, 1] {7, -13, 1}})
    out_square = Pow(small, {int64 {2}})
    size = Abs(x)
    out_clipped = Clip(size, {int64 {5}}, {int64 {305000000211}})
    is_larger = Greater(x, small)
    out_chosen = Where(is_larger, x, small)
    out_not = Not(is_larger)
    out_narrow = Cast<to = 6>(x)
    out_float = Cast<to = 1>(x)
    """,
)

CASES["indices"] = (
    ("N", 5, 40),
    {},
    """
    best, places = TopK(input, {6})
    out_padded = Pad(places, {0, 0, 1, 0, 0, 2}, {int64 {-1}})
    out_reversed = Slice(places, {-1}, {-99}, {2}, {-1})
    real = Cast<to = 1>(out_reversed)
    rows = Div(real, {float {8.0}})
    out_rows = Cast<to = 7>(rows)
    """,
)

POOLS = {
    "ceil": "kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1",
    "ceil_padded": "kernel_shape = [3, 2], strides = [2, 3], pads = [1, 1, 1, 1], ceil_mode = 1",
    "upper": 'kernel_shape = [2, 4], strides = [1, 3], auto_pad = "SAME_UPPER"',
    "lower": 'kernel_shape = [2, 4], strides = [1, 3], auto_pad = "SAME_LOWER"',
    "valid": 'kernel_shape = [3, 2], strides = [2, 2], auto_pad = "VALID"',
}
CASES["pools"] = (
    ("N", 5, 10, 11),
    {},
    "".join(
        f"""
        out_max_{name} = MaxPool<{window}>(input)
        out_mean_{name} = AveragePool<{window}>(input)
        out_padded_mean_{name} = AveragePool<{window}, count_include_pad = 1>(input)
        """
        for name, window in POOLS.items()
    ),
)


def save_model(case, path):
    shape, weights, nodes = CASES[case]
    constants = []

    def name_constant(match):
        text = match[1]
        kind, values = text.split(" {") if "{" in text else (f"int64[{text.count(',') + 1}]", text)
        constants.append(f"{kind} c{len(constants)} = {{{values.rstrip('}')}}}")
        return f"c{len(constants) - 1}"

    nodes = re.sub(r"\{([^{}]*(?:\{[^{}]*\})?)\}", name_constant, nodes)
    model = parser.parse_model(
        f"""<ir_version: 10, opset_import: ["" : 21]>
        {case} (float[{", ".join(map(str, shape))}] input) => ()
        <{", ".join(constants)}> {{ {nodes} }}"""
    )
    random = np.random.default_rng(0)
    for name, extents in weights.items():
        values = random.normal(0, np.prod(extents[1:]) ** -0.5, extents).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(values, name))
    for node in model.graph.node:
        node.name = node.output[0]
        for name in node.output:
            if name.startswith("out_"):
                model.graph.output.append(helper.make_empty_tensor_value_info(name))
    onnx.save(onnx.shape_inference.infer_shapes(model), path)
    return path


def shape_flags(case, batch=2):
    return ["--shape", "input=" + "x".join(map(str, (batch, *CASES[case][0][1:])))]


def assert_agrees(program, model, images):
    session = literal_session(model)
    names = [output.name for output in session.get_outputs()]
    outputs = program.run_all(images, names)
    for name, expected in zip(names, session.run(names, {"input": images}), strict=True):
        actual = outputs[name]
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), name
        if expected.dtype == np.float32:
            # The bound of a whole float network.
            assert np.linalg.norm(actual - expected) <= 1e-4 * np.linalg.norm(expected), name
        elif name == "out_codes":
            # A Q after sums of floats may flip one code in a thousand.
            assert np.abs(actual.astype(int) - expected).sum() <= expected.size / 1000, name
        else:
            np.testing.assert_array_equal(actual, expected, err_msg=name)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_passes_check_and_agrees_with_onnx_runtime(device, case, tmp_path):
    model = save_model(case, tmp_path / "model.onnx")
    target = ["--target", gpu_target()] if device == "cuda" else []
    program = Qfuse(model, ["--device", device, "--no-tf32", *target], 600)
    images = sample_input((2, *CASES[case][0][1:]), seed=1)
    program.check(images)
    assert_agrees(program, model, images)


@pytest.mark.parametrize("case", ["network", "normalization", "products"])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("flag", ["--fp16", "--bf16"])
def test_passes_check_in_halves(flag, device, case, tmp_path):
    target = ["--target", gpu_target()] if device == "cuda" else []
    program = Qfuse(
        save_model(case, tmp_path / "model.onnx"), ["--device", device, flag, *target], 600
    )
    program.check(sample_input((2, *CASES[case][0][1:]), seed=1))


@pytest.mark.parametrize("case", ["network", "across_samples", "normalization"])
def test_an_engine_built_for_one_sample_runs_three(case, tmp_path):
    model, engine = save_model(case, tmp_path / "model.onnx"), tmp_path / "model.qfe"
    Qfuse(model, ["--device", "cpu", *shape_flags(case, 1)], 600).build(engine)
    images = sample_input((3, *CASES[case][0][1:]), seed=1)
    assert_agrees(Qfuse(engine, ["--device", "cpu"], 600), model, images)


@pytest.mark.parametrize(
    "case",
    [case if case == "network" else pytest.param(case, marks=pytest.mark.slow) for case in CASES],
)
def test_builds_for_hopper(case, tmp_path):
    model, engine = save_model(case, tmp_path / "model.onnx"), tmp_path / "model.qfe"
    Qfuse(model, ["--target", "sm_90", *shape_flags(case)], 600).build(engine)
    assert b"\x7fELF" in engine.read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("case", ["network", "softmax", "indexing"])
def test_builds_for_every_target(case, each_target, tmp_path):
    model, engine = save_model(case, tmp_path / "model.onnx"), tmp_path / "model.qfe"
    Qfuse(model, [each_target, *shape_flags(case)], 600).build(engine)
    assert b"\x7fELF" in engine.read_bytes()


def test_threads_take_whole_runs_of_int64(tmp_path):
    model = save_model("indices", tmp_path / "model.onnx")
    layers = Qfuse(model, ["--target", "sm_90", *shape_flags("indices")], 600).explain()["layers"]
    kernels = {layer["kernel"] for layer in layers if layer["kind"] in {"pointwise", "resampling"}}
    assert kernels == {"pointwise run=4", "resampling run=4"}


def test_elementwise_nodes_join_the_layers_before_them(tmp_path):
    model = save_model("network", tmp_path / "model.onnx")
    flags = ["--device=cpu", "--disable-pass=merge_attention", *shape_flags("network")]
    layers = Qfuse(model, flags, 600).explain()["layers"]
    found = [(layer["kind"], set(layer["nodes"])) for layer in layers]
    for kind, nodes in [
        ("pointwise", {"grouped", "active", "codes"}),
        ("matmul", {"likeness", "cooled"}),
        ("normalization", {"instance", "is_low", "size", "root", "chosen"}),
        ("reduction", {"labels", "out_mask"}),
    ]:
        assert any(kind == other and nodes <= covered for other, covered in found), nodes
