"""Specialised kernels that replace flexible ones while an engine is in use."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from numpy.testing import assert_array_equal

import qfuse

pytestmark = pytest.mark.gpu


def eager_engine(model, **options) -> qfuse.Engine:
    return qfuse.build(model, shapes=(2, 3, 9, 11), device="cuda", specialize_after=2, **options)


@pytest.mark.parametrize("cached_sizes", [8, 1])
def test_many_threads_get_right_results_through_the_swaps(model, images, expected, cached_sizes):
    """With room for one size, the sizes also push each other out all the time."""
    engine = eager_engine(model, cached_sizes=cached_sizes)
    inputs = [images(1 + i % 3, 12 + i % 4, 20 - i % 4, seed=i) for i in range(8)]
    results = [torch.tensor(expected(x)) for x in inputs]

    def call_many_times(thread):
        with torch.cuda.stream(torch.cuda.Stream()):
            for turn in range(100):
                index = (thread + turn // 10) % len(inputs)
                x = torch.tensor(inputs[index], device="cuda") if thread % 2 else inputs[index]
                assert torch.equal(torch.as_tensor(engine(x)).cpu(), results[index])

    with ThreadPoolExecutor(8) as threads:
        work = [threads.submit(call_many_times, thread) for thread in range(8)]
        while not all(each.done() for each in work):
            call_many_times(0)
        for each in work:
            each.result()
        engine.wait_for_specializations()
        list(threads.map(call_many_times, range(8)))
    if cached_sizes == 8:
        assert not any(engine.resized(x.shape).is_flexible for x in inputs)


def test_a_captured_graph_keeps_its_flexible_kernels(model, images, expected):
    engine = eager_engine(model, cached_sizes=1)
    context = engine.create_context()
    x = torch.tensor(images(2, 14, 17), device="cuda")
    y = context(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        context(x, out=y)  # The second run, which starts the background.
        engine.wait_for_specializations()
    assert not engine.resized(x.shape).is_flexible
    assert_array_equal(context(x).cpu(), expected(images(2, 14, 17)))
    for height in (5, 30, 31):  # These push the size out of the engine.
        for _ in range(2):
            context(torch.tensor(images(2, height, 8), device="cuda"))
        engine.wait_for_specializations()

    x.copy_(torch.tensor(images(2, 14, 17, seed=1)))
    graph.replay()
    assert_array_equal(y.cpu(), expected(images(2, 14, 17, seed=1)))


def test_a_swap_may_fall_into_a_capture(model, images, expected):
    engine = eager_engine(model)
    context = engine.create_context()
    x = torch.tensor(images(2, 14, 17), device="cuda")
    y = context(x)
    context(x, out=y)
    engine.wait_for_specializations()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        context(x, out=y)
    y.zero_()
    graph.replay()
    assert_array_equal(y.cpu(), expected(images(2, 14, 17)))


def test_a_much_larger_batch_gets_kernels_of_its_own(model, images, expected):
    engine = eager_engine(model)
    for batch in (7, 7, 40, 40):
        assert_array_equal(engine(images(batch, 9, 11)), expected(images(batch, 9, 11)))
    engine.wait_for_specializations()
    served_by = {batch: engine.resized((batch, 3, 9, 11)).batch for batch in (7, 8, 32, 500)}
    assert served_by == {7: 2, 8: 2, 32: 64, 500: 64}
    for batch in (40, 1, 500, 8, 33):
        x = images(batch, 9, 11)
        assert_array_equal(engine(x), expected(x))
        assert_array_equal(engine(torch.tensor(x, device="cuda")).cpu(), expected(x))


def test_captured_graphs_outlive_the_kernels_for_a_larger_batch(model, images, expected):
    engine = eager_engine(model)
    context = engine.create_context()
    replays = []
    for batch in (40, 40, 2, 33):
        x = torch.tensor(images(batch, 9, 11), device="cuda")
        y = context(x)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            context(x, out=y)
        engine.wait_for_specializations()
        replays.append((graph, x, y))
    for graph, x, y in replays:
        x.copy_(torch.tensor(images(len(x), 9, 11, seed=1)))
        graph.replay()
        assert_array_equal(y.cpu(), expected(images(len(x), 9, 11, seed=1)))
