"""Exports a PyTorch module with the tracer, which is many times faster than the newer exporter.

The tracer records as a constant whatever Python computes from a shape, such as `len(x)`. So each
extent that is to stay open is tried at other values too.
"""

import contextlib
import io
import logging
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import onnx
import torch

from qfuse._batch_constants import with_open_batch
from qfuse._engine import build
from qfuse._errors import Error

Tensors: TypeAlias = tuple[torch.Tensor, ...]

_OPSET = 18
_logger = logging.getLogger("qfuse")


def port_names(stem: str, count: int) -> list[str]:
    return [stem] if count == 1 else [f"{stem}{number}" for number in range(count)]


def _flattened(result: Any) -> list[torch.Tensor]:
    if isinstance(result, dict):
        result = list(result.values())
    if isinstance(result, tuple | list):
        return [tensor for part in result for tensor in _flattened(part)]
    return [] if result is None else [result]


@contextlib.contextmanager
def _evaluating(module: torch.nn.Module) -> Iterator[None]:
    modes = [(part, part.training) for part in module.modules()]
    # The fused forms of attention and of transformer layers have no ONNX operator.
    had_fast_path = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    module.eval()
    try:
        with torch.no_grad(), warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(had_fast_path)
        for part, training in modes:
            part.training = training


@contextlib.contextmanager
def _hiding_defaults(module: torch.nn.Module) -> Iterator[None]:
    """The exporter would pass the defaults of forward() as tensors, `is_causal=False` too."""
    forward, own = module.forward, vars(module).get("forward")
    vars(module)["forward"] = lambda *inputs: forward(*inputs)
    try:
        yield
    finally:
        del vars(module)["forward"]
        if own is not None:
            vars(module)["forward"] = own


@dataclass
class _Trace:
    inputs: Tensors
    outputs: list[torch.Tensor]
    model: onnx.ModelProto


def _trace(module: torch.nn.Module, inputs: Tensors, *, batch: bool, size: bool) -> _Trace:
    def copies() -> Tensors:
        """The module may write to its arguments."""
        return tuple(tensor.detach().clone() for tensor in inputs)

    names = port_names("input", len(inputs))
    axes = {
        name: {
            axis: "batch" if axis == 0 else f"{name}_{axis}"
            for axis in range(tensor.ndim)
            if (axis == 0 and batch) or (axis >= 2 and size)
        }
        for name, tensor in zip(names, inputs, strict=True)
    }
    outputs = _flattened(module(*copies()))
    file: Any = io.BytesIO()
    torch.onnx.export(
        module,
        copies(),
        file,
        input_names=names,
        output_names=port_names("output", len(outputs)),
        dynamic_axes=axes,
        opset_version=_OPSET,
        dynamo=False,
    )
    return _Trace(inputs, outputs, onnx.load_from_string(file.getvalue()))


def _resized(tensor: torch.Tensor, axes: range, factor: int, more: int) -> torch.Tensor:
    """Of the example's own elements, which the module is known to take."""
    for axis in axes:
        if axis < tensor.ndim:
            length = tensor.shape[axis]
            picked = torch.arange(factor * length + more, device=tensor.device) % length
            tensor = tensor.index_select(axis, picked)
    return tensor


def _probes(
    module: torch.nn.Module, example: Tensors, *, size: bool, of_batch: bool
) -> list[_Trace]:
    """Traces at other batch sizes or other sizes, as far as the module takes them."""
    axes = range(1) if of_batch else range(2, max(tensor.ndim for tensor in example))
    has_one_sample = all(tensor.shape[:1] in ((), (1,)) for tensor in example)
    second = (2, 0) if not of_batch else (1, 2) if has_one_sample else (0, 1)
    probes: list[_Trace] = []
    for factor, more in ((1, 1), second, (2, 0), (3, 0)):
        if len(probes) == 2:
            break
        with contextlib.suppress(Exception), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            inputs = tuple(_resized(tensor, axes, factor, more) for tensor in example)
            probes.append(_trace(module, inputs, batch=True, size=size))
    return probes


def _reproduces(model: onnx.ModelProto, probe: _Trace) -> bool:
    """Whether the model gives the module's outputs for the probe's inputs."""
    graph, other = model.graph, probe.model.graph
    if graph.node == other.node and graph.initializer == other.initializer:
        return True
    used = {port.name for port in graph.input}
    given = zip(port_names("input", len(probe.inputs)), probe.inputs, strict=True)
    inputs = {name: tensor.cpu() for name, tensor in given if name in used}
    try:
        engine = build(model, shapes={name: x.shape for name, x in inputs.items()}, device="cpu")
        outputs = engine.run(inputs).values()
    except Error:
        return False

    def agrees(found: Any, wanted: torch.Tensor) -> bool:
        found, wanted = torch.as_tensor(found).double(), wanted.cpu().double()
        # The module may have run in TF32.
        return found.shape == wanted.shape and bool((found - wanted).norm() <= 2e-3 * wanted.norm())

    return all(map(agrees, outputs, probe.outputs))


def _batch_of(trace: _Trace) -> int:
    return next(len(tensor) for tensor in trace.inputs if tensor.ndim > 0)


def _for_any_batch(example: _Trace, probes: Sequence[_Trace]) -> onnx.ModelProto | None:
    traced = [(_batch_of(trace), trace.model) for trace in (example, *probes)]
    if (mended := with_open_batch(traced)) is not None:
        return mended
    return example.model if all(_reproduces(example.model, one) for one in probes) else None


def _warn_of_fixed(what: str) -> None:
    _logger.warning(
        "the module does something else at another %s, which the tracer cannot follow, so the "
        "model takes only the example's\n"
        "  help: compute with x.shape[i] as it is, without len(), int() or a branch on it",
        what,
    )


def export(module: torch.nn.Module, example: Tensors, dynamic: str | None) -> bytes:
    has_batch = dynamic is not None and any(tensor.ndim > 0 for tensor in example)
    size = dynamic == "size" and any(tensor.ndim > 2 for tensor in example)
    is_script = isinstance(module, torch.jit.ScriptModule)
    with _evaluating(module), contextlib.nullcontext() if is_script else _hiding_defaults(module):
        trace = _trace(module, example, batch=has_batch, size=size)
        if size and not all(
            _reproduces(trace.model, probe)
            for probe in _probes(module, example, size=True, of_batch=False)
        ):
            _warn_of_fixed("size")
            size = False
            trace = _trace(module, example, batch=True, size=False)
        if not has_batch:
            return trace.model.SerializeToString()
        model = _for_any_batch(trace, _probes(module, example, size=size, of_batch=True))
        if model is None:
            _warn_of_fixed("batch size")
            model = _trace(module, example, batch=False, size=size).model
        return model.SerializeToString()
