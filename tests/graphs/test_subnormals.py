"""What `check` makes of numbers that FP16 holds only as subnormals, such as a new class token."""

import numpy as np
import pytest

from tests.graphs.graph import Graph
from tests.graphs.judge import engine_of


@pytest.mark.parametrize(("gain", "passes"), [(1, True), (1e4, False)])
def test_their_rounding_is_a_fault_only_once_a_reader_depends_on_it(gain, passes):
    g = Graph()
    x = g.input(1, 8, 6, 6)
    tiny = g.op("Mul", g.op("Conv", x, g.weights(8, 8, 1, 1)), 1e-6)
    y = g.op("Conv", tiny, g.weights(8, 8, 3, 3) * np.float32(gain), np.full(8, 1e-3, np.float32))
    assert bool(engine_of(g.model(y), fp16=True).check(*g.feeds.values())) == passes
