"""qfuse as an execution provider of ONNX Runtime 1.23 or later."""

import os
import threading
from collections.abc import Iterable
from pathlib import Path

import onnxruntime

from qfuse import _core
from qfuse._errors import Error
from qfuse._models import OnnxModel
from qfuse._options import names_in

__all__ = ["NAME", "library_path", "session"]

NAME = "QfuseExecutionProvider"
_registering = threading.Lock()


def library_path() -> Path:
    """The plugin, for `register_execution_provider_library`."""
    path = Path(_core.__file__).with_name("libqfuse_ort.so")
    if not path.exists():
        raise Error(
            "this build of qfuse has no provider for ONNX Runtime\n"
            "  help: run `make ort`, or set QFUSE_ORT_INCLUDE to the folder of its headers for pip"
        )
    return path.resolve()


def _device_for(asked: str) -> onnxruntime.OrtEpDevice:
    """Without that GPU it is the host's, whose engines then say why they cannot be built."""
    with _registering:
        if all(device.ep_name != NAME for device in onnxruntime.get_ep_devices()):
            onnxruntime.register_execution_provider_library(NAME, str(library_path()))
    own = {d.ep_metadata["device"]: d for d in onnxruntime.get_ep_devices() if d.ep_name == NAME}
    return own.get(f"cuda:{_core.current_gpu()}" if asked == "cuda" else asked, own["cpu"])


def session(
    model: str | os.PathLike[str] | bytes | OnnxModel,
    session_options: onnxruntime.SessionOptions | None = None,
    *,
    exclude: str | Iterable[str] = (),
    **options: object,
) -> onnxruntime.InferenceSession:
    """A session in which qfuse runs all that it can, except the operators and nodes of `exclude`.
    The provider is added to `session_options`, which therefore serve only one session."""
    texts = {name: str(value) for name, value in options.items() if value is not None}
    if names := names_in(exclude):
        texts["exclude"] = ",".join(names)
    session_options = session_options or onnxruntime.SessionOptions()
    device = _device_for(texts.get("device") or os.environ.get("QFUSE_DEVICE") or "cuda")
    session_options.add_provider_for_devices([device], texts)
    source = model.SerializeToString() if isinstance(model, OnnxModel) else model
    # Its fallback would answer an error by running everything on the CPU.
    return onnxruntime.InferenceSession(source, session_options, enable_fallback=False)
