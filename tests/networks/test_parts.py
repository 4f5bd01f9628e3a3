"""Concat, Slice, Pad, Resize and their kin: which layers they take, and that results are right.

Inputs, weights and scales are small multiples of powers of two. Every sum is then exact in any
order, and the results must equal ONNX Runtime's bit for bit.
"""

import random
from collections import Counter

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from bench.machine import gpu_target
from bench.program import Qfuse
from tests.dialects.judge import literal_session

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
END = 2**31


class Model:
    """Writes a graph node by node."""

    def __init__(self, shape=(2, 16, 6, 10), zero_point=0):
        self.random = np.random.default_rng(0)
        self.images = (self.random.integers(-16, 16, shape) / 4).astype(np.float32)
        self.shapes = {"input": shape}
        self.zero_point = np.uint8(zero_point) if zero_point else np.int8(0)
        self.graph = helper.make_graph(
            [], "parts", [helper.make_tensor_value_info("input", 1, ["batch", *shape[1:]])], []
        )

    def constant(self, value):
        array = np.asarray(value)
        name = f"constant{len(self.graph.initializer)}"
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self.graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def node(self, operator, *inputs, results=1, **attributes):
        name = f"{operator}{len(self.graph.node)}"
        inputs = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        outputs = [f"{name}_{number}" for number in range(results)]
        self.graph.node.append(helper.make_node(operator, inputs, outputs, name, **attributes))
        return outputs if results > 1 else outputs[0]

    def proto(self):
        return helper.make_model(
            self.graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9
        )

    def shape(self, value):
        if value not in self.shapes:
            sized = self.proto()
            sized.graph.input[0].type.tensor_type.shape.dim[0].dim_value = len(self.images)
            for info in onnx.shape_inference.infer_shapes(sized).graph.value_info:
                self.shapes[info.name] = [dim.dim_value for dim in info.type.tensor_type.shape.dim]
        return self.shapes[value]

    def q(self, x, scale=0.25):
        codes = self.node("QuantizeLinear", x, scale, self.zero_point)
        return self.node("DequantizeLinear", codes, scale, self.zero_point)

    def conv(self, x, filters=16, kernel=1, scale=0.25, **attributes):
        """In INT8, behind a Q/DQ of its own."""
        _, channels, *size = self.shape(x)
        shape = (filters, channels // attributes.get("group", 1), *[kernel] * len(size))
        codes = self.random.integers(-2, 3, shape).astype(np.int8)
        weights = self.node("DequantizeLinear", codes, 0.125)
        return self.node("Conv", self.q(x, scale), weights, **attributes)

    def concat(self, *parts, axis=1):
        return self.node("Concat", *parts, axis=axis)

    def slice(self, x, start, end, axis=1, step=1):
        return self.node("Slice", x, [start], [end], [axis], [step])

    def resize(self, x, *scales, **attributes):
        ones = [1.0] * (len(self.shape(x)) - len(scales))
        return self.node("Resize", x, "", [*ones, *map(float, scales)], **attributes)

    def pad(self, x, pads=(0, 0, 1, 0, 0, 0, 1, 2), value=0.0, **attributes):
        return self.node("Pad", x, pads, value, **attributes)

    def pool(self, x, kind="MaxPool", kernel=3, **attributes):
        return self.node(kind, x, kernel_shape=[kernel] * (len(self.shape(x)) - 2), **attributes)

    def verify(self, outputs, folder, device="cpu", flags=()):
        """Runs `check`, compares with ONNX Runtime, and returns the explanation."""
        del self.graph.output[:]
        self.graph.output.extend(helper.make_tensor_value_info(name, 1, None) for name in outputs)
        onnx.save(self.proto(), folder / "model.onnx")
        session = literal_session(folder / "model.onnx")
        expected = dict(zip(outputs, session.run(outputs, {"input": self.images}), strict=True))

        target = ["--target", gpu_target()] if device == "cuda" else []
        shape = "x".join(map(str, self.images.shape))
        options = ["--device", device, *target, "--shape", f"input={shape}", *flags]
        program = Qfuse(folder / "model.onnx", options, 600)
        program.check(self.images)
        for name, output in program.run_all(self.images, outputs).items():
            np.testing.assert_array_equal(output, expected[name], err_msg=name, strict=True)
        return program.explain()


def concat_of_convolutions(m, x):
    # The second starts at an odd channel, and the first has a reader of its own.
    first = m.node("Relu", m.conv(x, 21))
    return [m.conv(m.concat(first, m.conv(x, 8), first)), m.conv(first)]


def concat_along_each_axis(m, x):
    return [m.conv(m.concat(x, m.conv(x), axis=axis)) for axis in (0, 2, -1)]


def nested_concats_with_scales_of_their_own(m, x):
    inner = m.concat(m.q(m.conv(x), 0.5), m.q(m.conv(x), 0.125))
    return [m.conv(m.concat(m.q(x, 1.0), m.q(inner, 0.5)))]


def flattened_heads(m, x):
    last = [m.node("Transpose", m.conv(x, filters), perm=[0, 2, 3, 1]) for filters in (8, 12)]
    return [m.concat(*(m.node("Flatten", each) for each in last))]


def channels_last_concat(m, x):
    last = [m.node("Transpose", m.conv(x, filters), perm=[0, 2, 3, 1]) for filters in (16, 5)]
    return [m.conv(m.node("Transpose", m.concat(*last, axis=3), perm=[0, 3, 1, 2]))]


def dense_block(m, x):
    features = [x]
    for _ in range(14):
        features.append(m.conv(m.concat(*features), scale=2.0))
    return features[-1:]


def split_with_both_halves_in_a_concat(m, x):
    kept, worked = m.node("Split", m.conv(x, 32), results=2, axis=1, num_outputs=2)
    more = m.node("Add", m.conv(worked, kernel=3, pads=[1] * 4, scale=0.5), m.q(worked, 0.5))
    return [m.conv(m.concat(kept, worked, more))]


def slices_for_pools(m, x):
    return [m.pool(m.slice(x, 3, 14, step=2)), m.pool(m.slice(x, 1, END, axis=3, step=3))]


def slices_for_convolutions(m, x):
    return [m.conv(m.slice(x, 3, 14)), m.conv(m.slice(x, 1, -1, axis=2))]


def reversed_slices(m, x):
    return [m.slice(x, -1, -END, axis, step) for axis, step in ((0, -1), (1, -2), (3, -3))]


def concat_of_an_input_and_a_constant(m, _):
    return [m.concat("input", np.ones(m.images.shape, np.float32), axis=2)]


def upsampling_into_a_concat(m, x):
    small = m.conv(x, kernel=2, strides=[2, 2])
    return [m.conv(m.concat(m.q(m.resize(m.q(small, 0.5), 2, 2), 0.5), x))]


def other_resizes(m, x):
    return [
        m.conv(m.resize(m.q(x), 2, 4, mode="linear")),
        m.conv(m.resize(x, 4, 4)),
        m.node("Relu", m.resize(x, 0.5, 1.5, 0.5)),
    ]


def pyramid_of_pools(m, x):
    levels = [x]
    for _ in range(3):
        levels.append(m.pool(levels[-1], pads=[1] * 4))
    return [m.conv(m.concat(*levels))]


def pools_side_by_side(m, x):
    pools = [m.pool(x, kernel=2 * reach + 1, pads=[reach] * 4) for reach in (3, 1, 2)]
    return [m.conv(m.concat(*pools, x))]


def pools_that_shrink(m, x):
    return [m.conv(m.pool(m.pool(x)))]


def average_into_a_concat(m, x):
    average = m.pool(m.q(x), "AveragePool", 2, strides=[2, 2])
    return [m.conv(m.concat(m.conv(x, strides=[2, 2]), average))]


def pads_that_fold(m, x):
    return [
        m.conv(m.pad(x), kernel=3, pads=[0, 1, 1, 0], strides=[2, 2]),
        m.conv(m.pad(m.q(x)), kernel=3, auto_pad="SAME_UPPER"),
        m.pool(m.pad(m.q(x)), "AveragePool", 4),
        m.conv(m.pool(m.pad(m.node("Relu", m.conv(x))))),
    ]


def pads_that_stay(m, x):
    return [
        m.conv(m.pad(x, mode="reflect"), kernel=3),
        m.conv(m.pad(m.q(x), value=1.5), kernel=3),
        m.conv(m.pad(x, pads=[0, 3, -1, 0, 0, 2, 0, 1])),
        m.pool(m.pad(x)),
    ]


def blocks_and_shuffles(m, x):
    groups = m.node("Reshape", x, [0, 2, 8, 6, 10])
    shuffled = m.node("Transpose", groups, perm=[0, 2, 1, 3, 4])
    return [
        m.conv(m.node("DepthToSpace", x, blocksize=2, mode="CRD")),
        m.conv(m.node("DepthToSpace", x, blocksize=2, mode="DCR")),
        m.conv(m.node("SpaceToDepth", x, blocksize=2)),
        m.conv(m.node("Reshape", shuffled, [0, 16, 6, 10])),
    ]


def decode(m, x):
    cells = m.node("Reshape", m.conv(x, 21), [0, 3, 7, 6, 10])
    rows = m.node("Relu", m.node("Transpose", cells, perm=[0, 1, 3, 4, 2]))
    centres, sizes, scores = m.node("Split", rows, [2, 2, 3], results=3, axis=4)
    grid = np.broadcast_to(m.random.integers(0, 9, (6, 10, 2)) / 2, (1, 3, 6, 10, 2))
    centres = m.node("Mul", m.node("Add", centres, grid), 8.0)
    sizes = m.node("Mul", m.node("Mul", sizes, sizes), m.random.integers(1, 9, (3, 1, 1, 2)) / 1)
    return [m.node("Reshape", m.concat(centres, sizes, scores, axis=4), [0, -1, 7])]


def parts_in_another_order(m, x):
    first, second = m.node("Split", x, results=2, axis=1, num_outputs=2)
    return [m.concat(m.node("Relu", second), first)]


# Each graph's layers besides the convolutions and the input's conversion, and a missed fusion.
CASES = [
    (concat_of_convolutions, {}, None),
    (concat_along_each_axis, {}, None),
    (nested_concats_with_scales_of_their_own, {"pointwise": 1}, "elementwise nodes after it"),
    (flattened_heads, {}, None),
    (channels_last_concat, {}, None),
    (dense_block, {}, None),
    (split_with_both_halves_in_a_concat, {}, None),
    (slices_for_pools, {"max_pool": 2}, None),
    (slices_for_convolutions, {"pointwise": 2}, "multiple of 16 bytes"),
    (reversed_slices, {"resampling": 3}, None),
    (concat_of_an_input_and_a_constant, {"pointwise": 1}, "it is a constant"),
    (upsampling_into_a_concat, {}, None),
    (other_resizes, {"resampling": 3}, "each element 16 times"),
    (pyramid_of_pools, {"max_pool": 3}, None),
    (pools_side_by_side, {"max_pool": 1}, None),
    (average_into_a_concat, {"average_pool": 1}, None),
    (pads_that_fold, {"average_pool": 1, "max_pool": 1}, None),
    (pads_that_stay, {"resampling": 4, "max_pool": 1}, "could be the largest"),
    (blocks_and_shuffles, {"resampling": 4}, "splits one of that layer's axes"),
    (decode, {"pointwise": 1}, None),
    (parts_in_another_order, {"pointwise": 2}, "copied into a Concat"),
]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("write", "layers", "missed"), CASES, ids=[c[0].__name__ for c in CASES])
def test_takes_only_these_layers(write, layers, missed, device, tmp_path):
    m = Model(zero_point=len(write.__name__) % 2 * 120)
    report = m.verify(write(m, m.conv("input")), tmp_path, device)
    if device != "cpu":
        return  # which fusions it keeps is the cost model's choice

    kinds = Counter(layer["kind"] for layer in report["layers"][1:])
    assert {kind: count for kind, count in kinds.items() if kind != "convolution"} == layers
    convolutions = [layer for layer in report["layers"] if layer["kind"] == "convolution"]
    assert all(layer["precision"] == "int8" for layer in convolutions)
    assert missed is None or any(missed in each["reason"] for each in report["missed"])


