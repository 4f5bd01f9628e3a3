"""Integers are exact at their full width, where a float32 or a float64 would round them."""

import functools
import math

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from onnx.reference import ReferenceEvaluator

import qfuse
from tests.values.text import checked, model_of

each_type = pytest.mark.parametrize("dtype", [np.int32, np.int64])


def large(dtype, shape, spread=1000):
    """Near an eighth of the type's range, on both sides, and with repeats."""
    random = np.random.default_rng(0)
    base = np.iinfo(dtype).max // 8 * random.choice([-1, 1], shape)
    return (base + random.integers(-spread, spread, shape)).astype(dtype)


def assert_same(found, wanted):
    assert_array_equal(found, wanted, strict=True)


@each_type
@pytest.mark.parametrize(
    ("shape", "axes"),
    [((3, 7), [1]), ((5, 3, 4), [0]), ((2, 3, 90, 70), [2, 3]), ((2, 3, 2, 3, 2, 3), [0, 2, 4])],
)
def test_reductions_wrap_around_and_never_round(build, dtype, shape, axes):
    x = large(dtype, shape) | 1
    names = ["Sum", "Max", "Min", "Prod", "L1", "SumSquare"]
    body = " ".join(f"{name} = Reduce{name}(x, axes)" for name in names)
    over = {"axis": tuple(axes), "keepdims": True}
    total = functools.partial(np.sum, dtype=dtype, **over)
    wanted = [total(x), x.max(**over), x.min(**over), x.prod(dtype=dtype, **over)]
    wanted += [total(abs(x)), total(x * x)]
    found = checked(build(model_of(body, {"x": x}, " ".join(names), axes=axes)), x)
    for one, other in zip(found, wanted, strict=True):
        assert_same(one, other)


@each_type
def test_means_roots_and_logarithms_truncate(build, dtype):
    x = np.array(
        [[2**30 + 1, 2**30 + 3, 2**20 - 7], [-(2**30) - 2, -(2**30) - 2, -(2**30) - 3]], dtype
    )
    body = """mean = ReduceMean(x, axes) root = ReduceL2(x, axes) soft = ReduceLogSumExp(x, axes)
        size = Abs(x) log = ReduceLogSum(size, axes)"""
    found = checked(build(model_of(body, {"x": x}, "mean root soft log", axes=[1])), x)
    roots = [math.isqrt(sum(n * n for n in row)) for row in x.tolist()]
    wanted = [[716177407, -(2**30) - 2], roots, [2**30 + 3, -(2**30) - 1], [21, 21]]
    assert [one.ravel().tolist() for one in found] == wanted


@each_type
@pytest.mark.parametrize(
    ("shape", "axis"), [((4, 9), 1), ((2, 700, 3), 1), ((2, 3, 1500), 2), ((6, 2), 0)]
)
def test_indices_and_ranks_tell_neighbours_apart(build, dtype, shape, axis):
    x = large(dtype, shape, spread=20)
    body = f"""first = ArgMax<axis={axis}>(x) last = ArgMin<axis={axis}, select_last_index=1>(x)
        top, where = TopK<axis={axis}>(x, k) low, there = TopK<axis={axis}, largest=0>(x, k)
        narrow = Cast<to=6>(first)"""
    model = model_of(body, {"x": x}, "narrow last top where low there", k=[5])
    first, last, top, where, low, there = checked(build(model), x)
    assert_same(first, np.int32(x.argmax(axis, keepdims=True)))
    assert_same(last, shape[axis] - 1 - np.flip(x, axis).argmin(axis, keepdims=True))
    for values, indices, key in [(top, where, -x), (low, there, x)]:
        assert_same(indices, np.argsort(key, axis, kind="stable").take(range(5), axis))
        assert_same(values, np.take_along_axis(x, indices, axis))


MOVES = {
    "pad": (
        "Pad(x, pads, fill)",
        lambda x: np.pad(x, [(0, 0), (1, 0), (2, 1), (0, 3)], constant_values=x.flat[0]),
    ),
    "mirror": (
        'Pad<mode="reflect">(x, pads)',
        lambda x: np.pad(x, [(0, 0), (1, 0), (2, 1), (0, 3)], "reflect"),
    ),
    "reverse": ("Slice(x, starts, ends, axes, steps)", lambda x: x[::-1, :, :, ::-2]),
    "repeat": ("Resize(x, , scales)", lambda x: x.repeat(2, 1).repeat(4, 2).repeat(4, 3)),
    "transpose": ("Transpose<perm=[0, 3, 1, 2]>(x)", lambda x: x.transpose(0, 3, 1, 2)),
    "join": ("Concat<axis=2>(x, x)", lambda x: np.concatenate([x, x], 2)),
    "magnitude": ("Abs(x)", np.abs),
    "cube": ("Pow(x, three)", lambda x: x * x * x),
}


