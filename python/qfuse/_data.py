"""The forms in which samples may be given."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from qfuse import _core
from qfuse._arrays import is_array, on_host
from qfuse._errors import InputError
from qfuse._items import Item, ItemReader
from qfuse._options import Fit, image_options


@dataclass(frozen=True)
class Images:
    """A folder of images, each of which becomes (pixel - mean) / std. Unless one of `mean`, `std`
    and `white` is given, the model's metadata must state them."""

    folder: str | os.PathLike[str]
    _: KW_ONLY
    size: int | tuple[int, int] | None = None
    """Height and width. By default the model's."""
    white: float = 1.0
    """Pixels go from 0 to this."""
    mean: float | Sequence[float] | None = None
    std: float | Sequence[float] | None = None
    fit: Fit | None = None
    """By default the one that the model records, else "crop"."""
    bgr: bool = False
    limit: int | None = None
    """Takes at most this many images, evenly spread."""


CalibrationData: TypeAlias = str | os.PathLike[str] | Images | Iterable[Any]
Labels: TypeAlias = str | os.PathLike[str] | Iterable[int]


def _label_array(labels: Labels) -> Any:
    if isinstance(labels, str | os.PathLike):
        raise TypeError("a file of labels is for data in files; expected a sequence of classes")
    array = on_host(labels) if is_array(labels) else np.array(list(labels))
    if array.ndim != 1 or array.dtype.kind not in "iuf" or (array % 1).any():
        raise InputError(f"the labels are {array.dtype} {array.shape}; expected a class a sample")
    return array.astype(np.int64)


def _from_files(
    images: Images, labels: Labels | None, model: _core.Model, options: _core.Options
) -> _core.Data:
    os.stat(images.folder)  # noqa: PTH116

    def read(file: str | os.PathLike[str]) -> _core.Data:
        native = image_options(
            size=images.size,
            white=images.white,
            mean=images.mean,
            std=images.std,
            fit=images.fit,
            bgr=images.bgr,
        )
        return _core.Data.from_files(images.folder, model, native, options, images.limit or 0, file)

    if labels is None or isinstance(labels, str | os.PathLike):
        return read(labels or "")
    with tempfile.TemporaryDirectory() as folder:
        np.save(file := Path(folder, "labels.npy"), _label_array(labels))
        return read(file)


def _count(data: Iterable[Any]) -> int:
    try:
        return len(data) if isinstance(data, Sized) else 0
    except TypeError:  # a data loader of a stream
        return 0


def _labelled(items: Iterator[Item], labels: Any) -> Iterator[Item]:
    seen = 0
    for item in items:
        seen += item.samples
        if seen > len(labels):
            raise InputError(f"there are {len(labels)} labels, but more samples")
        yield item._replace(labels=labels[seen - item.samples : seen].tolist())
    if seen < len(labels):
        raise InputError(f"there are {len(labels)} labels; expected {seen}, one for each sample")


def native_data(
    data: CalibrationData, labels: Labels | None, model: _core.Model, options: _core.Options
) -> _core.Data:
    if isinstance(data, str | os.PathLike):
        data = Images(data)
    if isinstance(data, Images):
        return _from_files(data, labels, model, options)
    extents = dict(zip(model.input_names(), model.input_extents(), strict=True))
    reader = ItemReader(extents, getattr(data, "batch_size", None))
    given = [data] if is_array(data) or isinstance(data, Mapping) else data
    items: Iterator[Item] = (part for item in given for part in reader.read(item))
    if labels is not None:
        items = _labelled(items, _label_array(labels))
    pairs = ((item.inputs, item.labels) for item in items)
    return _core.Data.from_arrays(lambda: next(pairs, None), _count(given))
