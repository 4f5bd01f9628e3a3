"""Compiles quantized convolutional networks into fused GPU kernels, and runs them.

engine = qfuse.build("model.onnx")
scores = engine(images)
"""

from qfuse import _core
from qfuse._custom import CustomKernel, CustomNode, CustomTensor, load_operators, register_operator
from qfuse._data import Images
from qfuse._engine import Context, Engine, build, load
from qfuse._errors import Error, InputError
from qfuse._options import pass_names
from qfuse._quantize import evaluate, quantize
from qfuse._results import (
    Benchmark,
    Check,
    Evaluation,
    KeptLayer,
    LayerError,
    LayerTime,
    OutputError,
    QuantizedModel,
    TensorInfo,
)
from qfuse._torch import export_torch, from_torch

__version__ = _core.version

__all__ = [
    "Benchmark",
    "Check",
    "Context",
    "CustomKernel",
    "CustomNode",
    "CustomTensor",
    "Engine",
    "Error",
    "Evaluation",
    "Images",
    "InputError",
    "KeptLayer",
    "LayerError",
    "LayerTime",
    "OutputError",
    "QuantizedModel",
    "TensorInfo",
    "build",
    "evaluate",
    "export_torch",
    "from_torch",
    "load",
    "load_operators",
    "pass_names",
    "quantize",
    "register_operator",
]

# Tracebacks and pickles then hold the public names.
for _name in __all__:
    globals()[_name].__module__ = __name__
