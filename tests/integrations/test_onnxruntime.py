"""The execution provider, in the stock onnxruntime package. `make ort` builds it."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from onnx import parser

import qfuse
import qfuse.ort
from bench.machine import REPOSITORY

pytestmark = pytest.mark.slow

RESNET = REPOSITORY / "examples/tiny_resnet.onnx"
IMAGES = np.load(REPOSITORY / "examples/images.npy")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return request.param


def model_of(text):
    return parser.parse_model(f'<ir_version: 10, opset_import: ["" : 20]> {text}')


def profiled(model, inputs, **options):
    """The outputs, and each operator that ran, with "qfuse" for an engine."""
    settings = onnxruntime.SessionOptions()
    settings.enable_profiling = True
    session = qfuse.ort.session(model, settings, **options)
    outputs = session.run(None, inputs)
    events = json.loads(Path(session.end_profiling()).read_text())
    runs = [event["args"] for event in events if event["name"].endswith("_kernel_time")]
    runs = [run for run in runs if not run["op_name"].startswith("Memcpy")]
    return outputs, ["qfuse" if r["provider"] == qfuse.ort.NAME else r["op_name"] for r in runs]


def agrees(model, inputs, **options):
    outputs, operators = profiled(model, inputs, tf32=False, **options)
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)
    for output, wanted in zip(outputs, expected, strict=True):
        np.testing.assert_allclose(output, wanted, atol=1e-5, rtol=1e-5, strict=True)
    return operators


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def test_a_quantized_model_is_one_engine_with_the_engines_results(device):
    [scores], operators = profiled(RESNET, {"images": IMAGES}, device=device)
    assert operators == ["qfuse"]
    np.testing.assert_array_equal(scores, qfuse.build(RESNET, device=device)(IMAGES))


def test_threads_run_any_batch_and_bind_their_arrays(device):
    session = qfuse.ort.session(RESNET, device=device)
    engine = qfuse.build(RESNET, device=device)

    def call(batch):
        images = normal(batch, 3, 32, 32)
        expected = engine(images)
        scores = np.zeros_like(expected)
        binding = session.io_binding()
        binding.bind_cpu_input("images", images)
        name = session.get_outputs()[0].name
        binding.bind_output(name, "cpu", 0, np.float32, scores.shape, scores.ctypes.data)
        session.run_with_iobinding(binding)
        return np.array_equal(scores, expected)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(call, [1, 5, 2, 3] * 8))


@pytest.mark.gpu
def test_tensors_stay_on_the_gpu_from_one_session_to_the_next():
    model = model_of("g (float[N, 5] x) => (float[N, 5] y) { y = Add(x, x) }")
    first, second = (qfuse.ort.session(model, device="cuda") for _ in range(2))
    x = normal(4, 5)
    binding = first.io_binding()
    binding.bind_cpu_input("x", x)
    binding.bind_output("y", "cuda")
    first.run_with_iobinding(binding)
    [doubled] = binding.get_outputs()
    assert doubled.device_name() == "cuda"

    # The last rows start at an address that an engine cannot bind.
    for row in (0, 1):
        rest = second.io_binding()
        address = doubled.data_ptr() + row * x[0].nbytes
        rest.bind_input("x", "cuda", 0, np.float32, x[row:].shape, address)
        rest.bind_output("y")
        second.run_with_iobinding(rest)
        np.testing.assert_array_equal(rest.copy_outputs_to_cpu()[0], 4 * x[row:])


def test_sizes_grow_and_shrink_and_earlier_outputs_stay(device):
    model = model_of("""g (float[N, 5] x) => (int64[2, M] at, float[N, 5] y) {
        y = Relu(x)  at = NonZero(y) }""")
    session = qfuse.ort.session(model, device=device)
    kept = []
    for x in (normal(batch, 5) + batch / 40 for batch in (2, 40, 3, 3, 41)):
        binding = session.io_binding()
        binding.bind_cpu_input("x", x)
        for name in ("at", "y"):
            binding.bind_output(name, device)
        session.run_with_iobinding(binding)
        kept.append((x, binding))
    for x, binding in kept:
        at, y = binding.copy_outputs_to_cpu()
        np.testing.assert_array_equal(at, np.nonzero(x > 0))
        np.testing.assert_array_equal(y, np.maximum(x, 0))


@pytest.mark.gpu
def test_a_run_follows_the_work_on_the_users_stream():
    model = model_of("g (float[64] x) => (float[64] y) { a = Abs(x)  y = Add(a, a) }")
    stream = torch.cuda.Stream()
    session = qfuse.ort.session(model, user_compute_stream=stream.cuda_stream)
    x, y = torch.zeros(2, 64, device="cuda")
    binding = session.io_binding()
    binding.bind_input("x", "cuda", 0, np.float32, x.shape, x.data_ptr())
    binding.bind_output("y", "cuda", 0, np.float32, y.shape, y.data_ptr())
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(100_000_000)
        x.fill_(-3)
    session.run_with_iobinding(binding)
    assert y.tolist() == [6] * 64


def test_an_unsupported_node_stays_and_is_reported(device, capfd):
    model = model_of("""g (float[N, 3, 3] x) => (float[N] y) {
        a = Relu(x)  [determinant] b = Det(a)  c = ReduceSum(a)  d = Tanh(b)
        e = Squeeze(c)  y = Add(d, e) }""")
    assert agrees(model, {"x": normal(4, 3, 3)}, device=device) == ["qfuse", "Det", "qfuse"]
    assert "leaves Det 'determinant' to ONNX Runtime" in capfd.readouterr().err


@pytest.mark.parametrize("exclude", ["Tanh", ["middle"]])
def test_operators_and_nodes_can_be_excluded(device, exclude):
    model = model_of(
        "g (float[4] x) => (float[4] y) { a = Abs(x) [middle] b = Tanh(a) y = Neg(b) }"
    )
    operators = agrees(model, {"x": normal(4)}, device=device, exclude=exclude)
    assert operators == ["qfuse", "Tanh", "qfuse"]


def test_a_shape_does_not_cross_into_an_engine(device):
    model = model_of("""g (float[N, 3, 3] x) => (float[N, 3, 3] y, float[N, 3, 3] z) {
        s = Shape(x)  f = Flatten(x)  z = Reshape(f, s)  d = Det(z)  t = Transpose(f)
        m = Mul(t, d)  r = Reshape(m, s)  y = Relu(r) }""")
    assert "qfuse" in agrees(model, {"x": normal(4, 3, 3)}, device=device)


@pytest.mark.parametrize("sign", [1, -1])
def test_branches_scalars_and_sizes_that_depend_on_data(device, sign):
    model = model_of("""g (float[6] x, float k, float[2] unused) => (float[6] y, int64[1, M] at) {
        zero = Constant<value_float = 0.0>()  c = Greater(k, zero)
        y = If(c) <then_branch = a () => (float[6] p) { p = Relu(x) },
                   else_branch = b () => (float[6] q) { q = Mul(x, k) }>
        at = NonZero(y) }""")
    inputs = {"x": normal(6), "k": np.array(2 * sign, np.float32), "unused": normal(2)}
    assert agrees(model, inputs, device=device) == ["qfuse"]


def test_errors_name_their_cause(device):
    with pytest.raises(Exception, match="no option 'fp17'"):
        qfuse.ort.session(RESNET, fp17=True)
    with pytest.raises(Exception, match="'device' is 'gpu'"):
        qfuse.ort.session(RESNET, device="gpu")
    with pytest.raises(Exception, match="GPU cannot be used"):
        qfuse.ort.session(RESNET, device="cuda:99").run(None, {"images": IMAGES})

    model = model_of("g (float[4] x, int64[1] i) => (float[1] y) { [pick] y = Gather(x, i) }")
    session = qfuse.ort.session(model, device=device)
    with pytest.raises(Exception, match="pick"):
        session.run(None, {"x": normal(4), "i": np.array([9])})
    assert session.run(None, {"x": normal(4), "i": np.array([2])})[0] == normal(4)[2]


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (normal(2, 4, 32, 32), "invalid dimensions for input: images"),
        (normal(3, 32, 32), "Invalid rank for input: images"),
        (IMAGES.astype(np.int32), "Unexpected input data type"),
        (normal(0, 3, 32, 32), "'images'"),
    ],
)
def test_a_wrong_input_is_named_and_the_session_goes_on(device, images, message):
    session = qfuse.ort.session(RESNET, device=device)
    with pytest.raises(Exception, match=message):
        session.run(None, {"images": images})
    assert len(session.run(None, {"images": IMAGES[:1]})[0]) == 1


def test_a_selection_in_onnx_runtime_may_find_nothing(device):
    model = model_of("""g (float[6] x) => (float[1, M] y) {
        a = Relu(x)  at = NonZero(a)  b = Gather(x, at)  y = Neg(b) }""")
    for x in (normal(6), -np.ones(6, np.float32)):
        assert agrees(model, {"x": x}, device=device, exclude="NonZero")[:2] == ["qfuse", "NonZero"]


def test_a_size_without_a_bound_stays_in_onnx_runtime(device):
    model = model_of("""g (int64 n) => (int64[M] y) <int64 zero = {0}, int64 one = {1}> {
        y = Range(zero, n, one) }""")
    assert agrees(model, {"n": np.array(5)}, device=device) == ["Range"]
