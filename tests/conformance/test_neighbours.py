"""The attributes, ranks and types next to ONNX's cases, which those leave untried."""

import ml_dtypes
import numpy as np
import onnx.parser
import onnxruntime
import pytest
import torch
from onnx import helper, numpy_helper

import qfuse
from bench import processes
from bench.machine import qfuse_program
from qfuse import backend

FLOAT8 = [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]


def model_of(operator, inputs, outputs=1, **attributes):
    ports = [
        helper.make_tensor_value_info(f"x{n}", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for n, x in enumerate(inputs)
    ]
    results = [onnx.ValueInfoProto(name=f"y{n}") for n in range(outputs)]
    node = helper.make_node(
        operator, [port.name for port in ports], [port.name for port in results], **attributes
    )
    graph = helper.make_graph([node], operator, ports, results)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def by_onnx_runtime(model, inputs):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return session.run(None, {f"x{n}": x for n, x in enumerate(inputs)})


def by_qfuse(model, inputs, where):
    """From an engine that has been through its file, and has passed `check`."""
    built = backend.prepare(model, **where).engine(inputs)
    engine = qfuse.load(built.to_bytes(), **{**where, "device": built.device})
    arrays = {port.name: inputs[int(port.name[1:])] for port in engine.inputs}
    check = engine.check(*arrays.values())
    assert check, str(check)
    return list(engine.run(arrays).values())


def assert_equal(actual, expected):
    for one, other in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(one, other, strict=True)


def draw(shape, dtype=np.float32, lowest=-4, highest=5):
    """Few different numbers, so that maxima tie."""
    return np.random.default_rng(1).integers(lowest, highest, shape).astype(dtype)


WINDOWS = [
    ((2, 3, 11), {"kernel_shape": [3], "strides": [2], "pads": [2, 1], "ceil_mode": 1}),
    ((2, 3, 7, 10), {"kernel_shape": [2, 3], "strides": [2, 2], "ceil_mode": 1}),
    ((1, 5, 7, 9), {"kernel_shape": [3, 2], "dilations": [2, 3], "pads": [1, 0, 2, 1]}),
    ((2, 2, 4, 5, 6), {"kernel_shape": [2, 3, 2], "strides": [1, 2, 3], "auto_pad": "SAME_LOWER"}),
]


@pytest.mark.parametrize(("dtype", "order"), [(np.float32, 0), (np.int8, 1)])
@pytest.mark.parametrize(("shape", "window"), WINDOWS)
def test_the_indices_of_a_max_pool(shape, window, dtype, order, where):
    inputs = [draw(shape, dtype)]
    model = model_of("MaxPool", inputs, 2, storage_order=order, **window)
    assert_equal(by_qfuse(model, inputs, where), by_onnx_runtime(model, inputs))


@pytest.mark.parametrize(
    ("operator", "attributes", "expected"),
    [
        ("ArgMax", {"axis": 1}, [3, 1, 0]),
        ("ArgMin", {"axis": 1, "select_last_index": 1}, [0, 3, 0]),
        ("ReduceMax", {}, [5]),
        ("ReduceMin", {}, [1]),
    ],
)
def test_extremes_skip_nans(operator, attributes, expected, where):
    x = np.float32([[1, np.nan, 2, 3], [np.nan, 5, 4, 4], [np.nan] * 4])
    inputs = [x if attributes else x[::-1].copy()]
    (result,) = by_qfuse(model_of(operator, inputs, **attributes), inputs, where)
    assert result.ravel().tolist() == expected


@pytest.mark.parametrize("dilation", [1, 2])
def test_an_average_counts_taps_beyond_the_padding_only_if_it_is_dilated(dilation, where):
    x = draw((2, 3, 8, 10))
    window = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4, "ceil_mode": 1}
    model = model_of("AveragePool", [x], count_include_pad=1, dilations=[dilation] * 2, **window)
    if dilation == 1:
        expected = torch.nn.AvgPool2d(3, 2, 1, ceil_mode=True)(torch.from_numpy(x)).numpy()
    else:
        padded = np.pad(x, [(0, 0), (0, 0), (1, 2), (1, 2)])
        windows = np.lib.stride_tricks.sliding_window_view(padded, (5, 5), (2, 3))
        expected = windows[:, :, ::2, ::2, ::2, ::2].mean((4, 5))
    np.testing.assert_allclose(by_qfuse(model, [x], where)[0], expected, rtol=1e-6, strict=True)