@pytest.mark.parametrize(
    ("write", "name"),
    [
        (decode, "rejoin_slices"),
        (split_with_both_halves_in_a_concat, "rejoin_slices"),
        (pads_that_fold, "fold_padding"),
        (pads_that_fold, "move_quantize_up"),
        (upsampling_into_a_concat, "move_quantize_up"),
        (upsampling_into_a_concat, "move_dequantize_down"),
    ],
)
def test_a_disabled_pass_changes_no_result(write, name, tmp_path):
    m = Model(zero_point=120)
    m.verify(write(m, m.conv("input")), tmp_path, flags=["--disable-pass", name])


@pytest.mark.parametrize(
    ("write", "flags", "kernels"),
    [
        (pyramid_of_pools, [], ["pyramid"]),
        (pools_side_by_side, [], ["pyramid"]),
        (pools_that_shrink, [], ["pooling"] * 2),
        (pyramid_of_pools, ["--disable-pass", "fuse_pyramid"], ["pooling"] * 3),
    ],
)
def test_max_pools_that_keep_the_size_are_one_launch(write, flags, kernels, tmp_path):
    m = Model()
    m.verify(write(m, m.conv("input")), tmp_path)
    flags = ["--target", "sm_90", "--shape", "input=2x16x6x10", *flags]
    layers = Qfuse(tmp_path / "model.onnx", flags, 60).explain()["layers"]
    assert [each["kernel"].split()[0] for each in layers if each["kind"] == "max_pool"] == kernels


