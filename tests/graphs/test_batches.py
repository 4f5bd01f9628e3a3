"""Which graphs keep the batch size a run-time argument."""

import pytest

from tests.graphs.graph import Graph
from tests.graphs.judge import agrees, floats, on_each_device

pytestmark = [on_each_device, pytest.mark.parametrize("built_for", [1, 3])]


def extent(g, x, axis):
    return g.op("Gather", g.op("Shape", x), [axis])


def batch_and(g, x, *extents):
    return g.op("Concat", extent(g, x, 0), extents, axis=0)


def class_token(g, x):
    return g.op("Concat", g.op("Expand", g.random(1, 1, 8), batch_and(g, x, 1, 8)), x, axis=1)


def attention(g, x):
    joined = g.op("Reshape", g.op("MatMul", x, g.random(8, 24, scale=0.3)), [-1, 6, 3, 2, 4])
    parts = g.op("Transpose", joined, perm=[2, 0, 3, 1, 4])
    q, k, v = (g.op("Gather", parts, i) for i in range(3))
    weights = g.op("Softmax", g.op("MatMul", q, g.op("Transpose", k, perm=[0, 1, 3, 2])))
    return g.op("Transpose", g.op("MatMul", weights, v), perm=[0, 2, 1, 3])


def half_of_the_tokens(g, x):
    return g.op("Slice", x, [0], g.op("Div", extent(g, x, 1), [2]), [1])


def transposed_product(g, x):
    return g.op("Transpose", g.op("MatMul", x, g.random(8, 5)), perm=[0, 2, 1])


def tiled_grid(g, x):
    grid = g.op("Tile", g.random(1, 4, 3, 2, scale=0.5), batch_and(g, x, 1, 1, 1))
    return g.op("GridSample", g.op("Unsqueeze", x, [1]), grid)


def two_images(g, x, between=None, first=0):
    """As RAFT encodes its two frames."""
    both = g.op("MatMul", g.op("Concat", x, g.op("Exp", x), axis=0), g.random(8, 8))
    both = between(g, both) if between else g.op("Softmax", both)
    half = g.op("Div", extent(g, both, 0), [2])
    start = g.op("Mul", half, [0]) if first == 0 else [first]
    left = g.op("Slice", both, start, g.op("Add", half, start), [0])
    return g.op("Sub", left, g.op("Slice", both, half, extent(g, both, 0), [0]))


def two_images_summed_along_the_batch(g, x):
    return two_images(g, x, lambda g, both: g.op("CumSum", both, 0))


def two_images_numbered(g, x):
    return two_images(g, x, numbered_samples)


def two_images_cut_elsewhere(g, x):
    return two_images(g, x, first=1)


def divided_by_the_batch(g, x):
    return g.op("Div", x, g.op("Cast", extent(g, x, 0), to=1))


def changed_in_large_batches(g, x):
    return g.op("Where", g.op("Greater", extent(g, x, 0), [4]), g.op("Neg", x), x)


def numbered_samples(g, x):
    numbers = g.op("Range", 0, g.op("Squeeze", extent(g, x, 0)), 1)
    return g.op("Add", x, g.op("Unsqueeze", g.op("Cast", numbers, to=1), [1, 2]))


def softmax_over_moved_samples(g, x):
    moved = g.op("Softmax", g.op("Transpose", x, perm=[1, 0, 2]), axis=1)
    return g.op("Transpose", moved, perm=[1, 0, 2])


def reversed_moved_samples(g, x):
    moved = g.op("Slice", g.op("Transpose", x, perm=[1, 0, 2]), [-1], [-(2**62)], [1], [-1])
    return g.op("Transpose", moved, perm=[1, 0, 2])


def reshaped_across_moved_samples(g, x):
    return g.op("Reshape", g.op("Transpose", x, perm=[1, 0, 2]), [-1, 6, 8])


def engine_for(form, device, built_for):
    g = Graph()
    model = g.model(form(g, g.op("Tanh", g.input(1, 6, 8, declared=["N", 6, 8]))))
    return agrees(model, device, *({"x0": floats(n, 6, 8)} for n in (built_for, 1, 2, 7)))


@pytest.mark.parametrize(
    "form", [class_token, attention, half_of_the_tokens, transposed_product, tiled_grid, two_images]
)
def test_one_plan_runs_every_batch(form, device, built_for):
    assert engine_for(form, device, built_for).batch_is_dynamic


@pytest.mark.parametrize(
    "form",
    [
        divided_by_the_batch,
        changed_in_large_batches,
        numbered_samples,
        softmax_over_moved_samples,
        reversed_moved_samples,
        reshaped_across_moved_samples,
        two_images_summed_along_the_batch,
        two_images_numbered,
        two_images_cut_elsewhere,
    ],
)
def test_a_graph_that_tells_samples_apart_gets_a_plan_for_each_batch(form, device, built_for):
    assert not engine_for(form, device, built_for).batch_is_dynamic
