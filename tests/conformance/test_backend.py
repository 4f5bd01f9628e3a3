"""The interface of qfuse.backend."""

import ml_dtypes
import numpy as np
import onnx.backend.test
import onnx.parser
import pytest
from onnx import helper

import qfuse
from qfuse import backend


def parse(graph, opset=21):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]> g {graph}')


EDGES = parse("(float[N, 1, L] x, float[1, 1, 2] w) => (float[N, 1, M] y) { y = Conv(x, w) }")
LINE = np.float32([[[0, 2, 1, 5]]])
RISE = np.float32([[[-1, 1]]])


def test_weights_are_constants_until_they_change(where):
    prepared = backend.prepare(EDGES, **where)
    weights = RISE.copy()
    assert prepared.run([LINE, weights])["y"].tolist() == [[[2, -1, 4]]]
    engine = prepared.engine([LINE, weights])
    assert [port.name for port in engine.inputs] == ["x"]

    assert prepared.run({"w": RISE, "x": LINE[..., 1:]})[0].tolist() == [[[-1, 4]]]
    assert prepared.engine([-LINE, RISE]) is engine
    weights[..., 0] = 1
    assert prepared.run([LINE, weights]).y.tolist() == [[[2, 3, 6]]]


def test_what_a_parameter_is_computed_from_is_bound_unless_only_its_shape_counts():
    prepared = backend.prepare(
        parse("""(float[6] x, float[2, 3] like, int64[2] turn) => (float[A, B] y) {
            shape = Shape(like)
            turned = Gather(shape, turn)
            y = Reshape(x, turned)
        }""")
    )
    inputs = [np.arange(6, dtype=np.float32), np.ones((2, 3), np.float32), np.int64([1, 0])]
    assert prepared.run(inputs)[0].tolist() == [[0, 1], [2, 3], [4, 5]]
    assert [port.name for port in prepared.engine(inputs).inputs] == ["x", "like"]


def test_an_initializer_is_the_default_of_its_input():
    model = parse("(float[2] x, float[2] b = {1, 2}) => (float[2] y) { y = Add(x, b) }")
    prepared = backend.prepare(model)
    x = np.float32([10, 20])
    assert prepared.run(x)[0].tolist() == [11, 22]
    assert prepared.run({"x": x, "b": x})[0].tolist() == [20, 40]
    assert prepared.run([x])[0].tolist() == [11, 22]


def test_one_node_runs_in_the_opset_that_is_asked_for():
    clip = helper.make_node("Clip", ["x"], ["y"], min=1.0, max=2.0)
    assert backend.run_node(clip, [LINE], opset_version=6)[0].tolist() == [[[1, 2, 1, 2]]]
    square = helper.make_node("Mul", ["x", "x"], ["y"])
    (y,) = backend.run_node(square, [LINE.astype(ml_dtypes.bfloat16)] * 2)
    assert (y.dtype, y.tolist()) == (ml_dtypes.bfloat16, [[[0, 4, 1, 25]]])


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([LINE], r"the number of inputs is 1; expected \['x', 'w'\]"),
        ({"x": LINE, "v": RISE}, r"the inputs are \['x', 'v'\]"),
        ([LINE, [[[-1, 1]]]], "input 'w' is a list"),
        ([LINE.astype(np.int32), RISE], "input 'x' has type int32; expected float32"),
        ([LINE, RISE.astype(np.float16)], "'w' is float16; expected float32"),
        ([LINE, RISE[..., :1]], r"'w' has shape \[1, 1, 1\]; expected \[1, 1, 2\]"),
    ],
)
def test_bad_inputs_are_named(inputs, message):
    with pytest.raises(qfuse.Error, match=message):
        backend.run_model(EDGES, inputs)


def test_it_knows_its_devices(where):
    assert backend.supports_device(where["device"])
    assert not backend.supports_device("CUDA:99")
    assert not backend.supports_device("TPU")
    with pytest.raises(ValueError, match="expected 'CPU', 'CUDA' or 'CUDA:N'"):
        backend.prepare(EDGES, "TPU")


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_the_runner_of_onnx_takes_the_module():
    result = onnx.backend.test.BackendTest(backend).tests("test_basic_conv_with_padding_cpu").run()
    assert (result.testsRun, result.errors, result.failures, result.skipped) == (1, [], [], [])
