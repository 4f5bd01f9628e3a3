"""From a PyTorch module to an engine. PyTorch is imported on first use."""

import copy
import dataclasses
import weakref
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, Unpack, cast

from qfuse._data import CalibrationData, Images
from qfuse._engine import Engine, build
from qfuse._errors import Error
from qfuse._models import ModelSource, read_model
from qfuse._options import BuildOptions, check_names, names_in
from qfuse._quantize import QuantizeOptions, quantize

if TYPE_CHECKING:
    import torch

Example: TypeAlias = "torch.Tensor | Sequence[torch.Tensor]"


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


def export_torch(
    module: "torch.nn.Module",
    example: Example,
    *,
    dynamic: Literal["batch", "size"] | None = "batch",
) -> bytes:
    """The ONNX model of what `module` does with `example` in evaluation mode.

    Its inputs and outputs are "input" and "output", with a number from 0 if there are several.
    `dynamic` leaves open the batch size, or that and the extents after the channels, or nothing.
    Those for which the module does something else than for the example stay fixed, with a warning.
    """
    from qfuse._tracing import export

    if dynamic not in ("batch", "size", None):
        raise ValueError(f"dynamic is {dynamic!r}; expected 'batch', 'size' or None")
    return export(module, _tensors_of(example), dynamic)


def _export_with(
    source: "weakref.ref[torch.nn.Module]",
    example: "Sequence[torch.Tensor]",
    dynamic: Literal["batch", "size"] | None,
    state: Mapping[str, Any],
) -> bytes:
    module = copy.deepcopy(source())
    if module is None:
        raise Error(
            "the module that the engine was built from no longer exists\n"
            "  help: load the state dict into a new one, and give refit the result of export_torch"
        )
    try:
        module.load_state_dict(state)
    except RuntimeError as error:
        raise Error(f"the state dict does not fit the engine's module: {error}") from None
    return export_torch(module, example, dynamic=dynamic)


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
    from qfuse._tracing import port_names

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
        inputs = port_names("input", len(tensors))
        options["shapes"] = {n: t.shape for n, t in zip(inputs, tensors, strict=True) if n in used}
    engine = build(model, **options)
    if not quantizes:
        kept = [tensor.detach() for tensor in tensors]
        engine._export_with = partial(_export_with, weakref.ref(module), kept, dynamic)
    return engine
