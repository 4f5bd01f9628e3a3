"""Scatters with a reduction, whose repeated indices apply in order."""

import numpy as np
import pytest

from tests.graphs.judge import agrees, floats, on_each_device, parse

TYPES = {np.float32: "float", np.int8: "int8", np.int64: "int64"}
REDUCTIONS = {"add": np.add, "mul": np.multiply, "max": np.maximum}


@on_each_device
@pytest.mark.parametrize(
    ("shape", "updates", "dtype", "reduction"),
    [
        ((700, 24), 900, np.float32, "add"),
        ((3, 1100), 50, np.float32, "max"),
        ((40, 50, 7), 9000, np.float32, "add"),
        ((20000,), 700, np.float32, "mul"),
        ((9, 16), 300, np.int8, "add"),
        ((300, 5), 100, np.int64, "add"),
    ],
)
def test_rows_with_repeated_and_negative_indices(device, shape, updates, dtype, reduction):
    random = np.random.default_rng(0)
    axes = shape[: max(len(shape) - 1, 1)]
    x = (30 * floats(*shape)).astype(dtype)
    u = (30 * floats(updates, *shape[len(axes) :], seed=1)).astype(dtype)
    i = np.stack([random.integers(-n, n, updates) for n in axes], -1)
    kind = TYPES[dtype]
    model = parse(f"""
        g ({kind}{list(x.shape)} x, int64{list(i.shape)} i, {kind}{list(u.shape)} u)
            => ({kind}{list(x.shape)} y) {{ y = ScatterND<reduction = "{reduction}">(x, i, u) }}""")
    y = x.copy()
    REDUCTIONS[reduction].at(y, tuple(i.T), u)
    engine = agrees(model, device, {"x": x, "i": i, "u": u}, bound=0, expected=lambda _: [y])
    if device == "cuda":
        assert engine.explain_json()["layers"][-1]["kernel"].startswith("scatter_rows")


@on_each_device
@pytest.mark.parametrize(
    ("dtype", "options"),
    [(np.float32, {"fp16": True}), (np.float32, {"bf16": True}), (np.float16, {})],
)
def test_a_count_goes_on_where_half_precision_would_stop(device, dtype, options):
    kind = {np.float32: "float", np.float16: "float16"}[dtype]
    model = parse(f"""
        g ({kind}[1, 4] x, int64[4096, 1] i, {kind}[4096, 4] u) => ({kind}[1, 1] y)
        <float[4, 1] ones = {{1, 1, 1, 1}}> {{
            w = CastLike(ones, x)
            counts = ScatterND<reduction = "add">(x, i, u)
            y = MatMul(counts, w)
        }}""")
    feeds = {"x": np.zeros((1, 4), dtype), "i": np.zeros((4096, 1), int)}
    feeds["u"] = np.ones((4096, 4), dtype)
    agrees(model, device, feeds, bound=0, expected=lambda _: [dtype([[16384]])], **options)