def test_equal_scales_keep_a_concat_on_codes_and_unequal_ones_do_not(tmp_path):
    m = Model()
    x, weights = m.conv("input"), m.node("DequantizeLinear", np.ones((4, 32, 1, 1), np.int8), 0.5)
    joined = [m.concat(m.q(x), m.q(m.conv(x), scale)) for scale in (0.25, 0.5)]
    outputs = [m.node("Conv", each, weights) for each in joined]
    precisions = {
        layer["name"]: layer["precision"] for layer in m.verify(outputs, tmp_path)["layers"]
    }
    assert [precisions[name.removesuffix("_0")] for name in outputs] == ["int8", "fp32"]


@pytest.mark.parametrize(("start", "end", "step"), [(0, 2, 1), (-1, -END, -1)])
def test_an_engine_for_one_sample_slices_a_larger_batch(start, end, step, tmp_path):
    m = Model((1, 4, 3, 3))
    output = m.slice(m.node("Relu", "input"), start, end, axis=0, step=step)
    m.verify([output], tmp_path)
    Qfuse(tmp_path / "model.onnx", ["--device", "cpu"], 60).build(tmp_path / "model.qfe")
    images = np.arange(3 * 36, dtype=np.float32).reshape(3, 4, 3, 3)
    found = Qfuse(tmp_path / "model.qfe", ["--device", "cpu"], 60).run_all(images, [output])
    np.testing.assert_array_equal(found[output], images[start:end:step])


