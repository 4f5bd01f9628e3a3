"""Patch embeddings that are too large for the fast convolutions, as a move and a 1x1 one."""

import numpy as np
import pytest

from tests.graphs.graph import Graph
from tests.graphs.judge import agrees, on_each_device
from tests.graphs.transformers import HALVES, layers_of


def embedding(patch, size, quantized):
    g = Graph()
    x = g.input(2, 3, *size)
    shape = 24, 3, patch, patch
    if quantized:
        x, weights = g.q(x, 0.031, 121, np.uint8), g.weight_codes(*shape)
    else:
        weights = g.weights(*shape)
    return g.model(g.op("Conv", x, weights, strides=[patch, patch])), g.feeds


@on_each_device
@pytest.mark.parametrize("quantized", [False, True])
@pytest.mark.parametrize(
    ("patch", "size"), [(16, (32, 48)), (14, (28, 42)), (12, (25, 37)), (12, (24, 38))]
)
def test_patches_of_any_size_give_the_graphs_results(device, patch, size, quantized):
    model, feeds = embedding(patch, size, quantized)
    agrees(model, device, feeds, fp16=not quantized, bound=1e-5 if quantized else HALVES)


@pytest.mark.parametrize("quantized", [False, True])
def test_one_layer_converts_the_image_and_cuts_it_into_patches(quantized):
    model, _ = embedding(16, (32, 48), quantized)
    kernels = [layer["kernel"].split()[0] for layer in layers_of(model)]
    assert kernels == ["resampling", "few_pixels"]
