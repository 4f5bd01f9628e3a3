"""Random inputs that a network responds to as it does to pictures."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray

_GRID_SIZES = (1, 2, 4, 8, 16)


def sample_shape(model: Path) -> tuple[int, ...]:
    """The shape of the model's input, without the batch."""
    dimensions = onnx.load(model).graph.input[0].type.tensor_type.shape.dim
    return tuple(dimension.dim_value for dimension in dimensions[1:])


def sample_input(shape: Sequence[int], seed: int) -> NDArray[np.float32]:
    """Channels-first noise with blocks of every size; each sample has mean 0 and variance 1.

    White noise alone would cancel in a global pool, and every input would give the same output.
    """
    random = np.random.default_rng(seed)
    image = random.standard_normal(tuple(shape), np.float32)
    extents = shape[2:]
    for cells in _GRID_SIZES:
        grid = random.standard_normal((*shape[:2], *[cells] * len(extents)), np.float32)
        for axis, extent in enumerate(extents, start=2):
            grid = grid.take(np.arange(extent) * cells // extent, axis)
        image += grid
    within_sample = tuple(range(1, len(shape)))
    image -= image.mean(within_sample, keepdims=True)
    image /= image.std(within_sample, keepdims=True)
    return image
