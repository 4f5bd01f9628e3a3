import numpy as np
import onnx
import pytest

import qfuse
from tests.values.text import model_of


def test_each_opset_of_the_installed_onnx_is_taken_and_no_later_one():
    x, newest = np.float32([-1, 2]), onnx.defs.onnx_opset_version()
    for opset in range(11, newest + 1):
        engine = qfuse.build(model_of("y = Relu(x)", {"x": x}, opset=opset), device="cpu")
        assert engine(x).tolist() == [0, 2]
    with pytest.raises(qfuse.Error, match="has opset 40; expected at most 29"):
        qfuse.build(model_of("y = Relu(x)", {"x": x}, opset=40), device="cpu")
