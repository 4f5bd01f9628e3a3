"""Whatever makes a layer slow has a reason in `explain`, and a remedy that works."""

import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

HOPPER = ["--target", "sm_90"]


class Model:
    """Nodes on a `batch` x `channels` x 32 x 32 input x. Each is named after its result."""

    def __init__(self, channels=16, batch=1):
        self.graph = onnx.GraphProto(name="test")
        shape = [batch, channels, 32, 32]
        self.graph.input.append(helper.make_tensor_value_info("x", TensorProto.FLOAT, shape))

    def node(self, operator, name, *inputs, **attributes):
        names = [each if isinstance(each, str) else f"{name}_{i}" for i, each in enumerate(inputs)]
        for each, its_name in zip(inputs, names, strict=True):
            if not isinstance(each, str):
                self.graph.initializer.append(numpy_helper.from_array(each, its_name))
        self.graph.node.append(helper.make_node(operator, names, [name], name, **attributes))
        return name

    def pair(self, name, x, scale=0.05, axis=0):
        scale = np.array(scale, np.float32)
        parameters = scale, np.zeros(scale.shape, np.int8)
        codes = self.node("QuantizeLinear", f"{name}_q", x, *parameters, axis=axis)
        return self.node("DequantizeLinear", f"{name}_dq", codes, *parameters, axis=axis)

    def conv(self, name, x, shape=(16, 16, 1, 1), pairs=("input", "weights"), **attributes):
        weights = np.random.default_rng(1).normal(size=shape).astype(np.float32)
        x = self.pair(f"{name}_input", x) if "input" in pairs else x
        weights = self.pair(f"{name}_weights", weights) if "weights" in pairs else weights
        return self.node("Conv", name, x, weights, **attributes)


@pytest.fixture
def explain(qfuse):
    def run(model, *flags):
        last = model.graph.node[-1].output[0]
        model.graph.ClearField("output")
        model.graph.output.append(helper.make_tensor_value_info(last, TensorProto.FLOAT, None))
        opsets = [helper.make_opsetid("", 17)]
        onnx.save(helper.make_model(model.graph, ir_version=8, opset_imports=opsets), "case.onnx")
        return json.loads(qfuse("explain", "case.onnx", "--json", "-", *flags).stdout)

    return run


def remedy_for(plan, reason):
    (remark,) = (each for each in plan["missed"] if reason in each["reason"])
    return remark["remedy"]


def test_a_slice_inside_a_concat_is_copied_unless_it_has_a_convolution_of_its_own(explain):
    def block(halves):
        model = Model()
        kept, changed = halves(model)
        joined = model.node("Concat", "joined", kept, model.conv("inner", changed), axis=1)
        model.conv("last", joined, (16, 32, 1, 1))
        return explain(model, *HOPPER)

    def sliced(model):
        whole = model.conv("whole", "x", (32, 16, 1, 1))
        bounds = [np.int64([[first], [first + 16], [1]]) for first in (0, 16)]
        return [model.node("Slice", f"half{i}", whole, *each) for i, each in enumerate(bounds)]

    assert "split the convolution" in remedy_for(block(sliced), "is copied into a Concat")
    assert "is copied" not in str(block(lambda model: [model.conv(name, "x") for name in "ab"]))


def test_each_float_convolution_of_a_quantized_graph_has_its_own_reason(explain):
    model = Model()
    y = model.conv("codes", "x")
    y = model.conv("no_input_pair", y, pairs=["weights"])
    y = model.conv("no_weight_pair", y, pairs=["input"])
    scales = np.linspace(0.01, 0.02, 16)
    y = model.conv("per_channel", model.pair("y", y, scales, axis=1), pairs=["weights"])
    weights = model.pair("w", np.ones((16, 16, 1, 1), np.float32), scales, axis=1)
    model.node("Conv", "summed_axis", model.pair("z", y), weights)

    plan = explain(model, *HOPPER)
    convolutions = [layer for layer in plan["layers"] if layer["kind"] == "convolution"]
    remedies = {
        layer["name"]: remedy_for(plan, f"Conv '{layer['name']}' runs in floating point: ")
        for layer in convolutions
        if layer["precision"] != "int8"
    }
    assert remedies == {
        "no_input_pair": "put a QuantizeLinear and a DequantizeLinear right before it",
        "no_weight_pair": "put a QuantizeLinear and a DequantizeLinear on the weights",
        "per_channel": (
            "use one scale per tensor, or before a depthwise convolution one per channel"
        ),
        "summed_axis": "quantize the weights per tensor, or along axis 0",
    }