@pytest.mark.parametrize(("shape", "window"), WINDOWS)
def test_a_norm_pool(shape, window, where):
    inputs = [draw(shape)]
    model = model_of("LpPool", inputs, p=3, **window)
    np.testing.assert_allclose(by_qfuse(model, inputs, where), by_onnx_runtime(model, inputs), 1e-5)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("operator", ["Add", "Sub", "Mul", "Div"])
def test_arithmetic_on_each_pair_of_bytes_wraps_around(operator, dtype, where):
    b = np.arange(256).astype(dtype)
    a = b[:, None]
    if operator == "Div":
        b = b[b != 0]
    wide = a.astype(np.int64)
    quotients = np.trunc(wide / np.where(b == 0, np.inf, b)).astype(np.int64)
    exact = {"Add": wide + b, "Sub": wide - b, "Mul": wide * b, "Div": quotients}[operator]
    assert_equal(
        backend.run_model(model_of(operator, [a, b]), [a, b], **where), [exact.astype(dtype)]
    )


@pytest.mark.parametrize(("axis", "blocks"), [(0, (2, 8, 3)), (-2, (5, 3, 3))])
def test_the_last_block_of_a_scale_may_be_short(axis, blocks, where):
    parameters = [draw(blocks, lowest=1) / 8, draw(blocks, np.int8)]
    values = draw((5, 8, 3), lowest=-400, highest=400) / 16
    for operator in ("QuantizeLinear", "DequantizeLinear"):
        inputs = [values, *parameters]
        model = model_of(operator, inputs, axis=axis, block_size=3)
        (values,) = by_qfuse(model, inputs, where)
        assert_equal([values], by_onnx_runtime(model, inputs))


def test_a_scale_for_each_block_is_required():
    inputs = [draw((2, 6)), draw((2, 4), lowest=1)]
    with pytest.raises(qfuse.Error, match=r"'x1' \(2x4\) .* the shape \[2, 3\]"):
        backend.run_model(model_of("QuantizeLinear", inputs, block_size=2), inputs)


def test_an_empty_part_of_a_split_leaves_the_others(where):
    inputs = [draw((2, 6)), np.int64([2, 0, 4])]
    model = model_of("Split", inputs, 3, axis=1)
    assert_equal(by_qfuse(model, inputs, where), np.split(inputs[0], [2, 2], axis=1))


def test_an_empty_slice_of_any_batch_sums_to_zeros(where):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 21]>
        g (float[N, 3] x) => (float[N, 3] y) <int64[1] one = {1}> {
            nothing = Slice(x, one, one, one)
            sums = ReduceSum(nothing, one)
            ones = Exp(sums)
            y = Add(x, ones)
        }""")
    prepared = backend.prepare(model, **where)
    for batch in (2, 5):
        assert_equal(prepared.run(draw((batch, 3))), [draw((batch, 3)) + 1])


@pytest.mark.parametrize("shape", [(4,), (4, 4), (4, 4, 4), (2, 3, 4, 5)])
def test_gemm_transposes_only_the_last_axes_against_stored_weights(shape, where):
    a, b, c = draw(shape), draw((4, 6)), draw(6)
    model = model_of("Gemm", [a, b, c], transA=1, beta=2.0)
    model.opset_import[0].version = 29
    model.graph.initializer.extend(
        [numpy_helper.from_array(b, "x1"), numpy_helper.from_array(c, "x2")]
    )
    assert_equal(by_qfuse(model, [a], where), [(a if a.ndim == 1 else a.mT) @ b + 2 * c])


@pytest.mark.parametrize("dtype", FLOAT8)
def test_pytorch_gives_and_takes_float8(dtype, where):
    codes = draw((3, 5), dtype)
    engine = backend.prepare(model_of("Transpose", [codes]), **where).engine([codes])
    x = torch.from_numpy(codes.astype(np.float32)).to(engine.device)
    y = engine(x.to(getattr(torch, codes.dtype.name)))
    assert str(y.dtype) == f"torch.{codes.dtype.name}"
    assert torch.equal(y.float(), x.T)


@pytest.mark.parametrize("dtype", FLOAT8)
def test_float32_stands_in_for_float8_in_files(dtype, tmp_path):
    codes = np.arange(256, dtype=np.uint8).view(dtype).reshape(8, 32)
    onnx.save(model_of("Transpose", [codes]), tmp_path / "model.onnx")
    np.save(tmp_path / "x.npy", codes.astype(np.float32))
    files = ["--input", tmp_path / "x.npy", "--output", tmp_path / "y.npy"]
    processes.run([qfuse_program(), "run", tmp_path / "model.onnx", "--device=cpu", *files], 60)
    assert_equal([np.load(tmp_path / "y.npy")], [codes.T.astype(np.float32)])
