"""Notices when a PyTorch tensor is written to, without reading it.

A tensor's own version misses writes through `.data`, and tensors of inference mode have none. But a
storage that was marked as copy-on-write loses the mark at the first write by any route. Nothing is
copied then, as the other owner is gone.
"""

import itertools
import weakref

import torch

_fresh = itertools.count()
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


def version_of(weight: torch.Tensor) -> tuple[int, int]:
    """A value that changes whenever the elements may have."""
    storage = weight.untyped_storage()
    if not _is_unchanged(weight, storage):
        _versions[storage] = next(_fresh)
        try:
            torch._lazy_clone(weight.detach())
        except RuntimeError:
            _copies[storage] = _bytes_of(storage).clone()
    return _versions[storage], int(weight.storage_offset())
