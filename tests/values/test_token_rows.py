"""Layers that see several rows for each sample, at other batch sizes than their own."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.values.text import by_onnx_runtime, checked, model_of

RANDOM = np.random.default_rng(0)
SAMPLE = (6, 8)
CONSTANTS = {
    "w": RANDOM.standard_normal((8, 8), "f"),
    "odd": RANDOM.standard_normal((8, 5), "f"),
    "bias": RANDOM.standard_normal(8, "f"),
    "positions": RANDOM.standard_normal((1, *SAMPLE), "f"),
    "flat": np.int64([-1, 8]),
    "windows": np.int64([-1, 3, 8]),
    "back": np.int64([-1, *SAMPLE]),
    "twice": np.int64([-1, 12, 8]),
    "tokens": np.int64([1]),
}
DYNAMIC = {
    "linear": "y = MatMul(x, odd)",
    "mlp": """n = LayerNormalization(x, bias, bias) a = MatMul(n, w) b = Add(a, bias) r = Relu(b)
        c = MatMul(r, w) y = Add(c, x)""",
    "flattened": "f = Reshape(x, flat) g = Gemm(f, w, bias) s = Softmax(g) y = Reshape(s, back)",
    "windows": """f = Reshape(x, windows) k = Transpose<perm=[0,2,1]>(f) s = MatMul(f, k)
        p = Softmax(s) v = MatMul(p, f) y = Reshape(v, back)""",
}
OTHERS = {
    "positions": "a = MatMul(x, w) y = Add(a, positions)",
    "a row for each sample": "m = ReduceMax(x, tokens) a = MatMul(x, w) y = Add(a, m)",
    "across rows": "f = Reshape(x, flat) s = Softmax<axis=0>(f) y = Reshape(s, back)",
    "stacked": "a = MatMul(x, w) c = Concat<axis=0>(x, a) y = Reshape(c, twice)",
}


@pytest.mark.parametrize("planned", [1, 3])
@pytest.mark.parametrize("case", DYNAMIC | OTHERS)
def test_every_batch_size_gives_what_onnx_runtime_gives(build, case, planned):
    model = model_of((DYNAMIC | OTHERS)[case], {"x": np.zeros((1, *SAMPLE), "f")}, **CONSTANTS)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "N"
    engine = build(model, shapes=(planned, *SAMPLE))
    assert engine.batch_is_dynamic or case in OTHERS
    for batch in (1, 2, 5):
        x = np.random.default_rng(batch).standard_normal((batch, *SAMPLE), "f")
        expected = by_onnx_runtime(model, {"x": x})[0]
        assert_allclose(checked(engine, x), expected, rtol=1e-4, atol=1e-5)
