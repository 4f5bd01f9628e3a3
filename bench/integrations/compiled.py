"""torch.compile with qfuse, beside the engine's own call and beside the default back end."""

from collections.abc import Callable
from typing import Any

import torch
import torch._inductor.config

import qfuse
import qfuse.torch
from bench.integrations.common import (
    Measure,
    Settings,
    checked_distance,
    overhead_rows,
    time_in_turn,
)
from bench.peers.pytorch import inductor
from bench.processes import StepError
from bench.report import Row
from bench.workloads import makers, sample_input
from bench.workloads.conditioning import condition
from bench.workloads.networks import NETWORKS
from bench.workloads.zoo import ZOO


def _in_half_precision(
    name: str, batch: int, device: str
) -> tuple[torch.nn.Module, torch.Tensor, torch.Tensor]:
    """The network, an input, and the result that FP32 gives for it."""
    if name in ZOO:
        model, shape = makers.create(name), ZOO[name].sample_shape
    else:
        network = NETWORKS[name]
        model, shape = network.create().eval(), network.sample_shape
        condition(model, torch.from_numpy(sample_input(network.calibration_shape, 0)), seed=1)
    images = torch.from_numpy(sample_input((batch, *shape), seed=2)).to(device)
    expected = model.to(device)(images)
    return model.half(), images.half(), expected


def on_one_engine(
    model: Callable[..., Any], images: torch.Tensor, options: Any
) -> tuple[Callable[..., Any], qfuse.Engine]:
    """Raises StepError if a part stays in PyTorch, whose time would then pass for qfuse's."""
    graphs: list[Any] = []

    def backend(graph: torch.fx.GraphModule, examples: list[Any]) -> Callable[..., Any]:
        graphs.append(qfuse.torch.backend(graph, examples, options))
        return graphs[-1]

    fast = torch.compile(model, backend=backend)
    fast(images)
    if [len(graph.engines) for graph in graphs] != [1]:
        raise StepError("the network does not run on one engine")
    return fast, graphs[0].engines[0]


def prepare_overhead(network: str, settings: Settings, name: str = "compile") -> Measure:
    model, images, expected = _in_half_precision(network, 1, settings.device)
    fast, engine = on_one_engine(model, images, settings.untuned())
    note = f"L2 {checked_distance(fast(images), expected, 'FP32'):.2g}"
    if not torch.equal(fast(images), engine(images)):
        raise StepError("torch.compile and its engine give different results")

    # What any back end pays: PyTorch tests its guards, and fetches each weight from its module.
    def bare_backend(*_: object) -> Callable[..., Any]:
        return lambda *_: (engine(images),)

    # A function has a cache of its own, which the calls of `fast` do not search.
    bare = torch.compile(lambda x: model(x), backend=bare_backend)
    bare(images)

    def measure() -> list[Row]:
        calls = [lambda: fast(images), lambda: bare(images), lambda: engine(images)]
        through, least, direct = time_in_turn(calls, settings.device)
        share = f"of which PyTorch's own is {least.waited - direct.waited:.1f}, {note}"
        return overhead_rows(name, through, direct, share)

    return measure


def prepare_frozen_overhead(network: str, settings: Settings) -> Measure:
    torch._inductor.config.freezing = True
    return prepare_overhead(network, settings, "compile-frozen")


def _as_row(name: str, calls: list[Callable[[], object]], settings: Settings, note: str) -> Measure:
    """A second call is the engine's own."""

    def measure() -> list[Row]:
        times, *direct = time_in_turn(calls, settings.device)
        text = f"batch {settings.batch}, {note}"
        for own in direct:
            text += f", adds {times.loop - own.loop:.1f}, or {times.waited - own.waited:.1f} waited"
        return [Row(f"backend:{name}", times.loop, note=text, details=times._asdict())]

    return measure


def prepare_qfuse(network: str, settings: Settings) -> Measure:
    model, images, expected = _in_half_precision(network, settings.batch, settings.device)
    fast, engine = on_one_engine(model, images, settings.tuned())
    note = f"L2 {checked_distance(fast(images), expected, 'FP32'):.2g}"
    return _as_row(network, [lambda: fast(images), lambda: engine(images)], settings, note)


def prepare_default(network: str, settings: Settings) -> Measure:
    """It gets the layout that suits it, as qfuse does."""
    model, images, _ = _in_half_precision(network, settings.batch, settings.device)
    model.to(memory_format=torch.channels_last)
    images = images.contiguous(memory_format=torch.channels_last)
    model(images)  # Loads cuDNN's kernels, which would hold up the others in the first call.
    fast = torch.compile(model, backend=inductor)
    fast(images)
    return _as_row(network, [lambda: fast(images)], settings, f"PyTorch {torch.__version__}")
