"""Times one network in PyTorch. It takes turns as turns.py describes."""

import argparse
import json
import statistics
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
import torch._inductor.config
from torch.fx.experimental.optimization import fuse as fold_batch_norms

from bench.peers.turns import await_turn, tuning_alone
from bench.workloads import makers
from bench.workloads.networks import NETWORKS
from bench.workloads.zoo import ZOO

_WARM_UPS = 3
_REPLAYS = 7
_AUTOCAST = {"raft_small"}  # it samples its FP16 correlations with FP32 grids
_FACTORIES = {torch.arange, torch.linspace}


def best_layout(model: torch.nn.Module) -> torch.memory_format:
    """PyTorch's own 3D depthwise kernel, which beats cuDNN's, needs channels first."""
    groups = [layer.groups for layer in model.modules() if isinstance(layer, torch.nn.Conv3d)]
    if not groups:
        return torch.channels_last
    return torch.contiguous_format if max(groups) > 1 else torch.channels_last_3d


def _network_and_input(name: str, batch: int) -> tuple[torch.nn.Module, torch.Tensor]:
    if name in ZOO:  # torch.fx cannot trace them all, so torch.compile folds their BatchNorms
        return makers.create(name), torch.randn(batch, *ZOO[name].sample_shape)
    network = NETWORKS[name]
    return fold_batch_norms(network.create().eval()), torch.randn(batch, *network.sample_shape)


def in_half_precision(name: str, batch: int, device: str) -> tuple[torch.nn.Module, torch.Tensor]:
    """The network and an input, both in the network's best layout."""
    model, images = _network_and_input(name, batch)
    layout = best_layout(model)
    model.to(device, torch.half)
    for layer in model.modules():
        if isinstance(layer, torch.nn.modules.conv._ConvNd):  # other tensors have other ranks
            layer.to(memory_format=layout)
    return model, images.to(device, torch.half).contiguous(memory_format=layout)


def _inference_on_cuda_cores(name: str, batch: int) -> Callable[[], object]:
    """Only in FP32 can cuDNN be kept off the tensor cores."""
    torch.backends.cudnn.allow_tf32 = False
    model, images = _network_and_input(name, batch)
    model, images = model.cuda(), images.cuda()
    return lambda: model(images)


def _with_first_call_alone(function: Callable[..., object]) -> Callable[..., object]:
    """cuDNN and Triton time their kernels in a first call, and other peers would disturb that."""
    is_first = True

    def call(*arguments: object) -> object:
        nonlocal is_first
        if not is_first:
            return function(*arguments)
        is_first = False
        with tuning_alone():
            return function(*arguments)

    return call


def make_tensors_on(device: torch.device, graph: torch.fx.GraphModule) -> None:
    """RAFT makes its grids on the host in each call, and a CUDA graph cannot copy from there. A
    default device does not help, as it names the host. Scalars are passed by value, and stay."""
    for node in graph.graph.nodes:
        if node.target in _FACTORIES and (made := node.meta["example_value"]).is_cpu and made.ndim:
            node.update_kwarg("device", device)
    graph.recompile()


def inductor(graph: torch.fx.GraphModule, inputs: list[Any]) -> Callable[..., object]:
    """PyTorch's default back end."""
    return _with_first_call_alone(torch._dynamo.lookup_backend("inductor")(graph, inputs))


def _compiled_inference(name: str, batch: int) -> Callable[[], object]:
    model, images = in_half_precision(name, batch, "cuda")

    def infer(network: Callable[[torch.Tensor], object]) -> object:
        with torch.autocast("cuda", enabled=name in _AUTOCAST):
            return network(images)

    if name in ZOO:
        infer(_with_first_call_alone(model))  # a detector caches its anchors in its first run

    def backend(graph: torch.fx.GraphModule, inputs: list[Any]) -> Callable[..., object]:
        make_tensors_on(images.device, graph)
        return inductor(graph, inputs)

    torch._inductor.config.freezing = True
    compiled = torch.compile(model, dynamic=False, backend=backend)
    infer(compiled)
    torch.cuda.synchronize()
    return lambda: infer(compiled)


def _median_us(inference: Callable[[], object]) -> float:
    for _ in range(_WARM_UPS):
        inference()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        inference()

    def replay_us() -> float:
        start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        graph.replay()  # the timed replay is launched while this one runs
        start.record()
        graph.replay()
        stop.record()
        stop.synchronize()
        return 1000 * start.elapsed_time(stop)

    return statistics.median(replay_us() for _ in range(_REPLAYS))


def _median_us_by_heuristics(inference: Callable[[], object]) -> float:
    """PyTorch keeps cuDNN's choices for each thread, so a new thread chooses anew."""
    torch.backends.cudnn.benchmark = False
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(torch.no_grad()(_median_us), inference).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("network", choices=[*NETWORKS, *ZOO])
    parser.add_argument("batch", type=int)
    parser.add_argument("--no-tensor-cores", action="store_true", help="FP32, not compiled FP16")
    arguments = parser.parse_args()
    torch.set_grad_enabled(False)
    # Before the first run, because PyTorch keeps the algorithm that it chose then.
    torch.backends.cudnn.benchmark = True
    prepare = _inference_on_cuda_cores if arguments.no_tensor_cores else _compiled_inference
    inference = prepare(arguments.network, arguments.batch)
    await_turn()
    # cuDNN's search times each layer alone, and its choice can be the slower one in a network.
    searched, by_heuristics = _median_us(inference), _median_us_by_heuristics(inference)
    us, choice = min((searched, "search"), (by_heuristics, "heuristics"))
    result = {"us": us, "version": f"PyTorch {torch.__version__}, with cuDNN's {choice}"}
    print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
