"""The extension. The rest of the package gives it its public form."""

import enum
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

_Path: TypeAlias = str | os.PathLike[str]
_Port: TypeAlias = tuple[str, str, tuple[int, ...], str, tuple[int, ...], float | None, int, bool]

version: str

def pass_names() -> list[str]: ...
def current_gpu() -> int: ...
def load_operators(library: _Path, /) -> None: ...
def register_operator(
    domain: str,
    name: str,
    output_types: Sequence[str | None],
    shapes: Callable[..., object],
    cpu: Callable[..., None] | None,
    kernel: Callable[..., object] | None,
    launch: Callable[..., None] | None,
    /,
) -> None: ...

class Options:
    target_sm: int | None
    restrict_to_sm: int | None
    shapes: Mapping[str, Sequence[int]]
    fp16: bool | None
    bf16: bool | None
    tf32: bool | None
    tensor_cores: bool | None
    tune: bool | None
    disabled_passes: Sequence[str]
    cached_sizes: int
    flexible: bool | None
    specialize_after: int
    min_shapes: Mapping[str, Sequence[int]]
    max_shapes: Mapping[str, Sequence[int]]
    max_dynamic_size: int | None
    max_iterations: int | None
    cache_folder: _Path | None
    timing_cache: _Path
    images: ImageOptions
    def use_cpu(self) -> None: ...
    def use_cuda(self, index: int | None, /) -> None: ...
    def set_effort(self, name: str) -> None: ...
    def set_format(self, port: str, format: str, /) -> None: ...
    def add_layer_precision(self, nodes: str, precision: str, /) -> None: ...
    def set_callbacks(
        self,
        on_message: Callable[[bool, str], None],
        on_progress: Callable[[str, int, int], None],
        /,
    ) -> None: ...

class Model:
    @staticmethod
    def load(path: _Path, /) -> Model: ...
    @staticmethod
    def from_bytes(content: bytes, /) -> Model: ...
    def input_names(self) -> list[str]: ...
    def input_extents(self) -> list[list[int]]: ...

class Engine:
    @staticmethod
    def build(model: Model, options: Options, /) -> Engine: ...
    def model(self) -> Model: ...
    def refitted(self, weights: Model, /) -> Engine: ...
    def resized(self, shapes: Mapping[str, Sequence[int]], /) -> Engine: ...
    def is_flexible(self) -> bool: ...
    def wait_for_specializations(self) -> None: ...
    def specialized(self, shapes: Mapping[str, Sequence[int]], /) -> Engine: ...
    def save(self, path: _Path, /) -> None: ...
    def to_bytes(self) -> bytes: ...
    def inputs(self) -> list[_Port]: ...
    def outputs(self) -> list[_Port]: ...
    def batch(self) -> int: ...
    def batch_is_dynamic(self) -> bool: ...
    def device(self) -> str: ...
    def device_name(self) -> str: ...
    def explain(self) -> str: ...
    def explain_json(self) -> str: ...
    def explain_svg(self) -> str: ...
    def check(self, arrays: dict[str, Any], /) -> tuple[bool, str, str]: ...
    def benchmark(
        self, arrays: dict[str, Any], warm_up: float, duration: float, profile: bool, /
    ) -> tuple[str, str]: ...

class Runner:
    def __init__(self, engine: Engine, per_stream: bool) -> None: ...
    def synchronize(self) -> None: ...
    def call(self, arrays: tuple[Any, ...], out: tuple[Any, ...] | None) -> tuple[Any, ...]: ...

class Fit(enum.Enum):
    crop = 0
    stretch = 1
    letterbox = 2

class Format(enum.Enum):
    int8 = 0
    fp8 = 1

class Method(enum.Enum):
    minmax = 0
    percentile = 1
    entropy = 2
    mse = 3

class Codes(enum.Enum):
    mixed = 0
    symmetric = 1
    asymmetric = 2

class ImageOptions:
    height: int | None
    width: int | None
    fit: Fit
    white: float
    mean: Sequence[float]
    deviation: Sequence[float]
    bgr: bool

class QuantizeOptions:
    format: Format
    method: Method
    percentile: float
    codes: Codes
    keep_float: Sequence[str]
    keep_worst: int
    read_cache: _Path
    write_cache: _Path
    run: Options
    max_error: float | None
    max_loss: float | None
    force: bool
    def set_metric(self, metric: Callable[[Engine], float], /) -> None: ...

class QuantizeResult:
    model: Model
    samples: int
    calibration_samples: int
    held_out_samples: int
    error: float | None
    loss: float | None
    meets_budget: bool
    def kept(self) -> list[tuple[str, float, float, float]]: ...
    def layers(self) -> list[tuple[str, bool, float | None, float | None]]: ...
    def outputs(self) -> list[tuple[Any, ...]]: ...
    def table(self) -> str: ...
    def save(self, path: _Path, /) -> None: ...
    def onnx(self) -> bytes: ...

class Data:
    @staticmethod
    def from_arrays(
        next: Callable[[], tuple[dict[str, Any], list[int]] | None], count: int, /
    ) -> Data: ...
    @staticmethod
    def from_files(
        path: _Path,
        model: Model,
        images: ImageOptions,
        options: Options,
        limit: int,
        labels: _Path,
        /,
    ) -> Data: ...

def quantize(model: Model, options: QuantizeOptions, data: Data, /) -> QuantizeResult: ...
def evaluate(
    model: Model | Engine, reference: Model | Engine | None, data: Data, options: Options, /
) -> tuple[int, list[tuple[Any, ...]], str]: ...