def random_step(m, x, values, pick):
    shape = m.shape(x)
    rank = len(shape)
    axis = pick.randrange(pick.random() < 0.9, rank)
    length = shape[axis]
    start = pick.randrange(length)

    def but_axis(each):
        return [size for i, size in enumerate(m.shape(each)) if i != axis]

    fitting = [each for each in values if len(m.shape(each)) == rank]
    fitting = [each for each in fitting if but_axis(each) == but_axis(x)]
    pads = [pick.randrange(2) * (i % rank >= axis) for i in range(2 * rank)]
    steps = 3 * [lambda: m.concat(x, *pick.choices(fitting, k=pick.randrange(3)), axis=axis)]
    steps += [
        lambda: m.slice(x, start, start + 1 + pick.randrange(length), axis, pick.choice([1, 1, 2])),
        lambda: m.slice(x, start, -END, axis, -1),
        lambda: m.pad(x, pads, pick.choice([0.0, 0.3]), mode=pick.choice(["constant", "edge"])),
        lambda: m.resize(x, *[pick.choice([1, 1, 2]) for _ in range(axis, rank)]),
        lambda: m.q(x, pick.choice([0.25, 0.5])),
        lambda: m.node("Relu", x),
        lambda: m.node("Add", x, pick.choice([v for v in fitting if m.shape(v)[axis] == length])),
        lambda: m.node("Transpose", x, perm=[0, *pick.sample(range(1, rank), rank - 1)]),
    ]
    if rank > 3:
        steps.append(lambda: m.node("Reshape", x, [0, -1, *shape[3:]]))
    if rank < 7 and shape[1] % 2 == 0:
        steps.append(lambda: m.node("Reshape", x, [0, 2, -1, *shape[2:]]))
    if rank <= 5:
        steps += 2 * [lambda: m.conv(x, pick.choice([4, 5, 16]))]
        steps.append(lambda: m.pool(x, pads=[1] * (2 * rank - 4)))
    return pick.choice(steps)()


def random_model(seed):
    pick = random.Random(seed)
    m = Model((pick.choice([1, 2]), pick.choice([4, 16]), 3, 4), pick.choice([0, 120]))
    values = ["input"]
    while len(values) < 14:
        result = random_step(m, pick.choice(values[-3:]), values, pick)
        if np.prod(m.shape(result)) < 20_000:
            values.append(result)
    return m, sorted({*values[-2:], pick.choice(values[1:])})


@pytest.mark.parametrize("seed", range(12))
def test_random_graphs(seed, tmp_path):
    m, outputs = random_model(seed)
    m.verify(outputs, tmp_path)
