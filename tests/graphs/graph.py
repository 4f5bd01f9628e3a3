"""Builds a model in code, one operator a call."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


class Graph:
    """Builds a model with seeded weights, and keeps an array for each input."""

    def __init__(self, opset=17, seed=0):
        self.opset, self.rng = opset, np.random.default_rng(seed)
        self.nodes, self.constants, self.inputs, self.functions, self.feeds = [], [], [], [], {}

    def random(self, *shape, scale=1.0):
        return (self.rng.standard_normal(shape) * scale).astype(np.float32)

    def input(self, *shape, value=None, declared=None):
        name, value = f"x{len(self.inputs)}", self.random(*shape) if value is None else value
        kind = helper.np_dtype_to_tensor_dtype(value.dtype)
        self.inputs.append(helper.make_tensor_value_info(name, kind, declared or value.shape))
        self.feeds[name] = value
        return name

    def name(self, value):
        """A tensor's name stays; all else becomes a constant, float32 unless NumPy typed it."""
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        if array.dtype == np.float64 and not hasattr(value, "dtype"):
            array = array.astype(np.float32)
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def op(self, kind, *inputs, results=1, **attributes):
        name = f"{kind}_{len(self.nodes)}"
        outputs = [f"{name}_{i}" for i in range(results)]
        names = [self.name(value) for value in inputs]
        self.nodes.append(helper.make_node(kind, names, outputs, name, **attributes))
        return outputs if results > 1 else outputs[0]

    def q(self, x, scale=0.03, zero=0, codes=np.int8, **axis):
        pair = self.name(np.float32(scale)), self.name(np.full(np.shape(scale), zero, codes))
        x = self.op("QuantizeLinear", x, *pair, **axis)
        return self.op("DequantizeLinear", x, *pair, **axis)

    def weights(self, *shape):
        return self.random(*shape, scale=np.prod(shape[1:]) ** -0.5)

    def weight_codes(self, *shape, top=127, codes=np.int8):
        """Stored codes behind a DQ with one scale for each filter."""
        w = self.weights(*shape)
        scale = np.abs(w).max(tuple(range(1, w.ndim)), keepdims=True) / np.float32(top)
        return self.op("DequantizeLinear", np.rint(w / scale).astype(codes), scale.ravel(), axis=0)

    def conv(self, x, *shape, w=None, **attributes):
        """Keeps the size. The weights are INT8 codes unless `w` gives them."""
        w = self.weight_codes(*shape) if w is None else w
        pads = [k // 2 for k in shape[2:]] * 2
        return self.op("Conv", x, w, self.random(shape[0], scale=0.1), pads=pads, **attributes)

    def float_conv(self, x, *shape, **attributes):
        return self.conv(x, *shape, w=self.weights(*shape), **attributes)

    def silu(self, x):
        return self.op("Mul", x, self.op("Sigmoid", x))

    def part(self, x, start, end, axis):
        return self.op("Slice", x, [start], [end], [axis])

    def model(self, *outputs, types=None):
        types = types or [TensorProto.FLOAT] * len(outputs)
        ends = map(helper.make_tensor_value_info, outputs, types, [None] * len(outputs))
        graph = helper.make_graph(self.nodes, "graph", self.inputs, list(ends), self.constants)
        domains = {node.domain for node in self.nodes} | {f.domain for f in self.functions}
        opsets = [helper.make_opsetid(d, 1 if d else self.opset) for d in sorted(domains | {""})]
        version = max(helper.find_min_ir_version_for([opsets[0]]), 8 if self.functions else 4)
        model = helper.make_model(
            graph, opset_imports=opsets, functions=self.functions, ir_version=version
        )
        return onnx.shape_inference.infer_shapes(model)
