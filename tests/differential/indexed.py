"""Steps that read or write at places which a second tensor gives, or that search their input."""

import numpy as np


def places_along(s, x, axis):
    shape = s.shape(x)
    extent, shape[axis] = shape[axis], s.between(1, shape[axis])
    return s.feed(s.random.integers(-extent, extent, shape))


def gather_elements(s, x):
    axis = s.between(1, len(s.shape(x)) - 1)
    return s.node("GatherElements", x, places_along(s, x, axis), axis=axis)


def scatter_elements(s, x):
    axis = s.between(1, len(s.shape(x)) - 1)
    places = places_along(s, x, axis)
    updates = s.maybe_quantized(s.floats(s.shape(places)))
    reduction = s.pick("none", "add", "max", "min")
    return s.node("ScatterElements", x, places, updates, axis=axis, reduction=reduction)


def scatter_rows(s, x):
    samples, channels, *row = s.shape(x)
    count = s.between(1, 2 * channels)
    places = np.stack([s.random.integers(0, n, (samples, count)) for n in (samples, channels)], -1)
    updates, reduction = s.floats([samples, count, *row]), s.pick("none", "add", "max")
    return s.node("ScatterND", x, s.feed(places), updates, reduction=reduction)


def rolled_windows(s, x):
    """The roll and the window partition of a Swin transformer."""
    side, width = s.between(2, 4), s.pick(16, 20, 40)
    x = s.node("Relu", s.floats([s.shape(x)[0], 2 * side, 3 * side, width]))
    for axis in range(1, s.between(1, 3)):
        parts = (s.node("Slice", x, [start], [end], [axis]) for start, end in [(1, 99), (0, 1)])
        x = s.node("Concat", *parts, axis=axis)
    x = s.node("Reshape", x, [0, 2, side, 3, side, width])
    x = s.node("Transpose", x, perm=[0, 1, 3, 2, 4, 5])
    return s.node("Reshape", x, [0, 6, side * side, width])


def cumulative_sum(s, x):
    flags = {"exclusive": s.between(0, 1), "reverse": s.between(0, 1)}
    return s.node("Mul", s.node("CumSum", x, s.any_axis(x), **flags), 0.2)


def grid_sample(s, x):
    grid = s.floats([s.shape(x)[0], s.between(1, 12), s.between(1, 12), 2])
    mode, padding = s.pick("bilinear", "nearest"), s.pick("zeros", "border", "reflection")
    return s.node("GridSample", x, grid, mode=mode, padding_mode=padding)


def deformable_attention(s, x):
    samples, channels, *_ = s.shape(x)
    heads, queries = s.pick(1, 2) if channels % 2 == 0 else 1, s.between(1, 70)
    padding, levels = s.pick("zeros", "border"), []
    for _ in range(s.between(1, 3)):
        images = s.node("Reshape", x, [-1, channels // heads, *s.shape(x)[2:]])
        grid = s.floats([samples, queries, heads, s.between(1, 4), 2])
        grid = s.node("Transpose", grid, perm=[0, 2, 1, 3, 4])
        grid = s.node("Reshape", grid, [-1, *s.shape(grid)[2:]])
        levels.append(s.node("GridSample", images, grid, padding_mode=padding))
        x = s.node("Relu", x)
    points = s.node("Concat", *levels, axis=3) if len(levels) > 1 else levels[0]
    count = s.shape(points)[3]
    weights = s.node("Softmax", s.floats([samples, heads, queries, count]))
    terms = s.node("Mul", points, s.node("Reshape", weights, [-1, 1, queries, count]))
    return s.node("Reshape", s.node("ReduceSum", terms, [3]), [-1, channels, queries, 1])


def roi_align(s, x):
    """One region for each sample, so that the inputs have one batch size."""
    count = s.shape(x)[0]
    start = s.random.uniform(-2, 12, (count, 2))
    boxes = s.feed(
        np.hstack([start, start + s.random.uniform(1, 9, start.shape)], dtype=np.float32)
    )
    images = s.feed(s.random.integers(0, count, count))
    size = {"output_height": s.between(1, 7), "output_width": s.between(1, 7)}
    return s.node("RoiAlign", x, boxes, images, sampling_ratio=s.between(0, 2), **size)


# These two add up what they find, which gives the result a fixed shape.


def non_zero(s):
    x = s.floats([s.between(1, 3), s.between(1, 40), s.between(1, 900)])
    found = s.node("NonZero", s.node("Greater", x, s.pick(-1.0, 0.0, 2.0)))
    return s.node("ReduceSum", found, [1])


def suppression(s):
    samples, count = s.between(1, 3), s.pick(s.between(1, 60), s.between(200, 2500))
    boxes = s.feed(s.random.uniform(0, 90, (samples, count, 4)).astype(np.float32))
    scores = s.floats([samples, s.between(1, 3), count])
    most, overlap, least = s.pick(3, 100, 5000), s.pick(0.2, 0.7), s.pick(-9.0, 1.0)
    kept = s.node("NonMaxSuppression", boxes, scores, [most], [overlap], [least])
    return s.node("ReduceSum", kept, [0])


STEPS = [gather_elements, scatter_elements, scatter_rows, rolled_windows]
STEPS += [cumulative_sum, grid_sample, roi_align, deformable_attention]
SEARCHES = [non_zero, suppression]
