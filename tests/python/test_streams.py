"""What only a GPU can show: the order of work on the caller's streams."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import qfuse
from tests.values.text import model_of

pytestmark = pytest.mark.gpu

# About a tenth of a second.
BUSY_CYCLES = 200_000_000


@pytest.fixture
def device():
    return "cuda"


def test_the_work_is_queued_on_torchs_current_stream(engine, images, expected):
    late = torch.tensor(images(), device="cuda")
    x = torch.zeros_like(late)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        engine(x)
        torch.cuda._sleep(BUSY_CYCLES)
        x.copy_(late)
        assert_array_equal(engine(x).cpu(), expected(images()))


def test_the_work_is_queued_on_cupys_current_stream(engine, images, expected):
    cupy = pytest.importorskip("cupy")
    late = cupy.asarray(images())
    x = cupy.zeros_like(late)
    cupy.cuda.Device().synchronize()
    stream = cupy.cuda.Stream(non_blocking=True)
    with stream:
        engine(x)
        with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
            torch.cuda._sleep(BUSY_CYCLES)
        x.data.copy_from_device_async(late.data, x.nbytes, stream)
        y = engine(x)
        assert isinstance(y, cupy.ndarray)
        assert_array_equal(y.get(), expected(images()))
        assert_array_equal(engine(cupy.asfortranarray(x)).get(), expected(images()))


def test_a_context_can_be_captured_into_a_graph(engine, images, expected):
    x = torch.zeros(2, 3, 9, 11, device="cuda")
    context = engine.create_context()
    context(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = context(x)
    x.copy_(torch.tensor(images()))
    graph.replay()
    assert_array_equal(y.cpu(), expected(images()))


def test_arrays_on_the_wrong_device_are_refused(engine, model, images):
    x = torch.tensor(images(), device="cuda")
    with pytest.raises(qfuse.InputError, match="'x' is on cuda:0, but the engine is on cpu"):
        qfuse.build(model, shapes=x.shape, device="cpu")(x)
    with pytest.raises(qfuse.InputError, match="'y' is on cpu; expected cuda:0"):
        engine(x, out=torch.empty(2, 4, 7, 9))


def is_busy(stream):
    return not stream.query()


@pytest.mark.parametrize("on_default_stream", [False, True])
def test_growing_and_freeing_a_context_do_not_wait_for_other_work(
    engine, images, on_default_stream
):
    small, large = (torch.tensor(images(batch), device="cuda") for batch in (2, 64))
    theirs = torch.cuda.default_stream() if on_default_stream else torch.cuda.Stream()
    with torch.cuda.stream(torch.cuda.Stream()):
        engine(large)  # PyTorch keeps the output's memory for later.
        torch.cuda.synchronize()
        with torch.cuda.stream(theirs):
            torch.cuda._sleep(30 * BUSY_CYCLES)
        context = engine.create_context()
        context(small)
        context(large)
        context(images())
        del context
    assert is_busy(theirs)
    theirs.synchronize()


def test_another_threads_capture_survives_building_growing_and_freeing(model, images, expected):
    def use_qfuse():
        engine = qfuse.build(model, shapes=(2, 3, 9, 11), device="cuda", tune=False)
        engine(images())
        return engine(images(64))

    total = torch.zeros(1, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph), ThreadPoolExecutor(1) as other:
        total += 1
        result = other.submit(use_qfuse).result()
        total += 1
    graph.replay()
    assert total.item() == 2
    assert_array_equal(result, expected(images(64)))


def test_another_thread_may_synchronize_the_device_at_any_time(engine, images):
    def make_graphs():
        for _ in range(200):
            engine.create_context()(images())

    with ThreadPoolExecutor(1) as other:
        work = other.submit(make_graphs)
        while not work.done():
            torch.cuda.synchronize()
        assert work.exception() is None


def test_a_context_that_ends_waits_for_its_own_run(engine, images, expected):
    x = torch.tensor(images(), device="cuda")
    context = engine.create_context()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        context(x)
        torch.cuda._sleep(BUSY_CYCLES)
        y = context(x)
        del context
        assert not is_busy(stream)
    assert_array_equal(y.cpu(), expected(images()))


def test_a_captured_graph_outlasts_a_larger_size(engine, images, expected):
    x = torch.tensor(images(), device="cuda")
    context = engine.create_context()
    context(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = context(x)
    assert_array_equal(context(images(2, 90, 110)), expected(images(2, 90, 110)))
    graph.replay()
    context.synchronize()
    assert_array_equal(y.cpu(), expected(images()))


@pytest.mark.parametrize("torch_is_first", [True, False])
def test_inputs_of_two_libraries_are_ordered_on_both_streams(make_model, torch_is_first):
    cupy = pytest.importorskip("cupy")
    model = make_model([("Add", ["a", "b"], "y")], {"a": [4], "b": [4]}, ["y"])
    engine = qfuse.build(model, device="cuda")
    tensor, array = torch.zeros(4, device="cuda"), cupy.zeros(4, "f")
    torchs, cupys = torch.cuda.Stream(), cupy.cuda.Stream(non_blocking=True)
    cupys_in_torch = torch.cuda.ExternalStream(cupys.ptr)
    inputs = (tensor, array) if torch_is_first else (array, tensor)
    first, second = (torchs, cupys_in_torch) if torch_is_first else (cupys_in_torch, torchs)
    late = torch.as_tensor(inputs[1], device="cuda")
    with torch.cuda.stream(torchs), cupys:
        engine(*inputs)
        late.fill_(0)
        torch.cuda.synchronize()
        with torch.cuda.stream(second):
            torch.cuda._sleep(BUSY_CYCLES)
            late.fill_(1)
        after_a_write = engine(*inputs)
        with torch.cuda.stream(first):
            torch.cuda._sleep(BUSY_CYCLES)
        before_a_write = engine(*inputs)
        with torch.cuda.stream(second):
            late.fill_(2)
    torch.cuda.synchronize()
    assert after_a_write.tolist() == before_a_write.tolist() == [1] * 4


def test_a_bad_index_on_the_gpu_is_raised_by_its_own_call():
    model = model_of("y = Gather(table, x)", {"x": np.int64([0])}, table=np.float32([10, 20]))
    context = qfuse.build(model, device="cuda").create_context()
    with pytest.raises(qfuse.Error, match="lies outside its axis"):
        context(torch.tensor([2], device="cuda"))

    x = torch.tensor([1], device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = context(x)
    graph.replay()
    context.synchronize()
    assert y.tolist() == [20]
    x += 1
    graph.replay()
    with pytest.raises(qfuse.Error, match="lies outside its axis"):
        context.synchronize()


def test_an_overflow_on_the_gpu_is_raised_by_synchronize_or_the_next_call(model, images, expected):
    engine = qfuse.build(model, shapes=(2, 3, 9, 11), device="cuda", fp16=True)
    x = torch.tensor(images(), device="cuda")
    engine(x * 1e5)
    with pytest.raises(qfuse.Error, match="overflows FP16"):
        engine.synchronize()
    engine(x * 1e5).cpu()
    with pytest.raises(qfuse.Error, match=r"an earlier run failed: .* overflows FP16"):
        engine(x)
    assert_array_equal(engine(x).cpu(), expected(images()))
    engine.synchronize()