@each_type
@pytest.mark.parametrize("move", MOVES)
def test_moves_keep_every_bit(build, dtype, move):
    call, expected = MOVES[move]
    x = large(dtype, (2, 3, 4, 5))
    constants = {"pads": [0, 1, 2, 0, 0, 0, 1, 3], "fill": x.flat[0], "three": np.float32(3)}
    constants |= {"starts": [-1, -1], "ends": [-9, -9], "axes": [0, 3], "steps": [-1, -2]}
    model = model_of(f"y = {call}", {"x": x}, scales=np.float32([1, 2, 4, 4]), **constants)
    assert_same(checked(build(model), x), expected(x))


def test_constants_fold_at_full_width(build):
    x, table = np.int64([0]), np.int64([2**60 + 1, 2**60 + 2])
    body = """top = ReduceMax(table) list = Range(first, limit, one)
              sum = Add(list, top) y = Add(x, sum)"""
    constants = {"table": table, "first": 2**55 + 1, "limit": 2**55 + 3, "one": 1}
    assert build(model_of(body, {"x": x}, **constants))(x).tolist() == [
        2**60 + 2**55 + 3,
        2**60 + 2**55 + 4,
    ]


def bright(dtype, *shape):
    return (np.iinfo(dtype).max - np.random.default_rng(1).integers(0, 9, shape)).astype(dtype)


PRODUCTS = {
    "conv": (
        "ConvInteger<pads=[1,1,1,1]>(x, w)",
        (2, 120, 3, 4),
        bright(np.uint8, 5, 120, 3, 3),
        "",
    ),
    "long taps": (
        "ConvInteger<group=2>(x, w, xz, wz)",
        (1, 2, 900),
        bright(np.uint8, 2, 1, 899),
        "",
    ),
    "signed": ("ConvInteger(x, w, xz)", (1, 2001, 2), bright(np.int8, 3, 2001, 1), ""),
    "matmul": ("MatMulInteger(x, w, xz, wz)", (2, 3, 1001), bright(np.uint8, 1001, 4), ""),
    "zero point given late": (
        "MatMulInteger(x, w, xz)",
        (3, 1001),
        bright(np.uint8, 1001, 4),
        "xz",
    ),
    "padded, and given late": (
        "ConvInteger<pads=[1,1]>(x, w, xz)",
        (2, 501, 3),
        bright(np.uint8, 2, 501, 3),
        "xz",
    ),
    "two activations": (
        "MatMulInteger(x, w, xz, wz)",
        (2, 3, 1001),
        bright(np.uint8, 1001, 4),
        "w xz",
    ),
}


@pytest.mark.parametrize("fp16", [False, True])
@pytest.mark.parametrize("case", PRODUCTS)
def test_products_of_codes_are_exact(build, case, fp16):
    call, shape, weights, given_late = PRODUCTS[case]
    arrays = {
        "x": bright(np.uint8, *shape),
        "w": weights,
        "xz": np.array(3, np.uint8),
        "wz": np.array(2, np.uint8),
    }
    inputs = {name: arrays.pop(name) for name in ["x", *given_late.split()]}
    model = model_of(f"y = {call}", inputs, **arrays)
    [wanted] = ReferenceEvaluator(model).run(None, inputs)
    assert (np.float32(wanted) != wanted).any()
    assert_same(checked(build(model, fp16=fp16), *inputs.values()), wanted)


def test_rows_and_columns_have_their_own_zero_points(build):
    x, w = bright(np.uint8, 3, 600), bright(np.uint8, 600, 4)
    rows, columns = np.uint8([0, 5, 9]), np.uint8([1, 2, 3, 4])
    model = model_of(
        "y = MatMulInteger(x, w, rows, columns)", {"x": x}, w=w, rows=rows, columns=columns
    )
    assert_same(checked(build(model), x), (np.int32(x) - rows[:, None]) @ (np.int32(w) - columns))


@pytest.mark.parametrize("index", [3, -4, 2**32])
def test_an_index_beyond_its_axis_is_an_error(build, index):
    model = model_of(
        "y = Gather(table, x)", {"x": np.int64([0, 0])}, table=np.float32([10, 20, 30])
    )
    engine = build(model)
    with pytest.raises(qfuse.Error, match=r"layer 'y': an index in 'x' .* expected -3 to 2"):
        engine(np.int64([0, index]))
    assert engine(np.int64([2, -3])).tolist() == [30, 10]


@pytest.mark.parametrize("dtype", [np.int64, np.int32, np.int8, np.uint8])
@pytest.mark.parametrize(
    ("operator", "wanted"), [("Div", [5, 8]), ("Mod", [2, 1]), ("Mod<fmod=1>", [2, 1])]
)
def test_an_integer_division_by_zero_is_an_error(build, dtype, operator, wanted):
    engine = build(
        model_of(f"y = {operator}(total, x)", {"x": np.zeros(2, dtype)}, total=dtype(17))
    )
    with pytest.raises(qfuse.Error, match="layer 'y' divides an integer by zero, which is in 'x'"):
        engine(np.array([3, 0], dtype))
    assert engine(np.array([3, 2], dtype)).tolist() == wanted
