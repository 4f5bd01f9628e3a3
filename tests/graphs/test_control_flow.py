"""If, Loop and sequences, where the data decides."""

import numpy as np
import pytest

import qfuse
from tests.graphs.judge import agrees, engine_of, floats, on_each_device, parse

HALVING = parse("""
    halve (float[3] x) => (float[3] y, float[?] peaks)
    <bool go = {1}, float half = {0.5}, float one = {1}> {
        y, peaks = Loop(, go, x) <body = step (int64 i, bool on, float[3] a)
                                       => (bool again, float[3] b, float peak) {
            b = Mul(a, half)
            peak = ReduceMax<keepdims = 0>(b)
            again = Greater(peak, one)
        }>
    }""")


@on_each_device
def test_the_branch_that_is_not_taken_finds_no_fault(device):
    model = parse("""
        guarded (float[4] x, int64[1] i) => (float[?] y) <int64[1] length = {4}> {
            fits = Less(i, length)
            y = If(fits) <
                then_branch = one () => (float[1] picked) { picked = Gather(x, i) },
                else_branch = all () => (float[4] negated) { negated = Neg(x) }>
        }""")
    agrees(model, device, *({"x": floats(4), "i": np.array([i])} for i in (2, 7)))


@on_each_device
def test_the_data_ends_a_loop(device):
    agrees(HALVING, device, *({"x": np.float32([1, top, -5])} for top in (100, 1, 1e6)))


@on_each_device
def test_a_run_with_too_many_iterations_is_an_error(device):
    engine = engine_of(HALVING, device, max_iterations=4)
    assert engine(np.float32([16, 0, 0]))[1].tolist() == [8, 4, 2, 1]
    with pytest.raises(qfuse.Error, match=r"(?s)Loop.*within 4 iterations.*--max-iterations"):
        engine(np.float32([17, 0, 0]))


def test_a_loop_that_never_ends_is_refused():
    model = parse("""
        endless (float[1] x) => (float[1] y) <bool go = {1}> {
            y = Loop(, go, x) <body = step (int64 i, bool on, float[1] a)
                                   => (bool again, float[1] b) {
                b = Neg(a)
                again = Identity(on)
            }>
        }""")
    with pytest.raises(qfuse.Error, match=r"Loop.*does not end within 10000 iterations"):
        engine_of(model)


@on_each_device
def test_a_loop_over_the_samples_fills_a_sequence(device):
    model = parse("""
        each (float[N, 3] x) => (float[N, 3] y) <bool go = {1}, int64 zero = {0}> {
            shape = Shape(x)
            count = Gather(shape, zero)
            empty = SequenceEmpty()
            rows = Loop(count, go, empty) <body = step (int64 i, bool on, seq(float) before)
                                                => (bool again, seq(float) after) {
                row = Gather(x, i)
                number = Cast<to = 1>(i)
                sum = Add(row, number)
                after = SequenceInsert(before, sum)
                again = Identity(on)
            }>
            y = ConcatFromSequence<axis = 0, new_axis = 1>(rows)
        }""")
    agrees(model, device, *({"x": floats(n, 3)} for n in (2, 1, 5)))


def test_what_is_refused_in_a_body_is_listed_with_the_rest():
    model = parse("""
        refused (float[2, 2] x, bool flag) => (float y, float z) {
            [choice] y = If(flag) <
                then_branch = one () => (float a) { [inner] a = Det(x) },
                else_branch = other () => (float b) { b = ReduceSum<keepdims = 0>(x) }>
            [outer] z = Det(x)
        }""")
    with pytest.raises(qfuse.Error, match=r"(?s)Det 'inner'.*If 'choice'.*Det 'outer'"):
        engine_of(model)
