"""Random cases, built for one size and run at others on flexible kernels."""

import os

import numpy as np
import onnx
import pytest

import qfuse
from bench.machine import KERNEL_CACHE
from tests.differential import frames
from tests.differential.cases import KINDS, Case

# A larger number makes a longer search.
SEEDS = range(int(os.environ.get("QFUSE_SIZE_SEEDS", "3")))
CHANGING_KINDS = ["layers", "graphs", "chains", "gates", "blocks"]


def resized_feeds(case: Case, growth: dict[int, int]) -> dict[str, np.ndarray]:
    """Longer or shorter along some axes, wherever an input is as long as the first."""
    first = next(iter(case.feeds.values())).shape
    feeds = {}
    for name, array in case.feeds.items():
        shape = list(array.shape)
        for axis, added in growth.items():
            if array.ndim == len(first) and shape[axis] == first[axis]:
                shape[axis] = max(shape[axis] + added, 1)
        feeds[name] = np.resize(array, shape)
    return feeds


def with_symbols(case: Case, axes: list[int]) -> onnx.ModelProto:
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    larger = resized_feeds(case, dict.fromkeys(axes, 1))
    for port in model.graph.input:
        for axis, dimension in enumerate(port.type.tensor_type.shape.dim):
            if larger[port.name].shape[axis] != case.feeds[port.name].shape[axis]:
                dimension.dim_param = f"axis{axis}"
    for port in model.graph.output:
        port.type.tensor_type.ClearField("shape")
    del model.graph.value_info[:]
    return model


def build(case: Case, model: onnx.ModelProto, feeds, **options) -> qfuse.Engine:
    precision = case.settings["precision"]
    return qfuse.build(
        model,
        shapes={name: array.shape for name, array in feeds.items()},
        fp16=precision == "fp16",
        bf16=precision == "bf16",
        tf32=precision == "tf32",
        tensor_cores=case.settings.get("tensor_cores"),
        tune=False,
        cache_dir=KERNEL_CACHE,
        **options,
    )


def takes(case: Case, growth: dict[int, int]) -> bool:
    try:
        build(case, with_symbols(case, list(growth)), resized_feeds(case, growth), device="cpu")
    except qfuse.Error:
        return False
    return True


def passes_check(engine: qfuse.Engine, feeds) -> qfuse.Check:
    return engine.check(*(feeds[port.name] for port in engine.inputs))


@pytest.mark.gpu
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", CHANGING_KINDS)
def test_flexible_kernels_pass_the_check_at_other_sizes(kind, seed):
    case = KINDS[kind](seed)
    rank = next(iter(case.feeds.values())).ndim
    axes = [axis for axis in range(1, rank) if takes(case, {axis: 2})]
    if not axes or frames.takes_frames(case):
        pytest.skip("the model has one size")
    model = with_symbols(case, axes)
    engine = build(case, model, case.feeds, device="cuda")
    random = np.random.default_rng(seed)
    for _ in range(3):
        growth = {axis: int(random.integers(-2, 9)) for axis in axes}
        if takes(case, growth):
            feeds = resized_feeds(case, growth)
            check = passes_check(engine, feeds)
            # Some inputs fail on rounding noise alone, with any kernels.
            assert check or not passes_check(
                build(case, model, feeds, device="cuda", flexible=False), feeds
            ), f"{growth}\n{check}"
