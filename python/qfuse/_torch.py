"""From a PyTorch module to an engine. PyTorch is imported on first use."""

import contextlib
import dataclasses
import io
import warnings
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, Unpack, cast

from qfuse._data import CalibrationData, Images
from qfuse._engine import Engine, build
from qfuse._models import ModelSource, read_model
from qfuse._options import BuildOptions, check_names, names_in
from qfuse._quantize import QuantizeOptions, quantize

if TYPE_CHECKING:
    import torch

Example: TypeAlias = "torch.Tensor | Sequence[torch.Tensor]"

_OPSET = 18


class _Options(BuildOptions, QuantizeOptions, total=False):
    pass


def _tensors_of(example: Example) -> "tuple[torch.Tensor, ...]":
    import torch

    tensors = tuple(example) if isinstance(example, tuple | list) else (example,)
    if not tensors or not all(isinstance(tensor, torch.Tensor) for tensor in tensors):
        raise TypeError("expected a tensor as the example, or a tuple of tensors")
    return tensors


def _image_size(example: "torch.Tensor") -> tuple[int, int] | None:
    return (example.shape[2], example.shape[3]) if example.ndim == 4 else None


def _names(stem: str, count: int) -> list[str]:
    return [stem] if count == 1 else [f"{stem}{number}" for number in range(count)]


def _count_tensors(result: Any) -> int:
    if isinstance(result, dict):
        result = list(result.values())
    if isinstance(result, tuple | list):
        return sum(map(_count_tensors, result))
    return result is not None


@contextlib.contextmanager
def _evaluating(module: "torch.nn.Module") -> Iterator[None]:
    modes = [(part, part.training) for part in module.modules()]
    module.eval()
    try:
        yield
    finally:
        for part, training in modes:
            part.training = training


def export_torch(
    module: "torch.nn.Module",
    example: Example,
    *,
    dynamic: Literal["batch", "size"] | None = "batch",
) -> bytes:
    """The ONNX model of what `module` does with `example` in evaluation mode.

    Its inputs and outputs are "input" and "output", with a number from 0 if there are several.
    `dynamic` leaves open the batch size, or that and the extents after the channels, or nothing.
    """
    import torch

    if dynamic not in ("batch", "size", None):
        raise ValueError(f"dynamic is {dynamic!r}; expected 'batch', 'size' or None")
    tensors = _tensors_of(example)
    inputs = _names("input", len(tensors))
    axes = {
        name: {
            axis: "batch" if axis == 0 else f"{name}_{axis}"
            for axis in range(tensor.ndim)
            if (axis == 0 and dynamic) or (axis >= 2 and dynamic == "size")
        }
        for name, tensor in zip(inputs, tensors, strict=True)
    }
    file: Any = io.BytesIO()
    with _evaluating(module), torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        # The tracing exporter is many times faster than the newer one, and needs no onnxscript.
        torch.onnx.export(
            module,
            tensors,
            file,
            input_names=inputs,
            output_names=_names("output", _count_tensors(module(*tensors))),
            dynamic_axes=axes,
            opset_version=_OPSET,
            dynamo=False,
        )
    return file.getvalue()


def from_torch(
    module: "torch.nn.Module",
    example: Example,
    *,
    calibration: CalibrationData | None = None,
    dynamic: Literal["batch", "size"] | None = "batch",
    **given: Unpack[_Options],
) -> Engine:
    """Exports `module` with `export_torch`, and builds it for the shapes of `example`.

    With `calibration`, which is the data of `quantize`, it is quantized first, and the engine keeps
    the report as `quantization`. The options are those of `quantize` and of `build`. If the example
    is on a GPU, that is the default device.
    """
    names = QuantizeOptions.__annotations__
    how = cast(QuantizeOptions, {k: v for k, v in given.items() if k in names and v is not None})
    options = cast(BuildOptions, {k: v for k, v in given.items() if k not in names})
    check_names(options)
    quantizes = calibration is not None or "read_cache" in how
    if how and not quantizes:
        option, value = next(iter(how.items()))
        raise ValueError(f"the {option} {value!r} needs calibration data")
    tensors = _tensors_of(example)
    model: ModelSource = export_torch(module, tensors, dynamic=dynamic)
    if options.get("device") is None and tensors[0].is_cuda:
        options["device"] = tensors[0].device
    if isinstance(calibration, Images) and calibration.size is None and dynamic == "size":
        calibration = dataclasses.replace(calibration, size=_image_size(tensors[0]))
    if quantizes:
        precise = options.get("layer_precisions") or {}
        how["keep_float"] = [*names_in(how.get("keep_float") or ()), *precise]
        model = quantize(
            model,
            calibration,
            device=options.get("device"),
            cache_dir=options.get("cache_dir"),
            on_progress=options.get("on_progress"),
            **how,
        )
    if options.get("shapes") is None:
        # The exporter leaves out the inputs that the module does not use.
        used = read_model(model).input_names()
        inputs = _names("input", len(tensors))
        options["shapes"] = {n: t.shape for n, t in zip(inputs, tensors, strict=True) if n in used}
    return build(model, **options)
