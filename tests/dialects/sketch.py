"""Builds a small quantized model, one operator a call."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

# Weights are drawn so that activations stay near unit size. These steps cover about 4 either way.
STEP = 0.031


class Sketch:
    def __init__(self):
        self.graph = helper.make_graph([], "sketch", [], [])
        self.random = np.random.default_rng(0)

    def input(self, *shape):
        name = f"input{len(self.graph.input)}"
        self.graph.input.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))
        return name

    def constant(self, value):
        name = f"constant{len(self.graph.initializer)}"
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self.graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def node(self, operator, *inputs, **attributes):
        """An input is a value's name, or else the elements of a constant."""
        name = f"{operator}{len(self.graph.node)}"
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        self.graph.node.append(helper.make_node(operator, names, [name], name, **attributes))
        return name

    def pair(self, x, scale=STEP, zero=None, **axis):
        zero = np.zeros(np.shape(scale), np.int8) if zero is None else zero
        codes = self.node("QuantizeLinear", x, scale, zero, **axis)
        return self.node("DequantizeLinear", codes, scale, zero, **axis)

    def draw_weights(self, *shape):
        return self.random.normal(0, np.prod(shape[1:]) ** -0.5, shape)

    @staticmethod
    def filter_scales(weights):
        return np.abs(weights).reshape(len(weights), -1).max(axis=1) / 127

    def weights(self, *shape, axis=0):
        weights = self.draw_weights(*shape)
        return self.pair(weights, self.filter_scales(weights.swapaxes(0, axis)), axis=axis)

    def conv(self, x, *shape, **attributes):
        """With weights of this shape, a bias, and the padding that keeps the size."""
        dilations = attributes.get("dilations", [1] * len(shape[2:]))
        pads = [size // 2 * step for size, step in zip(shape[2:], dilations, strict=True)]
        bias = self.random.normal(0, 0.3, shape[0])
        return self.node("Conv", x, self.weights(*shape), bias, pads=pads * 2, **attributes)

    def silu(self, x):
        return self.node("Mul", x, self.node("Sigmoid", x))

    def save(self, file, *outputs):
        self.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
        opsets = [helper.make_opsetid("", 19), helper.make_opsetid("com.microsoft", 1)]
        onnx.save(helper.make_model(self.graph, opset_imports=opsets, ir_version=9), file)
        return file
