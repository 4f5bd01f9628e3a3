"""Finds a model's inputs, and their labels, in what a data loader yields."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from qfuse._arrays import is_array, on_host
from qfuse._errors import InputError

_INPUT_KEYS = ("image", "images", "img", "pixel_values", "input", "inputs", "x", "data")
_LABEL_KEYS = ("label", "labels", "target", "targets", "y")


class Item(NamedTuple):
    """A sample or a batch."""

    inputs: dict[str, Any]
    samples: int
    labels: list[int]
    """Empty unless each sample has a class."""


def _is_list(value: object) -> bool:
    return isinstance(value, tuple | list)


def _classes(value: Any, samples: int) -> list[int]:
    """Targets such as masks and boxes are no classes."""
    if _is_list(value):
        each = [_classes(one, 1) for one in value] if len(value) == samples else [[]]
        return [label for (label,) in each] if all(each) else []
    array = on_host(value) if is_array(value) else np.array(value if np.isscalar(value) else None)
    return array.ravel().tolist() if array.dtype.kind in "iu" and array.size == samples else []


class ItemReader:
    def __init__(self, extents: Mapping[str, Sequence[int]], batch_size: object) -> None:
        """`extents` are those that the model declares for each input, and `batch_size` that of the
        data loader, if it has one."""
        self._names = list(extents)
        self._rank = len(next(iter(extents.values()), ()))
        self._batch_size = batch_size
        self._has_seen_sample_list = False

    def read(self, item: Any) -> Iterator[Item]:
        if isinstance(item, Mapping):
            label = next((item[key] for key in _LABEL_KEYS if key in item), None)
            yield from self._read_inputs([self._entry(item, name) for name in self._names], label)
        elif not _is_list(item):
            yield from self._read_inputs([item], None)
        elif self._is_sample_list(item):
            for sample in item:
                yield from self.read(sample)
        elif item and isinstance(item[0], Mapping):
            inputs = [self._entry(item[0], name) for name in self._names]
            yield from self._read_inputs(inputs, item[1])
        else:
            count = len(self._names)
            yield from self._read_inputs(item[:count], item[count] if len(item) > count else None)

    def _read_inputs(self, values: Sequence[Any], label: Any) -> Iterator[Item]:
        if len(values) < len(self._names):
            raise InputError(f"an item of the data lacks the input '{self._names[len(values)]}'")
        if all(map(_is_list, values)):  # a batch that was not stacked, as for a detector
            labels: Sequence[int | None] = _classes(label, len(values[0])) or [None] * len(
                values[0]
            )
            for *sample, own_label in zip(*values, labels, strict=True):
                yield from self._read_inputs(sample, own_label)
            return
        arrays = [on_host(value) for value in values]
        is_batch = arrays[0].ndim > 0 and self._rank in (0, arrays[0].ndim)
        samples = len(arrays[0]) if is_batch else 1
        yield Item(dict(zip(self._names, arrays, strict=True)), samples, _classes(label, samples))

    def _entry(self, item: Mapping[Any, Any], name: str) -> Any:
        """A model's only input may also have a usual name, or be the only array of its rank."""
        keys = [name]
        if len(self._names) == 1:
            ranks = (self._rank, self._rank - 1)
            fitting = [
                key for key, value in item.items() if is_array(value) and value.ndim in ranks
            ]
            keys += [*_INPUT_KEYS, *(fitting if len(fitting) == 1 else ())]
        for key in keys:
            if key in item:
                return item[key]
        raise InputError(f"an item of the data lacks the input '{name}'; it has {list(item)}")

    def _is_sample_list(self, item: Sequence[Any]) -> bool:
        """Whether it is a batch that was left as a list, and not the inputs and their targets."""
        if not item:
            return False
        if all(isinstance(one, Mapping) for one in item):
            return all(one.keys() == item[0].keys() for one in item)
        if all(map(_is_list, item)):
            # Either the inputs and the target of each sample, or all inputs and then all targets.
            could_be_columns = isinstance(item, tuple) or len(item[0]) > len(item)
            if self._are_alike(item[0]) and (could_be_columns or len(item) == len(self._names) > 1):
                return False
            return self._are_alike([one[0] for one in item if one])
        if len(self._names) > 1 or not self._are_alike(item):
            return False
        # A short list could be one sample with its targets, which must never be taken for inputs.
        is_bare = item[0].ndim < self._rank
        is_long = len(item) > (2 if is_bare and isinstance(item, list) else 3)
        if is_bare or item[0].shape[:1] == (1,):
            self._has_seen_sample_list |= is_long or len(item) == self._batch_size != 1
        return self._has_seen_sample_list

    @staticmethod
    def _are_alike(values: Sequence[Any]) -> bool:
        """Images may differ in size, but not in their channels."""
        forms = {(v.dtype, v.ndim, v.shape[:1]) if is_array(v) else None for v in values}
        return len(forms) == 1 and None not in forms
