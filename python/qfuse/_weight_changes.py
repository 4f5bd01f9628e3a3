"""Notices when a PyTorch tensor is written to, without reading it.

A tensor's own version misses writes through `.data`, and tensors of inference mode have none. But a
storage that was marked as copy-on-write loses the mark at the first write by any route. Nothing is
copied then, as the other owner is gone.
"""

import itertools
import weakref
from collections.abc import Sequence

import torch

_fresh = itertools.count(1)
_newest_version = 0
# All graphs that share a storage must learn of a write, though only the first sees the lost mark.
_versions: weakref.WeakKeyDictionary[torch.UntypedStorage, int] = weakref.WeakKeyDictionary()
# Memory that NumPy or a file owns cannot be marked, so it is compared with a copy.
_copies: weakref.WeakKeyDictionary[torch.UntypedStorage, torch.Tensor] = weakref.WeakKeyDictionary()


def _bytes_of(storage: torch.UntypedStorage) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def _is_unchanged(weight: torch.Tensor, storage: torch.UntypedStorage) -> bool:
    if torch._C._is_cow_tensor(weight):
        return storage in _versions
    return storage in _copies and torch.equal(_copies[storage], _bytes_of(storage))


def _version_of(weight: torch.Tensor) -> tuple[int, int]:
    """A value that changes whenever the elements may have."""
    global _newest_version
    storage = weight.untyped_storage()
    if not _is_unchanged(weight, storage):
        _versions[storage] = _newest_version = next(_fresh)
        try:
            torch._lazy_clone(weight.detach())
        except RuntimeError:
            _copies[storage] = _bytes_of(storage).clone()
    return _versions[storage], int(weight.storage_offset())


def _fills_its_storage(weight: torch.Tensor) -> bool:
    last = sum((n - 1) * stride for n, stride in zip(weight.shape, weight.stride(), strict=True))
    return (last + 1) * weight.element_size() == weight.untyped_storage().nbytes()


class Snapshot:
    """The state of some weights at one time. It keeps none of them alive.

    Their shapes, strides and types are left to the guards of torch.compile."""

    def __init__(self, weights: Sequence[torch.Tensor]) -> None:
        self._versions = [_version_of(weight) for weight in weights]
        # Only these have room to move within their storages.
        self._slices = [i for i, weight in enumerate(weights) if not _fills_its_storage(weight)]
        self._summary: object = None

    def _summary_of(self, weights: Sequence[torch.Tensor]) -> object:
        """While it stays and no mark is lost, no version has changed. Every call of a network asks
        for it, so it runs no Python for each weight."""
        storages = map(torch.Tensor.untyped_storage, weights)
        offsets = map(torch.Tensor.storage_offset, map(weights.__getitem__, self._slices))
        return _newest_version, [*map(id, storages)], [*offsets]

    def matches(self, weights: Sequence[torch.Tensor]) -> bool:
        # The marks come first, as another thread makes a new version before it sets one again.
        are_marked = all(map(torch._C._is_cow_tensor, weights))
        summary = self._summary_of(weights)
        if are_marked and summary == self._summary:
            return True
        if self._versions != [_version_of(weight) for weight in weights]:
            return False
        self._summary = summary
        return True
