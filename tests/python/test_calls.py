"""Calling an engine with each library's arrays."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import onnx
import pytest
import torch
from numpy.testing import assert_array_equal

import qfuse


def misaligned(array):
    result = np.empty(array.size + 1, array.dtype)[1:].reshape(array.shape)
    result[...] = array
    return result


def read_only(array):
    array.flags.writeable = False
    return array


def test_numpy_arrays_of_any_batch_and_size(engine, images, expected):
    for x in [images(), images(5), images(1), images(3, 12, 7), images(2, seed=1)]:
        y = engine(x)
        assert type(y) is np.ndarray
        assert_array_equal(y, expected(x), strict=True)


def test_numpy_arrays_however_they_lie_in_memory(engine, images, expected):
    forms = [
        np.asfortranarray,
        misaligned,
        read_only,
        lambda x: x.astype(">f4"),
        lambda x: x[:, ::-1],
        lambda x: np.broadcast_to(x[:1], x.shape),
    ]
    for form in forms:
        x = form(images())
        assert_array_equal(engine(x), expected(x))


def test_a_result_outlives_later_calls_and_the_engine(model, device, images, expected):
    engine = qfuse.build(model, shapes=(2, 3, 9, 11), device=device)
    first = engine(images())
    engine(images(seed=1))
    del engine
    assert_array_equal(first, expected(images()))


def test_torch_tensors_give_tensors_on_their_device(engine, device, images, expected):
    x = torch.tensor(images(), device=device)
    shifted = torch.empty(x.numel() + 1, device=device)[1:].view_as(x).copy_(x)
    forms = [x, x.cpu(), x.to(memory_format=torch.channels_last), shifted, torch.nn.Parameter(x)]
    for form in forms:
        y = engine(form)
        assert y.device == form.device
        assert_array_equal(y.cpu().numpy(), expected(images()), strict=True)


def test_out_is_written_in_place(engine, device, images, expected):
    out = torch.zeros(2, 4, 7, 9, device=device)
    assert engine(torch.tensor(images(), device=device), out=out) is out
    assert_array_equal(out.cpu(), expected(images()))

    for on_host in [np.zeros((2, 4, 7, 9), "f"), misaligned(np.zeros((2, 4, 7, 9), "f"))]:
        engine(images(), out=[on_host])
        assert_array_equal(on_host, expected(images()))


def test_several_inputs_and_outputs_go_in_order_or_by_name(make_model, device):
    nodes = [("Sub", ["b", "a"], "difference"), ("Add", ["b", "a"], "a/sum:0")]
    model = make_model(nodes, {"b": ["N", 4], "a": ["N", 4]}, ["difference", "a/sum:0"])
    engine = qfuse.build(model, device=device)
    b, a = np.full((3, 4), 5, "f"), np.full((3, 4), 2, "f")
    assert [y.mean() for y in engine(b, a)] == [3, 7]
    results = engine.run({"a": a, "b": b})
    assert {name: y.mean() for name, y in results.items()} == {"difference": 3, "a/sum:0": 7}
    with pytest.raises(qfuse.InputError, match=r"the inputs are \['a'\]; expected \['b', 'a'\]"):
        engine.run({"a": a})
    with pytest.raises(qfuse.InputError, match="'a/sum:0' overlaps"):
        engine(b, a, out=[np.empty_like(a)] * 2)


def test_bfloat16_is_float32_for_numpy(make_model):
    model = make_model([("Relu", ["x"], "y")], {"x": [1, 2]}, ["y"], onnx.TensorProto.BFLOAT16)
    engine = qfuse.build(model, device="cpu")
    x, y = np.float32([[-1, 1.502]]), np.float32([[0, 1.5]])
    assert_array_equal(engine(x), y, strict=True)
    assert_array_equal(engine(x.astype(ml_dtypes.bfloat16)), y, strict=True)
    assert torch.equal(engine(torch.tensor(x).bfloat16()), torch.tensor(y).bfloat16())
    assert engine.check(x)


def test_formats_change_the_arrays_that_are_bound(model, device, images, expected):
    formats = {"x": "uint8:hwc", "y": "fp16:hwc8"}
    engine = qfuse.build(model, shapes=(2, 3, 9, 11), formats=formats, device=device)
    assert engine.outputs == (
        qfuse.TensorInfo("y", "float16", (2, 7, 9, 8), "hwc8", (2, 4, 7, 9), None, 0),
    )
    pixels = torch.tensor(images(), device=device).permute(0, 2, 3, 1).to(torch.uint8)
    y = engine(pixels).cpu().numpy()
    assert_array_equal(y[..., :4].transpose(0, 3, 1, 2), expected(images()))
    assert not y[..., 4:].any()


def test_threads_share_one_engine(engine, device, images, expected):
    batches = [images(1 + seed % 3, seed=seed) for seed in range(24)]

    def run(x):
        with torch.cuda.stream(torch.cuda.Stream() if device == "cuda" else None):
            return engine(torch.tensor(x, device=device)).cpu(), engine(x)

    with ThreadPoolExecutor(4) as pool:
        for x, results in zip(batches, pool.map(run, batches), strict=True):
            for y in results:
                assert_array_equal(y, expected(x))


def test_other_threads_run_during_a_call(model, images):
    """No thread is ever made to give up the GIL here, so only the call itself can let one in."""
    engine = qfuse.build(model, shapes=(2, 3, 200, 200), device="cpu")
    x = images(2, 200, 200)
    out = engine(x)
    may_run, has_run = threading.Event(), []
    thread = threading.Thread(target=lambda: has_run.append(may_run.wait()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        thread.start()
        may_run.set()
        for _ in range(1000):
            engine(x, out=out)
            if has_run:
                break
        assert has_run
    finally:
        sys.setswitchinterval(interval)
        thread.join()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda engine, x: engine(), "the number of inputs is 0; expected 1: 'x'"),
        (lambda engine, x: engine(x.astype("i")), "'x' has type int32; expected float32"),
        (lambda engine, x: engine(x.astype("F")), "'x' has type complex64; expected float32"),
        (lambda engine, x: engine(x.astype("O")), "has type object; expected numbers"),
        (lambda engine, x: engine(x[0]), "'x'.*3x9x11"),
        (lambda engine, x: engine(x[:, :2]), "'x'.*2x2x9x11"),
        (lambda engine, x: engine(x[:0]), "0"),
        (lambda engine, x: engine(x, out=x), "'y' has shape 2x3x9x11; expected 2x4x7x9"),
        (lambda engine, x: engine(x, out=engine(x).astype("e")), "'y' has type float16"),
        (lambda engine, x: engine(x, out=engine(x)[::-1]), "expected a contiguous array"),
        (lambda engine, x: engine(x, out=read_only(engine(x))), "read-only"),
        (lambda engine, x: engine(x, out=()), "the number of outputs is 0"),
    ],
)
def test_a_wrong_array_is_named_and_does_no_harm(call, message, model, images, expected):
    engine = qfuse.build(model, shapes=(2, 3, 9, 11), device="cpu")
    with pytest.raises(qfuse.InputError, match=message):
        call(engine, images())
    assert_array_equal(engine(images()), expected(images()))


def test_what_is_no_array_is_a_type_error(model, images):
    engine = qfuse.build(model, shapes=(2, 3, 9, 11), device="cpu")
    with pytest.raises(TypeError, match="found a list; expected a NumPy array"):
        engine(images().tolist())


def test_a_context_is_called_like_its_engine(engine, device, images, expected):
    context = engine.create_context()
    assert_array_equal(context(torch.tensor(images(), device=device)).cpu(), expected(images()))
    assert_array_equal(context.run({"x": images(3)})["y"], expected(images(3)))
