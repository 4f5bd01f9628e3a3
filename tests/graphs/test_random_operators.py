"""Random uses of the operators that index, sample and search, against ONNX Runtime.

$QFUSE_SEEDS sets how many of each there are.
"""

import os

import numpy as np
import onnx
import pytest

from tests.graphs.graph import Graph
from tests.graphs.judge import agrees, on_each_device

SEEDS = int(os.environ.get("QFUSE_SEEDS", "12"))


class Dice(Graph):
    def number(self, least, most):
        return int(self.rng.integers(least, most + 1))

    def pick(self, *choices):
        return choices[self.number(0, len(choices) - 1)]

    def shape(self, rank):
        """At most one axis is long."""
        shape = [self.number(1, 5) for _ in range(rank)]
        shape[self.number(0, rank - 1)] = self.pick(3, 37, 300)
        return shape

    def data(self, shape, dtype=np.float32):
        """Computed, so that it lies as the layer before has stored it."""
        if dtype != np.float32:
            return self.input(value=self.rng.integers(-9, 9, shape).astype(dtype))
        return self.op("Tanh", self.input(*shape))

    def indices(self, values):
        return self.input(value=values) if self.pick(True, True, False) else values


def gather_elements(g):
    shape = g.shape(g.number(1, 6))
    axis = g.number(-len(shape), len(shape) - 1)
    taken = [g.number(1, extent) for extent in shape]
    taken[axis] = g.number(1, 9)
    places = g.rng.integers(-shape[axis], shape[axis], taken).astype(g.pick(np.int32, np.int64))
    data = g.data(shape, g.pick(np.float32, np.int64, np.int8))
    return g.op("GatherElements", data, g.indices(places), axis=axis)


def gather_nd(g):
    shape = g.shape(g.number(2, 5))
    batch = g.number(0, 1)
    indexed = shape[batch : batch + g.number(1, len(shape) - batch)]
    places = g.rng.integers(0, indexed, (*shape[:batch], g.number(1, 40), len(indexed)))
    return g.op("GatherND", g.data(shape), g.indices(places), batch_dims=batch)


def scatter_elements(g):
    shape = g.shape(g.number(1, 4))
    axis = g.number(0, len(shape) - 1)
    changed = [g.number(1, extent) for extent in shape]
    places = g.indices(g.rng.integers(-shape[axis], shape[axis], changed))
    dtype, reduction = g.pick(np.float32, np.int64), g.pick("none", "add", "mul", "max", "min")
    data, updates = g.data(shape, dtype), g.data(changed, dtype)
    return g.op("ScatterElements", data, places, updates, axis=axis, reduction=reduction)


def scatter_nd(g):
    shape = g.shape(g.number(1, 4))
    depth = g.number(1, len(shape))
    every = np.stack(np.indices(shape[:depth]), -1).reshape(-1, depth)
    places = g.rng.permutation(every)[: g.number(1, len(every))]
    updates = g.data([len(places), *shape[depth:]])
    return g.op(
        "ScatterND", g.data(shape), g.indices(places), updates, reduction=g.pick("none", "add")
    )


def cumulative_sum(g):
    shape = g.pick(g.shape(g.number(1, 5)), [2, 5000])
    data = g.data(shape, g.pick(np.float32, np.int32, np.int64))
    axis = g.number(-len(shape), len(shape) - 1)
    return g.op("CumSum", data, axis, exclusive=g.number(0, 1), reverse=g.number(0, 1))


def grid_sample(g):
    rank, samples = g.pick(2, 2, 3), g.number(1, 3)
    x = g.data([samples, g.pick(1, 3, 18), *(g.number(2, 9) for _ in range(rank))])
    grid = g.input(samples, *(g.number(1, 7) for _ in range(rank)), rank)
    mode = g.pick("linear", "nearest", "cubic" if rank == 2 else "linear")
    # Beyond the border, ONNX Runtime's cubic differs from PyTorch's.
    padding = "zeros" if mode == "cubic" else g.pick("zeros", "border", "reflection")
    return g.op(
        "GridSample", x, grid, mode=mode, padding_mode=padding, align_corners=g.number(0, 1)
    )


def roi_align(g):
    samples, count = g.number(1, 3), g.number(1, 20)
    start = g.rng.uniform(-4, 20, (count, 2))
    boxes = np.concatenate([start, start + g.rng.uniform(1, 15, start.shape)], 1, dtype=np.float32)
    return g.op(
        "RoiAlign",
        g.data([samples, g.pick(1, 5, 16), g.number(4, 12), g.number(4, 12)]),
        g.input(value=boxes),
        g.indices(g.rng.integers(0, samples, count)),
        output_height=g.number(1, 4),
        output_width=g.number(1, 4),
        sampling_ratio=g.number(0, 2),
        spatial_scale=0.5,
        coordinate_transformation_mode=g.pick("half_pixel", "output_half_pixel"),
    )


