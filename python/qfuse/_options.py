"""Turns keyword arguments into the library's options."""

import enum
import logging
import operator
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, TypeAlias, TypedDict, TypeVar

import numpy as np

from qfuse import _core

Fit: TypeAlias = Literal["crop", "stretch", "letterbox"]
Progress: TypeAlias = Callable[[str, int, int], None]
Shapes: TypeAlias = Mapping[str, Sequence[int]] | Sequence[int]

_Choice = TypeVar("_Choice", bound=enum.Enum)
_logger = logging.getLogger("qfuse")


class BuildOptions(TypedDict, total=False):
    """Described in `build`. None means the default."""

    device: object
    shapes: Shapes | None
    min_shapes: Shapes | None
    max_shapes: Shapes | None
    fp16: bool | None
    bf16: bool | None
    tf32: bool | None
    tensor_cores: bool | None
    tune: bool | None
    effort: Literal["none", "quick", "normal", "exhaustive"] | None
    formats: Mapping[str, str] | None
    images: Mapping[str, Any] | None
    layer_precisions: Mapping[str, str] | None
    target: str | None
    restrict_to: str | None
    disabled_passes: Iterable[str] | None
    flexible: bool | None
    specialize_after: int | None
    cached_sizes: int | None
    max_dynamic_size: int | None
    max_iterations: int | None
    cache_dir: str | os.PathLike[str] | None
    timing_cache: str | os.PathLike[str] | None
    on_progress: Progress | None


def pass_names() -> list[str]:
    """The rewrites and fusions that `disabled_passes` may name."""
    return _core.pass_names()


def names_in(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def choose(option: str, choices: type[_Choice], name: str) -> _Choice:
    if name not in choices.__members__:
        raise ValueError(f"{option} is {name!r}; expected one of: {', '.join(choices.__members__)}")
    return choices[name]


def named_shapes(shapes: Shapes, inputs: Sequence[str]) -> dict[str, list[int]]:
    if not isinstance(shapes, Mapping):
        if len(inputs) != 1:
            raise ValueError(f"one shape is given for the inputs {inputs}; expected one by name")
        shapes = {inputs[0]: shapes}
    return {name: [operator.index(extent) for extent in shape] for name, shape in shapes.items()}


def image_options(
    *,
    size: int | tuple[int, int] | None = None,
    white: float = 1.0,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    fit: Fit | None = None,
    bgr: bool = False,
) -> _core.ImageOptions:
    native = _core.ImageOptions()
    if size is not None:
        native.height, native.width = np.broadcast_to(size, 2).tolist()
    native.white = white
    if mean is not None:
        native.mean = np.ravel(mean).tolist()
    if std is not None:
        native.deviation = np.ravel(std).tolist()
    if fit is not None:
        native.fit = choose("fit", _core.Fit, fit)
    native.bgr = bgr
    return native


def _log(is_warning: bool, message: str) -> None:
    _logger.log(logging.WARNING if is_warning else logging.INFO, message)


def _show_progress(stage: str, done: int, total: int) -> None:
    if sys.stderr is not None and sys.stderr.isatty():
        line = f"qfuse: {stage} {done}" + (f" of {total}" if total else "")
        print("" if done == total else line, end="\x1b[K\r", file=sys.stderr, flush=True)


def _architecture(option: str, name: object) -> int:
    if match := re.fullmatch(r"sm_(\d{2,3})", str(name)):
        return int(match[1])
    raise ValueError(f"{option} is {name!r}; expected a name such as 'sm_90'")


def _set_device(native: _core.Options, device: object) -> None:
    if str(device) == "cpu":
        native.use_cpu()
    elif match := re.fullmatch(r"cuda(?::(\d{1,4}))?", str(device)):
        native.use_cuda(int(match[1]) if match[1] else None)
    else:
        raise ValueError(f"device is {device!r}; expected 'cpu', 'cuda' or 'cuda:N'")


def _set(native: _core.Options, option: str, value: Any, inputs: Sequence[str]) -> None:
    match option:
        case "device":
            _set_device(native, value)
        case "shapes" | "min_shapes" | "max_shapes":
            setattr(native, option, named_shapes(value, inputs))
        case "fp16" | "bf16" | "tf32" | "tensor_cores" | "tune" | "flexible":
            setattr(native, option, bool(value))
        case "effort":
            native.set_effort(str(value))
        case "formats":
            for port, text in value.items():
                native.set_format(port, text)
        case "images":
            native.images = image_options(**value)
        case "layer_precisions":
            for nodes, precision in value.items():
                native.add_layer_precision(nodes, precision)
        case "target" | "restrict_to":
            setattr(native, f"{option}_sm", _architecture(option, value))
        case "disabled_passes":
            native.disabled_passes = names_in(value)
        case "cached_sizes" | "specialize_after" | "max_dynamic_size" | "max_iterations":
            setattr(native, option, operator.index(value))
        case "cache_dir":
            native.cache_folder = os.fspath(value)
        case "timing_cache":
            native.timing_cache = os.fspath(value)
        case "on_progress":
            native.set_callbacks(_log, value)


def check_names(options: BuildOptions) -> None:
    known = BuildOptions.__annotations__
    if unknown := [option for option in options if option not in known]:
        raise TypeError(f"there is no option '{unknown[0]}'; expected one of: {', '.join(known)}")


def native_options(options: BuildOptions, inputs: Sequence[str]) -> _core.Options:
    check_names(options)
    native = _core.Options()
    native.set_callbacks(_log, _show_progress)
    for option, value in options.items():
        if value is not None:
            _set(native, option, value, inputs)
    return native
