"""Times attention alone in FP16, beside the fastest of PyTorch's back ends.

It needs a GPU and the Python package, as in PYTHONPATH=build/python. Each result is first compared
with PyTorch's. Both sides run as a CUDA graph of one call, on tensors that may stay in L2.
"""

import argparse
import re
import statistics
import warnings
from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

import onnx
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

import qfuse
from bench.machine import KERNEL_CACHE

BACK_ENDS = SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION


class Case(NamedTuple):
    name: str
    batch: int
    heads: int
    queries: int
    keys: int
    size: int
    value_size: int
    has_bias: bool = False

    def shapes(self) -> dict[str, list[int]]:
        stack = [self.batch, self.heads]
        bias = {"b": [1, self.heads, self.queries, self.keys]} if self.has_bias else {}
        return {
            "q": [*stack, self.queries, self.size],
            "k": [*stack, self.keys, self.size],
            "v": [*stack, self.keys, self.value_size],
            **bias,
        }

    def model(self) -> onnx.ModelProto:
        ports = ", ".join(f"float16{shape} {name}" for name, shape in self.shapes().items())
        return onnx.parser.parse_model(
            f'<ir_version: 11, opset_import: ["" : 23]> g ({ports}) => (float16[] y) '
            f"{{ y = Attention({', '.join(self.shapes())}) }}"
        )


CASES = [
    Case("ViT-S", 32, 6, 197, 197, 64, 64),
    Case("Depth Anything", 1, 6, 1370, 1370, 64, 64),
    Case("Swin-T, stage 1", 2048, 3, 49, 49, 32, 32, has_bias=True),
    Case("Swin-T, stage 3", 128, 12, 49, 49, 32, 32, has_bias=True),
    Case("SegFormer, stage 1", 4, 1, 16384, 256, 32, 32),
    Case("SegFormer, stage 3", 4, 5, 1024, 256, 32, 32),
    Case("MobileViT, stage 3", 128, 4, 256, 256, 36, 36),
    Case("YOLO11n", 8, 2, 400, 400, 32, 64),
    Case("RT-DETR", 1, 8, 400, 400, 32, 32),
]


def _attention(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, bias: torch.Tensor | None = None
) -> torch.Tensor:
    return scaled_dot_product_attention(q, k, v, attn_mask=bias)


def _replayed_microseconds(call: Callable[[], object]) -> float:
    call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        call()
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(200)]
    # The replays queue up behind this, so that none waits for Python.
    torch.cuda._sleep(20_000_000)
    for mark in marks:
        graph.replay()
        mark.record()
    torch.cuda.synchronize()
    return statistics.median(1000 * start.elapsed_time(end) for start, end in pairwise(marks))


def measure(case: Case, engine: qfuse.Engine) -> tuple[float, float, str]:
    """qfuse's time, PyTorch's best, and the back end that gave it."""
    inputs = [torch.randn(shape, device="cuda").half() for shape in case.shapes().values()]
    expected = _attention(*(x.float() for x in inputs))
    torch.testing.assert_close(engine(*inputs).float(), expected, atol=5e-3, rtol=0)
    peers = {}
    for back_end in BACK_ENDS:
        # Each refuses some shapes.
        with (
            sdpa_kernel(back_end),
            suppress(RuntimeError),
            warnings.catch_warnings(action="ignore"),
        ):
            time = _replayed_microseconds(lambda: _attention(*inputs))
            peers[time] = back_end.name
    own = engine.benchmark(*inputs, warm_up=0.02, duration=0.05).median_us
    return own, min(peers), peers[min(peers)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.attention", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only the rows that hold this")
    pattern = parser.parse_args().pattern
    ratios = []
    for case in filter(lambda case: re.search(pattern, case.name), CASES):
        engine = qfuse.build(
            case.model(), device="cuda", effort="exhaustive", cache_dir=KERNEL_CACHE
        )
        own, peer, back_end = measure(case, engine)
        ratios.append(peer / own)
        print(
            f"{case.name:20}{own:8.1f} us {peer:8.1f} us {ratios[-1]:6.2f}x  {back_end}", flush=True
        )
    print(f"{'Geometric mean':44}{statistics.geometric_mean(ratios):6.2f}x")


if __name__ == "__main__":
    main()
