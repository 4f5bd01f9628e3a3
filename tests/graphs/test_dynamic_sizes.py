"""Sizes that depend on the data."""

import subprocess

import numpy as np
import onnx
import pytest

import qfuse
from bench.machine import qfuse_program
from tests.graphs.judge import agrees, engine_of, floats, on_each_device, parse

POSITIVES = parse("""
    positives (float[4, 6] x) => (int64[2, ?] places, float[?] y) <float zero = {0}> {
        flags = Greater(x, zero)
        places = NonZero(flags)
        rows = Transpose(places)
        y = GatherND(x, rows)
    }""")
MANY_NONE_AND_ALL = [{"x": floats(4, 6) + shift} for shift in (0, -9, 9, -1)]


@on_each_device
def test_each_run_gives_its_own_shapes(device):
    engine = agrees(POSITIVES, device, *MANY_NONE_AND_ALL)
    assert [(port.shape, port.shape_depends_on_data) for port in engine.outputs] == [
        ((2, 24), True),
        ((24,), True),
    ]


@on_each_device
def test_exceeding_the_bound_is_an_error_and_the_engine_goes_on(device):
    x = np.arange(24, dtype=np.float32).reshape(4, 6)
    engine = engine_of(engine_of(POSITIVES, device, max_dynamic_size=5).to_bytes(), device)
    with pytest.raises(qfuse.Error, match=r"(?s)NonZero.*exceeds 5.*--max-dynamic-size"):
        engine(x - 17)
    assert engine(x - 18)[1].tolist() == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("bound", [0, -1, 2**40])
def test_a_bound_beyond_the_limits_is_refused(bound):
    with pytest.raises(qfuse.Error, match=f"max_dynamic_size is {bound}; expected 1 to"):
        engine_of(POSITIVES, max_dynamic_size=bound)


def test_the_command_line_writes_the_real_shapes(tmp_path):
    x = floats(4, 6)
    onnx.save(POSITIVES, tmp_path / "model.onnx")
    np.save(tmp_path / "x.npy", x)
    words = ["run", "model.onnx", "--device=cpu", "--input=x.npy", "--output=y=y.npy"]
    subprocess.run([qfuse_program(), *words], cwd=tmp_path, check=True)
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), x[x > 0])


@on_each_device
def test_tensors_that_one_mask_filters_share_its_search(device):
    model = parse("""g (float[50] x, float[50, 4] y) => (float[A] a, float[B, 4] b) {
        zero = Constant<value_float = 0.0>()
        mask = Greater(x, zero)
        first = NonZero(mask)
        second = NonZero(mask)
        rows = Transpose(first)
        same_rows = Transpose(second)
        a = GatherND(x, rows)
        b = GatherND(y, same_rows)
    }""")
    runs = [{"x": floats(50, seed=seed) + seed, "y": floats(50, 4)} for seed in (0, 9)]
    engine = agrees(model, device, *runs, {"x": -np.ones(50, "f"), "y": floats(50, 4)})
    assert [layer["kind"] for layer in engine.explain_json()["layers"]].count("positions") == 1


@on_each_device
def test_k_may_be_an_input(device):
    model = parse("""
        best (float[3, 9] x, int64[1] k) => (float[3, ?] y, int64[3, ?] places) {
            y, places = TopK(x, k)
        }""")
    runs = [{"x": floats(3, 9), "k": np.array([k])} for k in (4, 9, 1, 0)]
    engine = agrees(model, device, *runs)
    with pytest.raises(qfuse.Error, match="k is negative, or exceeds axis"):
        engine(floats(3, 9), np.array([10]))


@on_each_device
def test_unique_rows_and_their_counts(device):
    model = parse("""
        unique (int64[12, 2] x) => (int64[?, 2] y, int64[?] first, int64[12] back, int64[?] count) {
            y, first, back, count = Unique<axis = 0>(x)
        }""")
    random = np.random.default_rng(0)
    agrees(model, device, *({"x": random.integers(0, top, (12, 2))} for top in (3, 1, 100)))


@on_each_device
@pytest.mark.parametrize("classes", [1, 3])
def test_suppression_of_many_boxes(device, classes):
    model = parse(f"""
        nms (float[2, 700, 4] boxes, float[2, {classes}, 700] scores) => (int64[?, 3] kept)
        <int64[1] most = {{90}}, float[1] overlap = {{0.3}}, float[1] least = {{0.5}}> {{
            kept = NonMaxSuppression<center_point_box = 1>(boxes, scores, most, overlap, least)
        }}""")
    boxes = np.random.default_rng(0).uniform(5, 40, (2, 700, 4)).astype(np.float32)
    boxes[..., :2] *= 4
    scores = floats(2, classes, 700)
    agrees(model, device, *({"boxes": boxes, "scores": scores + shift} for shift in (0, -2, -9)))


@on_each_device
@pytest.mark.parametrize("most", [45, 1000])
def test_suppression_along_a_row_of_boxes_that_each_hide_only_the_next(device, most):
    model = parse(f"""
        nms (float[1, 600, 4] boxes, float[1, 1, 600] scores) => (int64[?, 3] kept)
        <int64[1] most = {{{most}}}, float[1] overlap = {{0.5}}> {{
            kept = NonMaxSuppression(boxes, scores, most, overlap)
        }}""")
    left = np.arange(600, dtype=np.float32)
    feeds = {"boxes": np.stack([0 * left, left, 0 * left + 1, left + 4], -1)[None]}
    feeds["scores"] = (1000 - left)[None, None]
    kept = agrees(model, device, feeds).run(feeds)["kept"]
    assert kept[:, 2].tolist() == list(range(0, 600, 2))[:most]


@on_each_device
@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(
    "coordinates", ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
)
def test_a_resize_to_a_size_from_an_input(device, mode, coordinates):
    model = parse(f"""
        resize (float[1, 2, 8, 4] x, int64[2] size) => (float[1, 2, ?, ?] y)
        <int64[2] front = {{1, 2}}> {{
            sizes = Concat<axis = 0>(front, size)
            y = Resize<mode = "{mode}", coordinate_transformation_mode = "{coordinates}">(
                x, , , sizes)
        }}""")
    runs = [
        {"x": floats(1, 2, 8, 4), "size": np.array(size)} for size in [(16, 3), (1, 16), (2, 4)]
    ]
    agrees(model, device, *runs, max_dynamic_size=16)
    with pytest.raises(qfuse.Error, match=r"(?s)Resize.*give a bound with --max-dynamic-size"):
        engine_of(model)


@on_each_device
def test_a_range_and_a_constant_of_computed_sizes(device):
    model = parse("""
        ramp (int64 n) => (int64[?] ramp, float[?] zeros)
        <int64 first = {2}, int64 step = {3}, int64[1] axes = {0}> {
            ramp = Range(first, n, step)
            shape = Unsqueeze(n, axes)
            zeros = ConstantOfShape(shape)
        }""")
    agrees(model, device, *({"n": np.array(n)} for n in (9, 0, 20)), max_dynamic_size=20)


@on_each_device
@pytest.mark.parametrize("operator", ["GatherElements(x, i)", "ScatterElements(x, i, x)"])
def test_an_index_beyond_its_axis_is_an_error(device, operator):
    model = parse(f"pick (float[3] x, int64[3] i) => (float[3] y) {{ y = {operator} }}")
    engine = agrees(model, device, {"x": floats(3), "i": np.array([2, -3, 1])})
    with pytest.raises(qfuse.Error, match="index"):
        engine(floats(3), np.array([0, 3, 1]))
