"""The ONNX that each tool writes for one float network and its calibration data."""

import contextlib
import logging
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from onnxruntime import quantization
from torch import Tensor, nn

from bench.workloads.float8 import with_e4m3_codes, with_modelopt_pairs
from bench.workloads.quantizers import FP8, with_quantizers
from bench.workloads.yolo import YoloV5s


def export(
    network: nn.Module,
    data: Tensor,
    opset: int,
    batch_name: str | None = None,
    size_names: Sequence[str] = (),
) -> onnx.ModelProto:
    """Without `batch_name`, a network that reshapes by its batch size gets that size fixed.
    `size_names` make the axes after the channels symbolic too."""
    axes = ({0: batch_name} if batch_name else {}) | dict(enumerate(size_names, start=2))
    with tempfile.NamedTemporaryFile() as file, warnings.catch_warnings(action="ignore"):
        # The TorchScript exporter, which warns that it is deprecated, wrote most files in use.
        torch.onnx.export(
            network,
            (data[:1],),
            file.name,
            input_names=["input"],
            output_names=["output"],
            dynamic_axes={"input": axes} if axes else None,
            opset_version=opset,
            dynamo=False,
        )
        return onnx.load(file.name)


def _fp32(network: nn.Module, data: Tensor) -> onnx.ModelProto:
    """No Q/DQ. The exporter folds each BatchNorm."""
    return export(network, data, opset=17)


def _int8(network: nn.Module, data: Tensor) -> onnx.ModelProto:
    """Symmetric INT8, float weights behind per-channel Q/DQ, float biases, BatchNorm unfolded."""
    return export(with_quantizers(network, data), data, opset=13)


def _fp8(network: nn.Module, data: Tensor) -> onnx.ModelProto:
    """E4M3 with one scale for each tensor, weights included. Skips stay float."""
    return with_e4m3_codes(export(with_quantizers(network, data, FP8), data, opset=19))


class _OneSampleAtATime(quantization.CalibrationDataReader):
    def __init__(self, data: Tensor) -> None:
        self._feeds = ({"input": sample.numpy()} for sample in data.split(1))

    def get_next(self) -> dict[str, NDArray[np.float32]] | None:
        return next(self._feeds, None)


def _after_the_convolutions(graph: onnx.GraphProto) -> list[str]:
    """The nodes whose results reach no convolution."""
    producers = {result: node for node in graph.node for result in node.output}
    left = {node.name for node in graph.node}
    pending = [node for node in graph.node if node.op_type == "Conv"]
    while pending:
        node = pending.pop()
        if node.name in left:
            left.remove(node.name)
            pending += [producers[name] for name in node.input if name in producers]
    return sorted(left)


@contextlib.contextmanager
def _without_advice() -> Iterator[None]:
    """ONNX Runtime's quantizer logs the same warnings on every call."""
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)


def _ort(network: nn.Module, data: Tensor) -> onnx.ModelProto:
    """ONNX Runtime's quantizer: UINT8 with zero points, stored INT8 weights, INT32 biases."""
    with tempfile.TemporaryDirectory() as folder, _without_advice():
        float_file, quantized_file = Path(folder, "float.onnx"), Path(folder, "quantized.onnx")
        model = _fp32(network, data)
        onnx.save(model, float_file)
        # One scale for pixel coordinates and scores would round every score to zero.
        in_float = _after_the_convolutions(model.graph) if isinstance(network, YoloV5s) else []
        quantization.quantize_static(
            float_file,
            quantized_file,
            _OneSampleAtATime(data),
            activation_type=quantization.QuantType.QUInt8,
            nodes_to_exclude=in_float,
        )
        return onnx.load(quantized_file)


DIALECTS: dict[str, Callable[[nn.Module, Tensor], onnx.ModelProto]] = {
    "fp32": _fp32,
    "int8": _int8,
    "ort": _ort,
    "fp8": _fp8,
    "trtfp8": _fp8,
}

# Applied last, because ONNX cannot infer shapes behind these operators.
FOREIGN_OPERATORS = {"trtfp8": with_modelopt_pairs}