@pytest.mark.parametrize(
    ("options", "flags", "reason", "remedy"),
    [
        ({"strides": [9, 9]}, HOPPER, "strides of at most 8; got 9", "use a smaller stride"),
        ({"pads": [200] * 4}, HOPPER, "reaches at most", "use a smaller kernel"),
    ],
)
def test_a_general_kernel_says_why(explain, options, flags, reason, remedy):
    slow, fast = Model(batch=600), Model(batch=600)  # Few pixels have a family for any window.
    slow.conv("conv", "x", **options)
    layer = explain(slow, *flags)["layers"][-1]
    assert layer["kernel"].startswith("general")
    assert reason in layer["note"]
    assert remedy in layer["remedy"]

    fast.conv("conv", "x", pairs=options.get("pairs", ["input", "weights"]))
    layer = explain(fast, *HOPPER)["layers"][-1]
    assert (layer["kernel"].split()[0], layer["note"], layer["remedy"]) == ("implicit_gemm", "", "")


def test_a_refused_separable_pair_names_what_would_let_it_fuse(explain):
    model = Model()
    y = model.conv("depthwise", model.conv("first", "x"), (16, 1, 3, 3), group=16)
    model.conv("pointwise", y, pairs=[])
    refused = "is not fused with 'pointwise'"
    assert remedy_for(explain(model, "--device", "cpu"), refused).startswith("none")
    assert "--fp16" in remedy_for(explain(model, *HOPPER), refused)
    kinds = {layer["kind"] for layer in explain(model, *HOPPER, "--fp16")["layers"]}
    assert kinds & {"separable", "inverted_residual"}


def test_a_missed_chain_says_why(explain):
    def block(filters, residual):
        m = Model(256, batch=2)
        inner = m.pair("inner", m.conv("first", "x", (256, 256, 1, 1)))
        y = m.conv("second", inner, (filters, 256, 1, 1), pairs=["weights"])
        if residual:
            m.node("Add", "y", y, inner)
        return explain(m, *HOPPER)

    missed = "is not chained to 'first': "
    assert remedy_for(block(1024, False), missed + "its weights exceed 128 KiB").startswith("none")
    assert "take the residual" in remedy_for(block(256, True), missed + "its residual")


@pytest.mark.parametrize("channels", [3, 16])
def test_another_gpu_is_no_remedy(explain, channels):
    model = Model(channels)
    y = model.conv("conv", "x", (16, channels, 3, 3))
    model.conv("next", model.node("MaxPool", "pool", y, kernel_shape=[2, 2], strides=[2, 2]))
    assert remedy_for(explain(model, "--target", "sm_70"), "max-pool 'pool'").startswith("none")
    names = [layer["name"] for layer in explain(model, *HOPPER)["layers"]]
    assert ("conv + pool" in names) == (channels == 3)

    model.node("Add", "second_reader", "next", model.node("GlobalAveragePool", "mean", y))
    remedies = [each["remedy"] for each in explain(model, *HOPPER)["missed"]]
    assert ("let only the pool read it" in remedies) == (channels == 3)


def test_the_parts_of_a_split_are_no_missed_siblings(explain):
    m = Model()
    whole = m.conv("whole", "x", (32, 16, 1, 1))
    for name, start, scale in ("low", 0, 0.05), ("high", 16, 0.07):
        part = m.node("Slice", f"{name}_part", whole, *np.array([[start], [start + 16], [1]]))
        m.conv(name, m.pair(name, part, scale), pairs=["weights"])
    m.node("Concat", "y", "low", "high", axis=1)
    assert not [each for each in explain(m, *HOPPER)["missed"] if "not merged" in each["reason"]]


def test_a_transpose_that_splits_an_axis_says_so_whatever_reads_it(explain):
    m = Model()
    cells = m.node("Reshape", "cells", m.conv("head", "x"), np.array([1, 2, 8, 32, 32]))
    rows = m.node("Transpose", "rows", cells, perm=[0, 1, 3, 4, 2])
    m.node("Add", "y", rows, np.arange(32 * 8, dtype=np.float32).reshape(32, 8))
    plan = explain(m, *HOPPER, "--disable-pass", "cancel_transposes")  # or the Add moves up
    assert "reshape" in remedy_for(plan, "it splits one of that layer's axes")
