"""The ONNX that each tool writes for one float network and its calibration data."""

import logging
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from onnxruntime import quantization
from torch import Tensor, nn

from bench.workloads.quantizers import with_quantizers


def _export(network: nn.Module, data: Tensor, opset: int) -> onnx.ModelProto:
    with tempfile.NamedTemporaryFile() as file, warnings.catch_warnings(action="ignore"):
        # The TorchScript exporter, which warns that it is deprecated, wrote most files in use.
        torch.onnx.export(
            network,
            (data[:1],),
            file.name,
            input_names=["input"],
            output_names=["output"],
            opset_version=opset,
            dynamo=False,
        )
        return onnx.load(file.name)


def _fp32(network: nn.Module, data: Tensor) -> onnx.ModelProto:
    """No Q/DQ. The exporter folds each BatchNorm."""
    return _export(network, data, opset=17)


def _int8(network: nn.Module, data: Tensor) -> onnx.ModelProto:
    """Symmetric INT8, float weights behind per-channel Q/DQ, float biases, BatchNorm unfolded."""
    return _export(with_quantizers(network, data), data, opset=13)


class _OneSampleAtATime(quantization.CalibrationDataReader):
    def __init__(self, data: Tensor) -> None:
        self._feeds = ({"input": sample.numpy()} for sample in data.split(1))

    def get_next(self) -> dict[str, NDArray[np.float32]] | None:
        return next(self._feeds, None)


def _ort(network: nn.Module, data: Tensor) -> onnx.ModelProto:
    """ONNX Runtime's quantizer: UINT8 with zero points, stored INT8 weights, INT32 biases."""
    logging.getLogger().setLevel(logging.ERROR)  # it gives the same advice on every call
    with tempfile.TemporaryDirectory() as folder:
        float_file, quantized_file = Path(folder, "float.onnx"), Path(folder, "quantized.onnx")
        onnx.save(_fp32(network, data), float_file)
        quantization.quantize_static(
            float_file,
            quantized_file,
            _OneSampleAtATime(data),
            activation_type=quantization.QuantType.QUInt8,
        )
        return onnx.load(quantized_file)


DIALECTS: dict[str, Callable[[nn.Module, Tensor], onnx.ModelProto]] = {
    "fp32": _fp32,
    "int8": _int8,
    "ort": _ort,
}
