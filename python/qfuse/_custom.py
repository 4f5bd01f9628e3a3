"""Operators of the user's own."""

import ctypes
import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from qfuse import _core
from qfuse._arrays import SMALL_FLOATS
from qfuse._errors import Error


@dataclass(frozen=True)
class CustomTensor:
    """A dense row-major tensor of a custom node. In a launch, PyTorch and CuPy can wrap it."""

    dtype: str
    shape: tuple[int, ...]
    address: int = 0
    """In device memory. It is set only in a launch."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        data = (self.address, False)
        return {"version": 2, "shape": self.shape, "typestr": _numpy_type(self).str, "data": data}


@dataclass(frozen=True)
class CustomNode:
    """One use of a custom operator in a model, at the shapes that an engine is built for."""

    name: str
    attributes: dict[str, Any]
    """As `onnx.helper` gives them, so a string is bytes."""
    inputs: list[CustomTensor]
    outputs: list[CustomTensor]
    """Empty while the shape function runs."""


class CustomKernel(NamedTuple):
    """CUDA C++ that defines `__device__ void run(...)`, with a pointer to each input and then to
    each output. Every thread calls it. It must include no headers."""

    source: str
    blocks: int
    threads: int = 256
    shared_bytes: int = 0


_Ports: TypeAlias = list[tuple[str, tuple[int, ...]]]
_Fields: TypeAlias = tuple[str, dict[str, Any], _Ports, _Ports]


def _node(fields: _Fields, inputs: Sequence[int] = (), outputs: Sequence[int] = ()) -> CustomNode:
    def tensors(ports: _Ports, addresses: Sequence[int]) -> list[CustomTensor]:
        return [CustomTensor(*port, *addresses[i : i + 1]) for i, port in enumerate(ports)]

    return CustomNode(fields[0], fields[1], tensors(fields[2], inputs), tensors(fields[3], outputs))


def _numpy_type(tensor: CustomTensor) -> np.dtype[Any]:
    return np.dtype(SMALL_FLOATS.get(tensor.dtype, tensor.dtype))


def _on_host(tensor: CustomTensor, address: int) -> NDArray[Any]:
    dtype = _numpy_type(tensor)
    memory = (ctypes.c_byte * (tensor.size * dtype.itemsize)).from_address(address)
    return np.frombuffer(memoryview(memory), dtype).reshape(tensor.shape)


def _shapes(function: Callable[[CustomNode], Any], fields: _Fields) -> list[list[int]]:
    shapes = function(_node(fields))
    if not all(isinstance(shape, Sequence) for shape in shapes):
        raise Error(
            f"the shape function of '{fields[0]}' gives {shapes}; expected a list of shapes"
        )
    return [[int(extent) for extent in shape] for shape in shapes]


def _run_on_cpu(
    function: Callable[..., Any], fields: _Fields, inputs: list[int], outputs: list[int]
) -> None:
    node = _node(fields)
    # The function may keep or change its arrays, so it gets copies.
    results = function(node, *(array.copy() for array in map(_on_host, node.inputs, inputs)))
    results = results if isinstance(results, tuple | list) else [results]
    found, expected = [np.shape(x) for x in results], [tensor.shape for tensor in node.outputs]
    if found != expected:
        raise Error(f"the CPU function of '{node.name}' gives shapes {found}; expected {expected}")
    for place, result in zip(map(_on_host, node.outputs, outputs), results, strict=True):
        np.copyto(place, result, casting="same_kind")


def _kernel(function: Callable[[CustomNode], CustomKernel], fields: _Fields) -> CustomKernel:
    source, *numbers = function(_node(fields))
    return CustomKernel(source, *map(int, numbers))


def _launch(
    function: Callable[[CustomNode, int], None],
    fields: _Fields,
    inputs: list[int],
    outputs: list[int],
    stream: int,
) -> None:
    function(_node(fields, inputs, outputs), stream)


def register_operator(
    name: str,
    shapes: Callable[[CustomNode], Sequence[Sequence[int]]],
    *,
    output_types: Sequence[str | None] = (None,),
    cpu: Callable[..., Any] | None = None,
    kernel: Callable[[CustomNode], CustomKernel] | None = None,
    launch: Callable[[CustomNode, int], None] | None = None,
) -> None:
    """Makes the ONNX operator `name`, such as "my.domain::Warp", known to the whole process.

    `shapes(node)` lists the shape of each output, and `output_types` their types, where None is
    that of the first input. `cpu(node, *arrays)` returns the outputs as NumPy arrays. For the GPU,
    `kernel(node)` returns source to compile, or `launch(node, stream)` queues the work itself.
    """
    domain, _, operator = name.rpartition("::")
    _core.register_operator(
        domain,
        operator,
        output_types,
        partial(_shapes, shapes),
        partial(_run_on_cpu, cpu) if cpu else None,
        partial(_kernel, kernel) if kernel else None,
        partial(_launch, launch) if launch else None,
    )


def load_operators(library: str | os.PathLike[str]) -> None:
    """Registers the operators of a shared library that was written for the C++ API."""
    _core.load_operators(library)
