"""Runs a graph of torch.compile on engines, and leaves to PyTorch what qfuse cannot take.

Such a graph gets its weights as arguments. So an engine is built on the first call, and is refitted
when a weight has changed, unless PyTorch's freezing has promised that it will not.
"""

import contextlib
import logging
import operator
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import torch._inductor.config
from torch.fx import GraphModule, Node
from torch.fx.passes.split_module import split_module

from qfuse._engine import Engine, build
from qfuse._errors import Error
from qfuse._fx_support import (
    RefusalError,
    WithArguments,
    as_refusal,
    copies_of,
    example_of,
    pure_results,
    refused_nodes,
)
from qfuse._models import read_model
from qfuse._options import BuildOptions
from qfuse._tracing import export, port_names
from qfuse._weight_changes import Snapshot

_logger = logging.getLogger("qfuse")
# The tracer's state belongs to the process.
_building = threading.RLock()


def _is_weight(value: object) -> bool:
    return isinstance(value, torch.nn.Parameter) or hasattr(value, "_dynamo_static_input_type")


def _lift_tensors(graph: GraphModule) -> tuple[GraphModule, tuple[torch.Tensor, ...]]:
    """Frozen weights and those at static addresses are attributes of the graph. Returns a graph
    that takes them as its last arguments, and them."""
    lifted = torch.fx.Graph()
    arguments = {node: lifted.node_copy(node) for node in graph.graph.find_nodes(op="placeholder")}
    tensors = []
    for node in graph.graph.find_nodes(op="get_attr"):
        if isinstance(value := operator.attrgetter(node.target)(graph), torch.Tensor):
            tensors.append(value)
            arguments[node] = lifted.placeholder(node.name)
            arguments[node].meta = node.meta
    lifted.output(lifted.graph_copy(graph.graph, arguments))
    return GraphModule(graph, lifted), tuple(tensors)


def _take_sizes_from_tensors(graph: GraphModule) -> set[int]:
    """A size that is an argument would be traced as a constant. Returns the places of those."""
    arguments = graph.graph.find_nodes(op="placeholder")
    sources = {
        str(extent): (node, axis)
        for node in arguments
        if isinstance(example_of(node), torch.Tensor)
        for axis, extent in enumerate(example_of(node).shape)
    }
    places = set()
    for place, node in enumerate(arguments):
        if isinstance(example_of(node), torch.SymInt) and str(example_of(node)) in sources:
            with graph.graph.inserting_after(arguments[-1]):
                size = graph.graph.call_method("size", sources[str(example_of(node))])
            size.meta = node.meta
            node.replace_all_uses_with(size)
            places.add(place)
    graph.recompile()
    return places


def _wrapped_numbers(graph: GraphModule) -> set[int]:
    """The places of Python floats, which `dynamic=True` passes as tensors."""
    return {
        place
        for place, node in enumerate(graph.graph.find_nodes(op="placeholder"))
        if node.users and all(user.target == "item" for user in node.users)
    }


_Picker = Callable[[Sequence[Any]], Sequence[Any]]


def _picker(places: Sequence[int]) -> _Picker:
    """Gives the arguments at `places`, without Python for each."""
    if len(places) < 2:
        return lambda arguments: [arguments[place] for place in places]
    return operator.itemgetter(*places)


class _Roles(NamedTuple):
    """The places of the arguments of each kind. Frozen weights are of none."""

    weights: list[int]
    inputs: list[int]
    numbers: list[int]


@dataclass
class _Build:
    engine: Engine
    inputs: _Picker
    weights: _Picker
    gives_tuple: bool
    snapshot: Snapshot

    def run(self, arguments: Sequence[Any]) -> Any:
        results = self.engine(*self.inputs(arguments))
        return (results,) if self.gives_tuple and not isinstance(results, tuple) else results

    def run_if_current(self, arguments: Sequence[Any]) -> Any:
        """None if it has other weights. That is looked up last, while the GPU already works."""
        snapshot = self.snapshot  # Another thread may refit the engine during the run.
        try:
            results = self.run(arguments)
        except Error:
            if snapshot.matches(self.weights(arguments)):
                raise
            return None
        if snapshot.matches(self.weights(arguments)):
            return results
        # With those weights, the run may have overflowed.
        with contextlib.suppress(Error):
            self.engine.synchronize()
        return None


