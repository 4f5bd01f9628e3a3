"""Under fp16, boxes and sampling positions are as exact as the halves that they come from."""

import numpy as np
import pytest

import qfuse
from tests.graphs.graph import Graph
from tests.graphs.judge import agrees, engine_of, on_each_device
from tests.graphs.transformers import layers_of

SIDE = 20
STRIDE = np.full((1, 1, SIDE * SIDE), 32, np.float32)
GRID = np.indices((SIDE, SIDE), np.float32).reshape(1, 2, -1) + 0.5


def head(g, channels):
    """Its numbers are exact in FP16, so that all error is the decoding's."""
    x = g.input(value=g.rng.integers(-4, 5, (1, 16, SIDE, SIDE)).astype(np.float32))
    weights = g.rng.integers(-4, 5, (channels, 16, 1, 1)).astype(np.float32) / 16
    return g.op("Reshape", g.op("Conv", x, weights), [1, channels, -1])


def distances_from_bins(g):
    """As in YOLOv8 and YOLO11."""
    bins = g.op("Transpose", g.op("Reshape", head(g, 64), [1, 4, 16, -1]), perm=[0, 2, 1, 3])
    steps = np.arange(16, dtype=np.float32).reshape(1, 16, 1, 1)
    sides = g.op("Reshape", g.op("Conv", g.op("Softmax", bins, axis=1), steps), [1, 4, -1])
    low, high = g.op("Sub", GRID, g.part(sides, 0, 2, 1)), g.op("Add", GRID, g.part(sides, 2, 4, 1))
    box = [g.op("Div", g.op("Add", low, high), 2.0), g.op("Sub", high, low)]
    return g.op("Mul", g.op("Concat", *box, axis=1), STRIDE)


def offsets_from_anchors(g):
    """As in YOLOv5."""
    shares = g.op("Sigmoid", head(g, 4))
    centres = g.op("Mul", g.op("Add", g.op("Mul", g.part(shares, 0, 2, 1), 2.0), GRID), STRIDE)
    sizes = g.op("Mul", g.op("Pow", g.op("Mul", g.part(shares, 2, 4, 1), 2.0), 2.0), 300.0)
    return g.op("Concat", centres, sizes, axis=1)


def shares_of_the_image(g):
    """As in the DETRs."""
    shares = g.op("Gather", g.op("Sigmoid", head(g, 4)), np.arange(0, 400, 3), axis=2)
    return g.op("Mul", shares, 640.0)


@on_each_device
@pytest.mark.parametrize("decode", [distances_from_bins, offsets_from_anchors, shares_of_the_image])
def test_boxes_stay_within_a_tenth_of_a_pixel(device, decode):
    g = Graph()
    model = g.model(decode(g))
    exact, halves = engine_of(model, device), engine_of(model, device, fp16=True)
    assert halves.explain_json()["layers"][1]["precision"] == "fp16"
    np.testing.assert_allclose(halves(*g.feeds.values()), exact(*g.feeds.values()), 0, atol=0.1)
    assert halves.check(*g.feeds.values())


@on_each_device
@pytest.mark.parametrize(
    ("weights", "layers"),
    [
        (np.arange(16), 1),
        (np.arange(16) * -0.25, 1),
        (np.arange(16) + 1, 2),
        (np.arange(16) ** 2, 2),
    ],
)
def test_bins_with_even_steps_from_zero_need_no_softmax_in_memory(device, weights, layers):
    g = Graph()
    shares = g.op("Softmax", g.input(value=g.random(2, 16, 4, 30, scale=20)), axis=1)
    model = g.model(g.op("Conv", shares, weights.astype("f").reshape(1, 16, 1, 1), [0.5]))
    assert len(agrees(model, device, g.feeds).explain_json()["layers"]) == layers


@on_each_device
def test_the_scores_of_each_level_leave_their_convolution_finished(device):
    g = Graph()
    levels = [g.float_conv(g.input(2, 16, side, side), 24, 16, 1, 1) for side in (8, 4)]
    scores = g.op("Concat", *(g.op("Reshape", x, [0, 24, -1]) for x in levels), axis=2)
    model = g.model(g.op("Mul", g.op("Sigmoid", scores), g.random(24, 1)))
    layers = agrees(model, device, g.feeds).explain_json()["layers"]
    finishing = [layer["kind"] for layer in layers if "Sigmoid_5" in layer["nodes"]]
    assert finishing == ["convolution"] * 2


@pytest.mark.parametrize("target", ["sm_75", "sm_90"])
def test_bins_become_boxes_in_one_launch(target):
    g = Graph()
    model = g.model(distances_from_bins(g))

    def kinds(**options):
        engine = qfuse.build(model, target=target, fp16=True, **options)
        return [layer["kind"] for layer in engine.explain_json()["layers"]]

    assert kinds()[1:] == ["convolution", "box_decode"]
    assert len(kinds(disabled_passes=["fuse_box_decode"])) > len(kinds())


def anchor_head(side, fields):
    """As Ultralytics exports YOLOv5."""
    g = Graph()
    logits = g.float_conv(g.input(3, 32, side, side), 3 * fields, 32, 1, 1)
    logits = g.op("Reshape", logits, [0, 3, fields, side, side])
    rows = g.op("Sigmoid", g.op("Transpose", logits, perm=[0, 1, 3, 4, 2]))
    grid = np.indices((side, side), np.float32).transpose(1, 2, 0) - 0.5
    anchors = np.float32([10, 13, 62, 45, 373, 326]).reshape(3, 1, 1, 2)
    centres = g.op("Mul", g.op("Add", g.op("Mul", g.part(rows, 0, 2, 4), 2.0), grid), 32.0)
    sizes = g.op("Mul", g.op("Pow", g.op("Mul", g.part(rows, 2, 4, 4), 2.0), 2.0), anchors)
    boxes = g.op("Concat", centres, sizes, g.part(rows, 4, fields, 4), axis=4)
    return g.model(g.op("Reshape", boxes, [0, -1, fields])), g.feeds


def test_a_head_with_anchors_decodes_its_own_boxes():
    model, _ = anchor_head(20, 85)
    fused = layers_of(model)
    assert fused[-1]["kernel"].startswith("anchor_gemm")
    assert len(fused) == len(layers_of(model, disabled_passes=["fuse_box_decode"])) - 1


def test_a_head_with_anchors_compiles_for_hopper():
    model, _ = anchor_head(20, 85)
    assert b"anchor_gemm" in qfuse.build(model, target="sm_90", fp16=True).to_bytes()


@on_each_device
@pytest.mark.parametrize(("side", "fields"), [(20, 85), (13, 6), (7, 117)])
def test_a_head_with_anchors_keeps_its_results(device, side, fields):
    model, feeds = anchor_head(side, fields)
    agrees(model, device, feeds, bound=2e-3, fp16=True)


@on_each_device
def test_the_steps_of_an_optical_flow_are_added_to_positions_in_fp32(device):
    """As in RAFT. At 1,500, a half's step is a whole pixel."""
    g = Graph()
    positions = g.op("Add", head(g, 2), GRID + 1500)
    flow = g.op("Conv", g.op("Sub", positions, GRID + 1500), g.weights(4, 2, 1))
    points = g.op("Reshape", g.op("Transpose", positions, perm=[0, 2, 1]), [1, 1, -1, 2])
    grid = g.op("Sub", g.op("Div", points, np.float32([1000, 1500])), 1.0)
    samples = g.op("GridSample", g.input(1, 1, 3, 2000), grid)
    agrees(g.model(samples, flow), device, g.feeds, fp16=True, bound=2e-3)
