"""Finds out which graphs and nodes of torch.compile an engine can stand in for."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node

from qfuse._models import read_model
from qfuse._tracing import export


class RefusalError(Exception):
    """Why a graph stays in PyTorch."""


def example_of(node: Node) -> Any:
    return node.meta.get("example_value")


class WithArguments(torch.nn.Module):
    """A function of the arguments at `places`. The others keep their values."""

    def __init__(
        self, function: Callable[..., Any], arguments: Sequence[Any], places: Sequence[int]
    ) -> None:
        super().__init__()
        fixed = [x.detach() if isinstance(x, torch.Tensor) else x for x in arguments]
        # In a tuple, a module's parts are not switched to evaluation.
        self.parts = function, fixed, places

    def forward(self, *inputs: torch.Tensor) -> Any:
        function, fixed, places = self.parts
        given = dict(zip(places, inputs, strict=True))
        return function(*(given.get(place, value) for place, value in enumerate(fixed)))


@contextlib.contextmanager
def as_refusal() -> Iterator[None]:
    """The exporter raises exceptions of many kinds for what it cannot write."""
    try:
        with torch.random.fork_rng(range(torch.cuda.device_count() * torch.cuda.is_initialized())):
            yield
    except Exception as error:
        raise RefusalError(" ".join(str(error).split("\n  help:")[0].split())[:300]) from error


def copies_of(arguments: Sequence[Any]) -> list[Any]:
    with torch.inference_mode(False):
        return [x.detach().clone() if isinstance(x, torch.Tensor) else x for x in arguments]


def pure_results(function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    """An engine can neither change its arguments nor give views of them."""
    copies = copies_of(arguments)
    tensors = [x for x in copies if isinstance(x, torch.Tensor)]
    before = [x._version for x in tensors]
    results = function(*copies)
    if before != [x._version for x in tensors]:
        raise RefusalError("it changes an argument or a buffer")
    storages = [x.untyped_storage().data_ptr() for x in tensors]
    for result in results if isinstance(results, tuple | list) else [results]:
        if not isinstance(result, torch.Tensor):
            raise RefusalError(f"it gives a {type(result).__name__}")
        if result.untyped_storage().data_ptr() in storages:
            raise RefusalError("it gives a view of an argument")
    return results


def _takes(graph: GraphModule, node: Node) -> bool:
    """Whether this node alone can be exported and imported, on ones of its example's shapes."""

    def ones(source: Node) -> Any:
        like = example_of(source)
        if isinstance(like, torch.Tensor):
            return torch.ones([ones_of(n) for n in like.shape], dtype=like.dtype)
        return ones_of(like)

    def ones_of(number: Any) -> Any:
        return number.node.hint if isinstance(number, torch.SymInt) else number

    def run(*values: Any) -> Any:
        given = dict(zip(node.all_input_nodes, values, strict=True))
        arguments, keywords = torch.fx.map_arg((node.args, node.kwargs), given.__getitem__)
        interpreter = torch.fx.Interpreter(graph)
        return getattr(interpreter, node.op)(node.target, arguments, keywords)

    values = [ones(source) for source in node.all_input_nodes]
    first = [place for place, x in enumerate(values) if isinstance(x, torch.Tensor)][:1]
    try:
        with as_refusal():
            module = WithArguments(run, values, first)
            read_model(export(module, tuple(values[place] for place in first), None))
    except RefusalError:
        return False
    return True


def refused_nodes(graph: GraphModule) -> set[Node]:
    """Only nodes that make tensors of tensors are tried. The rest goes with its neighbours."""
    verdicts: dict[Any, bool] = {}
    refused: set[Node] = set()
    for node in graph.graph.nodes:
        examples = [example_of(source) for source in node.all_input_nodes]
        if not node.op.startswith("call") or not torch.utils._pytree.tree_any(
            lambda x: isinstance(x, torch.Tensor), example_of(node)
        ):
            continue
        if not all(isinstance(x, torch.Tensor | torch.SymInt) for x in examples):
            refused |= {node} if refused & set(node.all_input_nodes) else set()
            continue
        settings = torch.fx.map_arg((node.args, node.kwargs), lambda _: None)
        key = node.target, repr(settings), *(getattr(x, "dtype", None) for x in examples)
        if key not in verdicts:
            verdicts[key] = not any(isinstance(x, torch.Tensor) for x in examples) or _takes(
                graph, node
            )
        refused |= set() if verdicts[key] else {node}
    return refused
