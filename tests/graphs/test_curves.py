"""Smooth activations between Q/DQ pairs whose scales put many elements on a tie."""

import numpy as np
import pytest
from onnx import TensorProto

from tests.graphs.graph import Graph
from tests.graphs.judge import engine_of, literal_session, on_each_device


def share_that_differs(g, y, scale, zero, device):
    codes = g.op("QuantizeLinear", y, np.float32(scale), np.uint8(zero))
    model = g.model(codes, types=[TensorProto.UINT8])
    (expected,) = literal_session(model.SerializeToString()).run(None, g.feeds)
    return np.mean(engine_of(model, device).run(g.feeds)[codes] != expected)


@on_each_device
@pytest.mark.parametrize("after_convolution", [False, True])
def test_ties_where_gelu_is_the_identity_keep_their_side(device, after_convolution):
    g = Graph(opset=20)
    x = g.input(value=g.random(1, 16, 16, 16, scale=4))
    if after_convolution:
        x = g.conv(g.q(x, 0.1), 16, 16, 1, 1)
    assert share_that_differs(g, g.op("Gelu", g.q(x, 1 / 4)), 1 / 2, 3, device) < 0.005


@on_each_device
def test_ties_of_a_residual_beside_a_vanishing_activation_keep_their_side(device):
    g = Graph(opset=20)
    x = g.q(g.input(value=g.random(1, 16, 16, 16, scale=4)), 0.1)
    y = g.op("Conv", x, g.weight_codes(16, 16, 1, 1), np.full(16, -60, np.float32))
    quick_gelu = g.op("Mul", y, g.op("Sigmoid", g.op("Mul", y, 1.702)))
    assert share_that_differs(g, g.op("Add", quick_gelu, x), 0.2, 101, device) < 0.005
