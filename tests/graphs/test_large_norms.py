"""Norms whose rows take several layers, the first of which finds the moments of their parts."""

import numpy as np
import pytest

from tests.graphs.graph import Graph
from tests.graphs.judge import engine_of, on_each_device


@on_each_device
@pytest.mark.parametrize(("mean", "corner"), [(0, 0), (300, 0), (0, 500)])
def test_neither_a_large_mean_nor_an_outlier_spoils_the_variance(device, mean, corner):
    g = Graph()
    x = g.random(1, 12, 96, 90) + np.float32(mean)
    x[:, :, 0, 0] += corner
    ones = np.ones(12, np.float32)
    model = g.model(g.op("InstanceNormalization", g.input(value=x), ones, 0 * ones))

    centred = x - x.mean((2, 3), np.float64, keepdims=True)
    expected = centred / np.sqrt(centred.var((2, 3), keepdims=True) + 1e-5)
    # FP32 holds the mean itself only to a few parts in 10^7.
    np.testing.assert_allclose(engine_of(model, device)(x), expected, 2e-5, 1e-6 + 4e-7 * mean)
