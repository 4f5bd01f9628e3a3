"""What the cases share: their settings, the check of a result, and the timing of calls."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch

from bench.agreement import TF32_OR_FP16_BOUND, Distance, relative_l2
from bench.machine import KERNEL_CACHE
from bench.processes import StepError
from bench.python_call import CALLS, time_calls
from bench.report import Row

_ADDED_TARGET_US = 30
_ROUNDS = 7
_SECONDS_PER_LOOP = 0.05

Measure = Callable[[], list[Row]]
"""What is left to do once a case has prepared and has the GPU alone."""


@dataclass(frozen=True)
class Settings:
    device: str
    batch: int
    effort: str
    detector: Path | None

    def tuned(self) -> dict[str, Any]:
        """Options of a build."""
        return {"device": self.device, "cache_dir": KERNEL_CACHE, "effort": self.effort}

    def untuned(self) -> dict[str, Any]:
        """With these, two builds of one model get the same kernels."""
        return self.tuned() | {"effort": "none"}


def checked_distance(actual: Any, expected: Any, to: str) -> float:
    """Of two arrays or tensors. Raises StepError if FP16 does not explain it."""
    actual, expected = (torch.as_tensor(x).float().numpy(force=True) for x in (actual, expected))
    if actual.shape != expected.shape:
        raise StepError(f"the result has shape {actual.shape}; {to} gives {expected.shape}")
    distance = Distance(to, relative_l2(actual, expected), TF32_OR_FP16_BOUND)
    if not distance.is_within_bound:
        raise StepError(str(distance))
    return distance.value


class CallTimes(NamedTuple):
    """In microseconds, as bench/python_call.py defines them."""

    host: float
    loop: float
    waited: float


def time_in_turn(calls: Sequence[Callable[[], object]], device: str) -> list[CallTimes]:
    """They alternate, so that a drift of the GPU's clock meets all alike."""
    wait = torch.cuda.current_stream().synchronize if device == "cuda" else lambda: None
    for call in calls:
        call()
    wait()
    start = time.perf_counter()
    calls[0]()
    wait()
    count = min(max(round(_SECONDS_PER_LOOP / (time.perf_counter() - start)), 2), CALLS)
    rounds = [[time_calls(call, wait, 1, count) for call in calls] for _ in range(_ROUNDS)]
    return [
        CallTimes(*map(statistics.median, zip(*times, strict=True)))
        for times in zip(*rounds, strict=True)
    ]


def added_row(name: str, us: float, baseline_us: float, limit_us: float, note: str) -> Row:
    note = f"adds {us - baseline_us:.1f}, {note}"
    return Row(name, us, baseline_us, target_us=baseline_us + limit_us, note=note)


def overhead_rows(name: str, through: CallTimes, direct: CallTimes, note: str) -> list[Row]:
    host = f"busy for {through.host:.1f} against {direct.host:.1f}"
    return [
        added_row(f"{name}:loop", through.loop, direct.loop, _ADDED_TARGET_US, host),
        added_row(f"{name}:waited", through.waited, direct.waited, _ADDED_TARGET_US, note),
    ]
