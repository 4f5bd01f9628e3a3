"""What the extension needs from each library of arrays. Only NumPy is imported unasked."""

import functools
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = Any
"""A NumPy array, a PyTorch tensor or a CuPy array."""

SMALL_FLOATS = {"bfloat16": "bfloat16", "float8e4m3": "float8_e4m3fn", "float8e5m2": "float8_e5m2"}
"""The types that NumPy lacks: qfuse's name, and that of ml_dtypes and PyTorch."""
_REGISTERED_TYPE = 2  # NumPy's `isbuiltin` for the types of other packages


class Library(Protocol):
    has_small_floats: bool
    """Whether it has BF16 and FP8. Otherwise float32 stands in for them."""

    def export(self, array: Array) -> object:
        """A DLPack capsule or an object with `__dlpack__`. Neither copies nor waits. Anything else
        asks for `dense_copy`."""

    def dense_copy(self, array: Array) -> Array:
        """In new row-major memory of the same device."""

    def empty(self, like: Array, shape: tuple[int, ...], dtype: str) -> Array:
        """On the device of `like`."""

    def current_stream(self, device: int) -> int:
        """The cudaStream_t on which the library would now work."""

    def to_numpy(self, array: Array) -> NDArray[Any]: ...


class NumPy:
    has_small_floats = False

    def export(self, array: Array) -> object:
        # From NumPy 2.5 on, the types of ml_dtypes would cross as they are, not as float32.
        return NotImplemented if array.dtype.isbuiltin == _REGISTERED_TYPE else array

    def dense_copy(self, array: Array) -> Array:
        is_small = array.dtype.name in SMALL_FLOATS.values()
        return np.array(array, np.float32 if is_small else array.dtype.newbyteorder("="), order="C")

    def empty(self, like: Array, shape: tuple[int, ...], dtype: str) -> Array:
        return np.empty(shape, dtype)

    def current_stream(self, device: int) -> int:
        return 0

    def to_numpy(self, array: Array) -> NDArray[Any]:
        return np.asarray(array)


class PyTorch:
    has_small_floats = True

    def __init__(self) -> None:
        import torch

        self._torch = torch

    # Tensor.__dlpack__ and torch.cuda.current_stream() each take several microseconds.

    def export(self, array: Array) -> object:
        return self._torch.to_dlpack(array)

    def current_stream(self, device: int) -> int:
        return self._torch._C._cuda_getCurrentRawStream(device)

    def dense_copy(self, array: Array) -> Array:
        return array.detach().clone(memory_format=self._torch.contiguous_format)

    def empty(self, like: Array, shape: tuple[int, ...], dtype: str) -> Array:
        element = getattr(self._torch, SMALL_FLOATS.get(dtype, dtype))
        return self._torch.empty(shape, dtype=element, device=like.device)

    def to_numpy(self, array: Array) -> NDArray[Any]:
        is_small = str(array.dtype).removeprefix("torch.") in SMALL_FLOATS.values()
        return (array.float() if is_small else array).numpy(force=True)


class CuPy:
    has_small_floats = True

    def __init__(self) -> None:
        import cupy

        self._cupy = cupy

    def export(self, array: Array) -> object:
        return array.__dlpack__(stream=-1)

    def dense_copy(self, array: Array) -> Array:
        return array.copy(order="C")

    def empty(self, like: Array, shape: tuple[int, ...], dtype: str) -> Array:
        with like.device:
            return self._cupy.empty(shape, SMALL_FLOATS.get(dtype, dtype))

    def current_stream(self, device: int) -> int:
        return self._cupy.cuda.get_current_stream(device).ptr

    def to_numpy(self, array: Array) -> NDArray[Any]:
        return array.get()


def order_streams(device: int, earlier: int, later: int) -> None:
    """Makes `later` wait for what `earlier` holds now. Only calls that mix PyTorch's and CuPy's
    arrays have two streams, so CuPy is there."""
    import cupy

    with cupy.cuda.Device(device):
        event = cupy.cuda.Event(disable_timing=True)
        cupy.cuda.runtime.eventRecord(event.ptr, earlier)
        cupy.cuda.runtime.streamWaitEvent(later, event.ptr)


_LIBRARIES: dict[tuple[str, str], type[Library]] = {
    ("numpy", "ndarray"): NumPy,
    ("torch", "Tensor"): PyTorch,
    ("cupy", "ndarray"): CuPy,
}


@functools.cache
def _find_library(kind: type) -> Library | None:
    for base in kind.__mro__:
        if library := _LIBRARIES.get((base.__module__.partition(".")[0], base.__name__)):
            return library()
    return None


def is_array(value: object) -> bool:
    kind: type = type(value)
    return _find_library(kind) is not None


@functools.cache
def library_of(kind: type) -> Library:
    if library := _find_library(kind):
        return library
    raise TypeError(
        f"found a {kind.__name__}; expected a NumPy array, a PyTorch tensor or a CuPy array"
    )


def on_host(array: Array) -> NDArray[Any]:
    kind: type = type(array)
    return library_of(kind).to_numpy(array)
