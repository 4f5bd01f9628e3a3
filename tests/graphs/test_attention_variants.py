"""Linear and deformable attention, each as one layer."""

import numpy as np
import pytest
import timm
import torch

import qfuse
from tests.graphs.graph import Graph
from tests.graphs.judge import agrees, engine_of, floats, on_each_device
from tests.graphs.transformers import HALVES, exported, kinds_of

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning"
)


def efficientvit_attention():
    torch.manual_seed(0)
    block = timm.models.efficientvit_mit.LiteMLA(32, 32, dim=16)
    return exported(block, torch.zeros(1, 32, 6, 7))


@on_each_device
@pytest.mark.parametrize("fp16", [False, True])
def test_linear_attention_is_one_layer(device, fp16):
    model = efficientvit_attention()
    runs = [{"x0": floats(batch, 32, 6, 7)} for batch in (2, 3)]
    assert agrees(model, device, *runs, fp16=fp16, bound=HALVES if fp16 else 1e-5).batch_is_dynamic
    assert kinds_of(model)[-2:] == ["attention", "convolution"]


def test_the_quantizer_keeps_linear_attention_whole():
    quantized = qfuse.quantize(efficientvit_attention(), floats(16, 32, 6, 7), device="cpu")
    assert kinds_of(quantized).count("attention") == 1


def linear_attention(g, *shape, appended=1.0):
    q, k, v = (g.input(*shape) for _ in range(3))
    keys, head = g.op("Transpose", g.op("Sigmoid", k), perm=[0, 1, 3, 2]), shape[-1]
    padded = g.op("Pad", v, [0] * 7 + [1], appended)
    sums = g.op("MatMul", g.op("Sigmoid", q), g.op("MatMul", keys, padded))
    return g.model(g.op("Div", g.part(sums, 0, head, 3), g.part(sums, head, head + 1, 3)))


@pytest.mark.parametrize(("appended", "is_merged"), [(1.0, True), (2.0, False)])
def test_only_a_column_of_ones_makes_linear_attention(appended, is_merged):
    g = Graph()
    model = linear_attention(g, 1, 2, 20, 16, appended=appended)
    agrees(model, "cpu", g.feeds)
    assert ("attention" in kinds_of(model)) == is_merged


@pytest.mark.parametrize(
    ("shape", "reason"), [((1, 2, 20, 72), "more than 64"), ((1, 1, 4096, 64), "so few heads")]
)
def test_a_linear_attention_that_stays_apart_gets_a_remark(shape, reason):
    g = Graph()
    missed = agrees(linear_attention(g, *shape), "cpu", g.feeds).explain_json()["missed"]
    assert any(reason in remark["reason"] for remark in missed), missed


class DeformableAttention(torch.nn.Module):
    """As the DETRs spell it: 2 heads of 24 numbers, and 3 points on each of two levels."""

    SIZES = (6, 8), (3, 4)

    def __init__(self):
        super().__init__()
        self.values, self.output = torch.nn.Linear(16, 48), torch.nn.Linear(48, 16)
        self.places, self.weights = torch.nn.Linear(16, 24), torch.nn.Linear(16, 12)

    def forward(self, queries, memory):
        count = queries.shape[1]
        levels = self.values(memory).unflatten(2, (2, 24)).split([48, 12], 1)
        grids = 2.4 * self.places(queries).sigmoid().reshape(-1, count, 2, 2, 3, 2) - 1.2
        weights = self.weights(queries).reshape(-1, count, 2, 6).softmax(-1)
        samples = [
            torch.nn.functional.grid_sample(
                level.flatten(2).transpose(1, 2).reshape(-1, 24, *size),
                grids[:, :, :, i].transpose(1, 2).flatten(0, 1),
                align_corners=False,
            )
            for i, (level, size) in enumerate(zip(levels, self.SIZES, strict=True))
        ]
        weights = weights.transpose(1, 2).reshape(-1, 1, count, 6)
        sums = (torch.stack(samples, -2).flatten(-2) * weights).sum(-1)
        return self.output(sums.reshape(-1, 48, count).transpose(1, 2))


@on_each_device
@pytest.mark.parametrize("fp16", [False, True])
def test_deformable_attention_is_one_layer_between_its_projections(device, fp16):
    torch.manual_seed(0)
    model = exported(DeformableAttention(), torch.zeros(2, 10, 16), torch.zeros(2, 60, 16))
    runs = [{"x0": floats(batch, 10, 16), "x1": floats(batch, 60, 16, seed=1)} for batch in (2, 3)]
    assert agrees(model, device, *runs, fp16=fp16, bound=HALVES if fp16 else 1e-5).batch_is_dynamic
    kinds = kinds_of(model, disabled_passes=["fuse_chain", "fuse_parallel"])
    conversions = ["pointwise"] * 2
    assert sorted(kinds) == ["deformable_attention", *["gemm"] * 4, *conversions, "softmax"]


def two_levels_of_samples(g, scale=1.0):
    """The inputs are each level's images and grid, and then the weights."""
    samples = []
    for gain in (1.0, scale):
        images = g.op("Mul", g.input(1, 4, 3, 3), gain)
        samples.append(g.op("GridSample", images, g.input(1, 5, 2, 2)))
    terms = g.op("Mul", g.op("Concat", *samples, axis=3), g.input(1, 1, 5, 4))
    model = g.model(g.op("Div", g.op("ReduceSum", terms, [3], keepdims=0), scale))
    assert "deformable_attention" in kinds_of(model)
    return model


@on_each_device
def test_a_nan_weight_of_a_point_outside_the_image_is_passed_on(device):
    g = Graph()
    model = two_levels_of_samples(g)
    g.feeds["x1"][0, 2, 0], g.feeds["x4"][0, 0, 2, 0] = 9, np.nan
    result = engine_of(model, device)(*g.feeds.values())
    assert np.isnan(result).all(1).tolist() == [[False, False, True, False, False]]


@on_each_device
def test_samples_of_a_later_level_beyond_half_precision_stay_in_fp32(device):
    g = Graph()
    agrees(two_levels_of_samples(g, 1e6), device, g.feeds, fp16=True, bound=HALVES)


def test_the_quantizer_keeps_deformable_attention_whole():
    torch.manual_seed(0)
    model = exported(DeformableAttention(), torch.zeros(2, 10, 16), torch.zeros(2, 60, 16))
    data = {"x0": floats(16, 10, 16), "x1": floats(16, 60, 16, seed=1)}
    quantized = qfuse.quantize(model, data, device="cpu", max_error=np.inf)
    assert kinds_of(quantized).count("deformable_attention") == 1
