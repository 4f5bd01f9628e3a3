"""Small graphs, written node by node, of kinds that PyTorch's exporter does not give."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn

from bench.workloads.conditioning import condition
from bench.workloads.inputs import sample_input
from bench.workloads.networks import NETWORKS

_OPSET, _IR_VERSION = 17, 8
_NDHWC_TO_NCDHW, _NCDHW_TO_NDHWC = (0, 4, 1, 2, 3), (0, 2, 3, 4, 1)
_OIDHW_TO_DHWIO, _DHWIO_TO_OIDHW = (2, 3, 4, 1, 0), (4, 3, 0, 1, 2)

Operand = str | Tensor


class _Writer:
    """Names nodes as tf2onnx does, SCOPE/OPERATOR__NUMBER, and their results NODE:0."""

    def __init__(self) -> None:
        self.scope = "model"
        self._graph = onnx.GraphProto(name="pattern")

    def node(self, operator: str, *operands: Operand, **attributes: Any) -> str:
        """Adds a node and returns its result. Tensors among its operands become initializers."""
        name = f"{self.scope}/{operator}__{len(self._graph.node)}"
        inputs = []
        for number, operand in enumerate(operands):
            inputs.append(operand if isinstance(operand, str) else f"{name}/constant_{number}")
            if isinstance(operand, Tensor):
                stored = numpy_helper.from_array(operand.detach().numpy(), inputs[-1])
                self._graph.initializer.append(stored)
        node = helper.make_node(operator, inputs, [f"{name}:0"], name, **attributes)
        self._graph.node.append(node)
        return node.output[0]

    def quantized(self, operand: Operand, largest: Tensor, **axis: int) -> str:
        parameters = (largest / 127, torch.zeros_like(largest, dtype=torch.int8))
        codes = self.node("QuantizeLinear", operand, *parameters, **axis)
        return self.node("DequantizeLinear", codes, *parameters, **axis)

    def model(self, element_type: int, shape: Sequence[int | str]) -> onnx.ModelProto:
        """The last node gives the output, which has the input's type and shape."""
        self._graph.node[-1].output[0] = "output"
        self._graph.input.append(helper.make_tensor_value_info("input", element_type, shape))
        self._graph.output.append(helper.make_tensor_value_info("output", element_type, shape))
        opsets = [helper.make_opsetid("", _OPSET)]
        return helper.make_model(self._graph, opset_imports=opsets, ir_version=_IR_VERSION)


def _dwconv3d_fp16(batch: str, seed: int) -> onnx.ModelProto:
    """One depthwise 3x3x3 convolution whose input, weights and output are halves."""
    shape = NETWORKS["dwconv3d"].sample_shape
    channels, kernel = shape[0], (3, 3, 3)
    noise = np.random.default_rng(seed).standard_normal((channels, 1, *kernel))
    weights = torch.from_numpy((noise / math.sqrt(math.prod(kernel))).astype(np.float16))
    writer = _Writer()
    writer.node("Conv", "input", weights, kernel_shape=kernel, pads=[1] * 6, group=channels)
    return writer.model(onnx.TensorProto.FLOAT16, [batch, *shape])


def _keras_convolution(writer: _Writer, source: str, layer: nn.Conv3d, data: Tensor) -> str:
    """From a channels-last source, which is calibrated on `data`, to a channels-first result."""
    source = writer.quantized(source, data.abs().max())
    source = writer.node("Transpose", source, perm=_NDHWC_TO_NCDHW)
    stored = layer.weight.permute(_OIDHW_TO_DHWIO)
    if layer.groups > 1:
        weights = writer.quantized(stored, stored.abs().max())
    else:
        weights = writer.quantized(stored, stored.abs().flatten(0, 3).amax(0), axis=4)
    weights = writer.node("Transpose", weights, perm=_DHWIO_TO_OIDHW)
    window = {"kernel_shape": layer.kernel_size, "pads": 2 * layer.padding}
    return writer.node("Conv", source, weights, group=layer.groups, **window)


def _depsep3d_int8(batch: str, seed: int) -> onnx.ModelProto:
    """A depthwise, a 1x1x1 and a dense convolution, as tf2onnx converts them from Keras."""
    width = 64
    depthwise = nn.Conv3d(width, width, 3, padding=1, groups=width, bias=False)
    pointwise = nn.Conv3d(width, width, 1, bias=False)
    dense = nn.Conv3d(width, width, 3, padding=1)
    separable = [(layer, nn.BatchNorm3d(width, eps=1e-3)) for layer in (depthwise, pointwise)]
    network = nn.Sequential(*(nn.Sequential(*step, nn.ReLU()) for step in separable), dense).eval()
    data = torch.from_numpy(sample_input((2, width, 8, 16, 16), seed))
    condition(network, data, seed + 1)

    writer, result = _Writer(), "input"
    for name, (layer, norm) in zip(("depthwise", "pointwise"), separable, strict=True):
        writer.scope = f"model/{name}"
        result = _keras_convolution(writer, result, layer, data)
        statistics = norm.get_buffer("running_mean"), norm.get_buffer("running_var")
        result = writer.node(
            "BatchNormalization", result, norm.weight, norm.bias, *statistics, epsilon=norm.eps
        )
        result = writer.node("Relu", writer.node("Transpose", result, perm=_NCDHW_TO_NDHWC))
        data = norm(layer(data)).relu()
    writer.scope = "model/dense"
    result = _keras_convolution(writer, result, dense, data)
    result = writer.node("Transpose", result, perm=_NCDHW_TO_NDHWC)
    writer.node("Add", result, dense.get_parameter("bias"))
    return writer.model(onnx.TensorProto.FLOAT, [batch, 16, 56, 56, width])


# Each takes the symbol of the batch size, and a seed.
PATTERNS: dict[str, Callable[[str, int], onnx.ModelProto]] = {
    "depsep3d_int8": _depsep3d_int8,
    "dwconv3d_fp16": _dwconv3d_fp16,
}