def einsum(g):
    extents = {letter: g.number(1, 6) for letter in "abcde"}
    terms = [g.rng.permutation(list(extents))[: g.number(1, 4)] for _ in range(g.number(1, 3))]
    kept = g.rng.permutation(sorted(set(np.concatenate(terms))))[: g.number(0, 3)]
    inputs = [g.data([extents[letter] for letter in term]) for term in terms]
    return g.op("Einsum", *inputs, equation=",".join(map("".join, terms)) + "->" + "".join(kept))


def recurrent(g):
    kind, gates = g.pick(("RNN", 1), ("GRU", 3), ("LSTM", 4))
    direction, ways = g.pick(("forward", 1), ("reverse", 1), ("bidirectional", 2))
    steps, samples, features, hidden = (g.number(1, 6) for _ in range(4))
    shapes = [(gates * hidden, features), (gates * hidden, hidden), (2 * gates * hidden,)]
    weights = [g.random(ways, *shape, scale=0.4) for shape in shapes]
    lengths = g.pick("", g.indices(g.rng.integers(1, steps + 1, samples, np.int32)))
    x = g.data([steps, samples, features])
    results = g.op(kind, x, *weights, lengths, hidden_size=hidden, direction=direction, results=2)
    return g.pick(*results)


def rows_found(g, width):
    """Between one and all of some rows, as the data decides."""
    x = g.data([g.pick(1, 7, 50), width])
    peaks = g.op("ReduceMax", x, [1], keepdims=0)
    bar = g.op("Min", g.op("ReduceMax", peaks), g.pick(-1.0, 0.3, 0.8))
    return g.op("Compress", x, g.op("GreaterOrEqual", peaks, bar), axis=0)


def after_a_search(g):
    """Each step must keep the padding of a tensor with an open size out of its result."""

    def moved(x):
        return g.op("Transpose", x)

    steps = [
        lambda x: g.op("Exp", x),
        lambda x: g.op("Softmax", x, axis=0),
        lambda x: g.op("CumSum", x, 0, reverse=g.number(0, 1)),
        lambda x: g.op("Sub", x, g.op(g.pick("ReduceMean", "ReduceMin", "ReduceL2"), x, [0])),
        lambda x: g.op("Concat", x, rows_found(g, 4), axis=0),
        lambda x: g.op("Concat", x, g.random(2, 4), x, axis=0),
        lambda x: g.op("Slice", x, [-1], [-99], [0], [-g.number(1, 3)]),
        lambda x: g.op("Slice", x, [-g.number(1, 9)], [99], [0]),
        lambda x: g.op("Pad", x, [g.number(0, 2), 0, g.number(0, 2), 0], 0.5),
        lambda x: g.op("Tile", x, [2, 1]),
        lambda x: g.op("MatMul", x, g.random(4, 4)),
        lambda x: g.op("MatMul", x, g.op("MatMul", moved(x), g.op("Tanh", x))),
        lambda x: g.op("Reshape", moved(x), [-1, 4]),
        lambda x: moved(g.op("Reshape", x, [4, -1])),
        lambda x: g.op("TopK", x, g.op("Shape", x, end=1), axis=0, results=2)[0],
        lambda x: g.op("Add", x, g.op("Gather", x, [-1])),
        lambda x: g.op("Trilu", x, upper=0),
    ]
    x = rows_found(g, 4)
    for _ in range(g.number(1, 4)):
        x = g.pick(*steps)(x)
    return g.pick(x, moved(x))


@on_each_device
@pytest.mark.parametrize(
    "draw",
    [
        gather_elements,
        gather_nd,
        scatter_elements,
        scatter_nd,
        cumulative_sum,
        grid_sample,
        roi_align,
        einsum,
        recurrent,
        after_a_search,
    ],
)
def test_it_agrees_and_passes_check(draw, device):
    for seed in range(SEEDS):
        g = Dice(opset=20, seed=seed)
        model = g.model(draw(g), types=[onnx.TensorProto.UNDEFINED])
        model.graph.output[0].ClearField("type")
        try:
            agrees(model, device, g.feeds)
        except Exception as error:
            error.add_note(f"seed {seed}:\n{onnx.printer.to_text(model.graph)}")
            raise
