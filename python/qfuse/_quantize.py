"""Post-training quantization, and the measuring of what it costs."""

import os
from collections.abc import Callable, Iterable
from typing import Literal, TypedDict, Unpack

from qfuse import _core
from qfuse._data import CalibrationData, Labels, native_data
from qfuse._engine import Engine
from qfuse._models import ModelSource, read_model
from qfuse._options import BuildOptions, Progress, choose, names_in, native_options
from qfuse._results import Evaluation, OutputError, QuantizedModel

_USUAL_LOSS = 0.01


class QuantizeOptions(TypedDict, total=False):
    """Described in `quantize`. None means the default."""

    format: Literal["int8", "fp8"] | None
    max_error: float | None
    labels: Labels | None
    metric: Callable[[Engine], float] | None
    max_loss: float | None
    force: bool | None
    method: Literal["minmax", "percentile", "entropy", "mse"] | None
    percentile: float | None
    codes: Literal["mixed", "symmetric", "asymmetric"] | None
    keep_float: Iterable[str] | None
    keep_worst: int | None
    read_cache: str | os.PathLike[str] | None
    write_cache: str | os.PathLike[str] | None


def _native_quantize_options(given: QuantizeOptions) -> _core.QuantizeOptions:
    known = QuantizeOptions.__annotations__
    if unknown := [option for option in given if option not in known]:
        raise TypeError(f"there is no option '{unknown[0]}'; expected one of: {', '.join(known)}")
    native = _core.QuantizeOptions()
    native.format = choose("format", _core.Format, given.get("format") or "int8")
    method = given.get("method")
    if (percentile := given.get("percentile")) is not None:
        if method not in (None, "percentile"):
            raise ValueError(f"a percentile is given, but the method is {method!r}")
        method, native.percentile = "percentile", percentile
    if method is not None:
        native.method = choose("method", _core.Method, method)
    if (codes := given.get("codes")) is not None:
        native.codes = choose("codes", _core.Codes, codes)
    native.keep_float = names_in(given.get("keep_float") or ())
    native.keep_worst = given.get("keep_worst") or 0
    native.read_cache = given.get("read_cache") or ""
    native.write_cache = given.get("write_cache") or ""
    native.max_error = given.get("max_error")
    native.max_loss = given.get("max_loss")
    native.force = bool(given.get("force"))
    if (metric := given.get("metric")) is not None:
        native.set_metric(lambda engine: float(metric(Engine(engine, None))))
    elif native.max_loss is None and given.get("labels") is not None:
        native.max_loss = _USUAL_LOSS
    return native


def quantize(
    model: ModelSource,
    data: CalibrationData | None = None,
    *,
    device: object = None,
    cache_dir: str | os.PathLike[str] | None = None,
    on_progress: Progress | None = None,
    **options: Unpack[QuantizeOptions],
) -> QuantizedModel:
    """Calibrates a float model on `data`, which is read once, and adds Q/DQ nodes to it. Layers
    stay in floating point until the model meets its budget. If it cannot, that is an Error.

    data: `Images`; a .npy or .npz file or a folder of them; one array; or an iterable, such as a
        data loader. Each item is a sample or a batch: an array, or the inputs in order or by name.
    format: "int8" or "fp8".
    max_error: the budget for the output's error, as a fraction. By default 0.15; inf for none.
    labels, max_loss: holds top-1 accuracy to that loss instead, by default 0.01. Labels that come
        with the data need only `max_loss`.
    metric: a function that scores an engine, higher being better. `max_loss` is then in its units.
    force: gives the model even if it misses the budget.
    method: how each range is chosen. `percentile` is for the method of that name.
    codes: which INT8 activations are unsigned or have a zero point. TensorRT needs "symmetric".
    keep_float: nodes to leave in floating point, by name, in which * stands for any text.
    keep_worst: also leaves this many of the layers with the largest error.
    read_cache, write_cache: TensorRT calibration caches. With the first, no data is needed.
    device, cache_dir, on_progress: as for `build`, for running the models that it tries.
    """
    source = read_model(model)
    native = _native_quantize_options(options)
    run = BuildOptions(device=device, cache_dir=cache_dir, on_progress=on_progress)
    native.run = native_options(run, source.input_names())
    labels = options.get("labels")
    samples = _core.Data() if data is None else native_data(data, labels, source, native.run)
    return QuantizedModel(_core.quantize(source, native, samples))


def evaluate(
    model: ModelSource | Engine,
    data: CalibrationData,
    *,
    reference: ModelSource | Engine | None = None,
    labels: Labels | None = None,
    **options: Unpack[BuildOptions],
) -> Evaluation:
    """Runs a model or an engine on `data`, which has the forms that `quantize` takes, and compares
    its outputs with those of `reference`, with labels, or with both.

    labels: each sample's class, in order. By default they come from a data loader's items, or from
        a folder for each class.
    The options are those of `build`, for a model that is not an engine yet.
    """

    def native_of(subject: ModelSource | Engine) -> _core.Model | _core.Engine:
        return subject._native if isinstance(subject, Engine) else read_model(subject)

    subject = native_of(model)
    source = subject.model() if isinstance(subject, _core.Engine) else subject
    native = native_options(options, source.input_names())
    other = None if reference is None else native_of(reference)
    samples, outputs, text = _core.evaluate(
        subject, other, native_data(data, labels, source, native), native
    )
    return Evaluation(samples, tuple(OutputError(*output) for output in outputs), text)