class CompiledGraph:
    """Not a module: torch.compile would wrap one in several calls, each of which copies hundreds of
    arguments."""

    def __init__(self, graph: GraphModule, options: BuildOptions, *, is_part: bool = False) -> None:
        self._graph, self._attributes = _lift_tensors(graph)
        self._is_frozen = torch._inductor.config.freezing and not torch.is_grad_enabled()
        self._options = options
        self._is_part = is_part
        self._traced = GraphModule(graph, torch.fx.Graph())
        self._traced.graph.output(self._traced.graph.graph_copy(self._graph.graph, {}))
        self._sizes = _take_sizes_from_tensors(self._traced)
        self._wrapped = _wrapped_numbers(self._traced)
        self._roles: _Roles | None = None
        self._builds: dict[Any, _Build] = {}
        # The build that served such a call last. The keys are quicker to make than those above.
        self._likely: weakref.WeakValueDictionary[Any, _Build] = weakref.WeakValueDictionary()
        # For each set of weights, as modules of one class share a graph.
        self._variants: Counter[tuple[int, ...]] = Counter()
        self._limit_is_reported = False
        self._fallback: Callable[..., Any] | None = None

    @property
    def engines(self) -> list[Engine]:
        """Those that run the whole graph."""
        return [found.engine for found in self._builds.values()]

    def __call__(self, *arguments: Any) -> Any:
        return self._run(arguments + self._attributes)

    def _run(self, arguments: tuple[Any, ...]) -> Any:
        if self._fallback is not None:
            return self._fallback(*arguments)
        roles = self._roles or self._assign_roles(arguments)
        numbers = [
            arguments[place].item() if place in self._wrapped else arguments[place]
            for place in roles.numbers
        ]
        signature = (
            *[id(arguments[place]) for place in roles.weights[:1] + roles.weights[-1:]],
            *[arguments[place].shape for place in roles.inputs],
            *numbers,
        )
        found = self._likely.get(signature)
        if found is not None and (results := found.run_if_current(arguments)) is not None:
            return results

        try:
            found = self._find_or_build(roles, tuple(numbers), arguments)
        except RefusalError as refusal:
            self._split_or_leave(str(refusal))
            return self._run(arguments)
        if found is None:
            return self._graph(*arguments)
        self._likely[signature] = found
        return found.run(arguments)

    def _assign_roles(self, arguments: Sequence[Any]) -> _Roles:
        roles = _Roles([], [], [])
        given = len(arguments) - len(self._attributes)
        for place, value in enumerate(arguments[:given]):
            if isinstance(value, torch.Tensor) and place not in self._wrapped:
                (roles.weights if _is_weight(value) else roles.inputs).append(place)
            elif place not in self._sizes:
                roles.numbers.append(place)
        if not self._is_frozen:
            roles.weights.extend(range(given, len(arguments)))
        self._roles = roles
        return roles

    def _find_or_build(
        self, roles: _Roles, numbers: tuple[Any, ...], arguments: Sequence[Any]
    ) -> _Build | None:
        """None if PyTorch must run this call."""
        weights = [arguments[place] for place in roles.weights]
        inputs = [arguments[place] for place in roles.inputs]
        # torch.compile makes another graph when this changes.
        if torch.is_grad_enabled() and any(x.requires_grad for x in (*weights, *inputs)):
            self._leave("gradients are recorded; call the model under torch.no_grad()")
            return None

        shares_batch = len({x.shape[:1] for x in inputs}) == 1 and bool(self._sizes)
        sizes = tuple(x.shape[shares_batch:] for x in inputs)
        key = tuple(map(id, weights)), numbers, shares_batch, sizes
        found = self._builds.get(key) or self._builds.get(
            (key, inputs[0].shape[:1] if inputs else ())
        )
        if found is None and self._variants[key[0]] >= torch._dynamo.config.recompile_limit:
            self._report_limit()
            return None
        if found is not None and found.snapshot.matches(weights):
            return found
        with _building:
            return self._build(key, found, roles, arguments)

    def _build(
        self, key: Any, earlier: _Build | None, roles: _Roles, arguments: Sequence[Any]
    ) -> _Build:
        weights, places = [arguments[place] for place in roles.weights], roles.inputs
        inputs = tuple(copies_of([arguments[place] for place in places]))
        if not inputs or len({x.device for x in (*inputs, *weights)}) > 1:
            raise RefusalError("it has no inputs, or tensors on several devices")
        with as_refusal():
            results = pure_results(self._traced, arguments)
            # The exporter's reads count as writes, which would make all other engines refit.
            module = WithArguments(self._traced, copies_of(arguments), places)
            model = export(module, inputs, "batch" if key[2] else None)
            extents = dict(
                zip(
                    (source := read_model(model)).input_names(), source.input_extents(), strict=True
                )
            )
        snapshot = Snapshot(weights)
        if earlier is not None:
            # Weights that have become equal, or have stopped being so, can change the graph.
            with contextlib.suppress(Error):
                earlier.engine.refit(model)
                earlier.snapshot = snapshot
                return earlier

        named = dict(zip(port_names("input", len(inputs)), places, strict=True))
        shapes = {name: arguments[named[name]].shape for name in extents}
        engine = build(model, **self._options | {"device": inputs[0].device, "shapes": shapes})
        gives_tuple = isinstance(results, tuple | list)
        wanted = [(x.shape, x.dtype) for x in (results if gives_tuple else [results])]
        given = engine.run({name: inputs[places.index(named[name])] for name in extents})
        if [(x.shape, x.dtype) for x in given.values()] != wanted:
            raise RefusalError("its export gives other shapes or types than PyTorch does")

        self._variants[key[0]] += earlier is None
        for weight in weights:
            weakref.finalize(weight, self._variants.pop, key[0], None)
        if key[2] and not all(shape[:1] == [-1] for shape in extents.values()):
            key = key, inputs[0].shape[:1]
        used = _picker([named[name] for name in extents])
        self._builds[key] = _Build(engine, used, _picker(roles.weights), gives_tuple, snapshot)
        for weight in weights:
            weakref.finalize(weight, self._builds.pop, key, None)
        return self._builds[key]

    def _report_limit(self) -> None:
        if not self._limit_is_reported:
            _logger.warning(
                "a graph of torch.compile has reached torch._dynamo.config.recompile_limit; "
                "further shapes and values of its numbers run in PyTorch"
            )
        self._limit_is_reported = True

    def _leave(self, reason: str) -> None:
        _logger.warning("a graph of torch.compile stays in PyTorch: %s", reason)
        self._fallback = self._graph

    def _split_or_leave(self, reason: str) -> None:
        with _building:
            refused = set() if self._is_part else refused_nodes(self._graph)
        if not refused:
            return self._leave(reason)
        names = sorted({getattr(node.target, "__name__", str(node.target)) for node in refused})
        _logger.warning(
            "qfuse cannot take these operators, which stay in PyTorch: %s", ", ".join(names)
        )

        # Odd parts are PyTorch's.
        parts: dict[Node, int] = {}
        part = 0
        for node in self._graph.graph.nodes:
            if node.op.startswith("call") and (node in refused) != (part % 2 == 1):
                part += 1
            parts[node] = part
        whole = split_module(self._graph, self._graph, parts.__getitem__, keep_original_order=True)
        for name, child in list(whole.named_children()):
            if isinstance(child, GraphModule) and int(name.removeprefix("submod_")) % 2 == 0:
                delattr(whole, name)  # Only a module may replace a module.
                setattr(whole, name, CompiledGraph(child, self._options, is_part=True))
        self._fallback = whole
