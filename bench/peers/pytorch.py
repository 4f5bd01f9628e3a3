"""Times one network in compiled PyTorch FP16. It takes turns as turns.py describes."""

import argparse
import json
import statistics
import sys
from collections.abc import Callable

import torch
import torch._inductor.config
from torch.fx.experimental.optimization import fuse as fold_batch_norms

from bench.workloads.networks import NETWORKS

_WARM_UPS = 3
_REPLAYS = 7


def _compiled_inference(name: str, batch: int) -> Callable[[], object]:
    network = NETWORKS[name]
    model = fold_batch_norms(network.create().eval())
    # PyTorch's own 3D depthwise kernel, which beats cuDNN's, needs channels first.
    layout = torch.channels_last if len(network.sample_shape) == 3 else torch.contiguous_format
    model.to("cuda", torch.half, memory_format=layout)  # type: ignore[call-overload]
    images = torch.randn(batch, *network.sample_shape, device="cuda", dtype=torch.half)
    images = images.contiguous(memory_format=layout)
    torch._inductor.config.freezing = True
    compiled = torch.compile(model, dynamic=False)
    compiled(images)
    torch.cuda.synchronize()
    return lambda: compiled(images)


def _median_us(inference: Callable[[], object]) -> float:
    torch.backends.cudnn.benchmark = True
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("network", choices=NETWORKS)
    parser.add_argument("batch", type=int)
    arguments = parser.parse_args()
    torch.set_grad_enabled(False)
    inference = _compiled_inference(arguments.network, arguments.batch)
    print(json.dumps({"ready": True}), flush=True)
    sys.stdin.read()
    result = {"us": _median_us(inference), "version": f"PyTorch {torch.__version__}"}
    print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
