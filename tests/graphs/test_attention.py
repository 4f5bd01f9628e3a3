"""Attention as one layer, and the moves of tokens around it."""

import numpy as np
import onnx
import pytest
import timm
import torch
from torch.nn.functional import scaled_dot_product_attention

import qfuse
from tests.graphs.graph import Graph
from tests.graphs.judge import agrees, engine_of, floats, on_each_device
from tests.graphs.transformers import HALVES, exported, kinds_of, layers_of

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning"
)


def moves_of(model, *disabled):
    """Of whole tokens, with those that would join a linear layer."""
    return kinds_of(model, disabled_passes=["fuse_tokens", *disabled]).count("gather")


def spelled_out(g, q, k, v, between=lambda scores: scores, axis=-1):
    scores = g.op("MatMul", q, g.op("Transpose", k, perm=[0, 1, 3, 2]))
    return g.op("MatMul", g.op("Softmax", between(scores), axis=axis), v)


@on_each_device
@pytest.mark.parametrize("fp16", [False, True])
def test_a_vision_transformer_moves_no_heads(device, fp16):
    torch.manual_seed(0)
    network = timm.models.VisionTransformer(48, 16, embed_dim=64, depth=2, num_heads=2)
    torch.nn.init.normal_(network.cls_token)
    model = exported(network, torch.zeros(1, 3, 48, 48))
    runs = [{"x0": floats(batch, 3, 48, 48)} for batch in (2, 3)]
    engine = agrees(model, device, *runs, fp16=fp16, bound=HALVES if fp16 else 1e-5)
    assert engine.batch_is_dynamic
    layers = layers_of(model)
    kinds = [layer["kind"] for layer in layers]
    at = kinds.index("attention")
    assert kinds[at - 1 : at + 2] == ["chain", "attention", "gemm"]
    assert not any(layer["kernel"].startswith("general") for layer in layers)


@on_each_device
@pytest.mark.parametrize("fp16", [False, True])
def test_heads_in_an_images_channels_stay_channels_last(device, fp16):
    """As in YOLO11: the values also pass through a depthwise convolution."""
    g = Graph()
    x = g.input(2, 16, 5, 7, declared=["batch", 16, 5, 7])
    heads = g.op("Reshape", g.float_conv(x, 128, 16, 1, 1), [-1, 2, 64, 35])
    q, k, v = (g.part(heads, *part, 2) for part in [(0, 16), (16, 32), (32, 64)])
    scores = g.op("MatMul", g.op("Transpose", q, perm=[0, 1, 3, 2]), k)
    weights = g.op("Transpose", g.op("Softmax", scores, axis=-1), perm=[0, 1, 3, 2])
    mixed, values = (g.op("Reshape", y, [-1, 64, 5, 7]) for y in (g.op("MatMul", v, weights), v))
    positions = g.float_conv(values, 64, 1, 3, 3, group=64)
    model = g.model(g.float_conv(g.op("Add", mixed, positions), 16, 64, 1, 1))

    runs = [{name: floats(batch, 16, 5, 7) for name in g.feeds} for batch in (2, 3)]
    assert agrees(model, device, *runs, fp16=fp16, bound=HALVES if fp16 else 1e-5).batch_is_dynamic
    kernels = [layer["kernel"].split()[0] for layer in layers_of(model)]
    assert kernels[2:] == ["pointwise", "depthwise", "attention", "chain"]


@on_each_device
def test_shifted_windows_take_one_move_each_way(device):
    torch.manual_seed(0)
    block = timm.models.swin_transformer.SwinTransformerBlock(
        32, (8, 12), 2, window_size=4, shift_size=2
    )
    model = exported(block, torch.zeros(1, 8, 12, 32))
    runs = [{"x0": floats(batch, 8, 12, 32)} for batch in (1, 3)]
    assert agrees(model, device, *runs, fp16=True, bound=HALVES).batch_is_dynamic
    assert kinds_of(model) == ["gather", "chain", "attention", "gemm", "chain"]
    assert moves_of(model) == 2


def window_blocks():
    torch.manual_seed(0)
    block = timm.models.swin_transformer.SwinTransformerBlock
    blocks = [block(32, (8, 12), 2, window_size=4, shift_size=shift) for shift in (0, 2, 0)]
    for norm in torch.nn.Sequential(*blocks).modules():
        if isinstance(norm, torch.nn.LayerNorm):
            torch.nn.init.normal_(norm.weight, 1, 0.3)
    return exported(torch.nn.Sequential(*blocks), torch.zeros(1, 8, 12, 32))


@on_each_device
def test_tokens_stay_in_their_windows_until_the_next_block(device):
    model = window_blocks()
    runs = [{"x0": floats(batch, 8, 12, 32)} for batch in (2, 3)]
    assert agrees(model, device, *runs, bound=1e-5).batch_is_dynamic
    assert moves_of(model) == 4
    assert moves_of(model, "keep_rows_reordered") == 6


def test_check_follows_quantized_tokens_into_their_windows():
    quantized = qfuse.quantize(window_blocks(), floats(16, 8, 12, 32), device="cpu")
    assert moves_of(quantized) == 4
    check = engine_of(quantized).check(floats(1, 8, 12, 32))
    assert check, str(check)
    assert str(check).count("fc1") >= 3


@on_each_device
def test_images_become_tokens_and_images_again_without_a_copy(device):
    g = Graph()
    image = g.float_conv(g.input(2, 16, 6, 10), 32, 16, 3, 3)
    tokens = g.op("Transpose", g.op("Reshape", image, [0, 32, 60]), perm=[0, 2, 1])
    tokens = g.op(
        "Add",
        tokens,
        g.op("MatMul", g.op("Tanh", g.op("MatMul", tokens, g.weights(32, 48))), g.weights(48, 32)),
    )
    image = g.op("Reshape", g.op("Transpose", tokens, perm=[0, 2, 1]), [0, 32, 6, 10])
    model = g.model(
        g.float_conv(g.op("Concat", image, g.float_conv(image, 16, 32, 3, 3), axis=1), 8, 48, 3, 3)
    )
    agrees(model, device, g.feeds)
    kinds = kinds_of(model, disabled_passes=["fuse_chain"])
    assert kinds[1:] == ["convolution", "gemm", "gemm", "convolution", "convolution"]


@on_each_device
def test_pytorchs_module_with_a_mask_for_each_sample(device):
    class Cross(torch.nn.MultiheadAttention):
        def forward(self, x, memory, hidden):
            return super().forward(x, memory, memory, key_padding_mask=hidden > 0.5)[0]

    torch.manual_seed(0)
    feeds = {"x0": floats(2, 9, 32), "x1": floats(2, 70, 32, seed=1), "x2": floats(2, 70, seed=2)}
    model = exported(Cross(32, 2, batch_first=True), *map(torch.from_numpy, feeds.values()))
    agrees(model, device, feeds, fp16=True, bound=HALVES)
    assert "softmax" not in kinds_of(model)


@on_each_device
def test_a_causal_mask_and_a_scale(device):
    class Causal(torch.nn.Module):
        def forward(self, q, k, v):
            return scaled_dot_product_attention(q, k, v, is_causal=True, scale=0.3)

    feeds = {f"x{i}": floats(1, 2, 150, 16, seed=i) for i in range(3)}
    model = exported(Causal(), *map(torch.from_numpy, feeds.values()))
    agrees(model, device, feeds, fp16=True, bound=HALVES)
    assert kinds_of(model) == ["pointwise"] * 3 + ["attention"]  # Those round the inputs.


@on_each_device
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_the_operator_gives_zeros_for_a_query_that_sees_nothing(device, dtype):
    g = Graph(opset=23)
    sides = [g.input(value=g.random(2, 4, 40, 32).astype(dtype)) for _ in range(3)]
    visible = g.rng.random((40, 40)) < 0.5
    visible[7] = False
    kind = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    model = g.model(g.op("Attention", *sides, visible), types=[kind])
    tensors = [torch.from_numpy(x).float() for x in g.feeds.values()]
    expected = scaled_dot_product_attention(*tensors, torch.from_numpy(visible)).numpy()
    result = engine_of(model, device)(*g.feeds.values())
    np.testing.assert_allclose(result, expected, atol=3e-3 if dtype == np.float16 else 1e-5)
    assert not result[:, :, 7].any()
    (layer,) = qfuse.build(model, target="sm_90").explain_json()["layers"]
    assert layer["kernel"].startswith("attention" if dtype == np.float16 else "general_attention")


@on_each_device
@pytest.mark.parametrize("fp16", [False, True])
@pytest.mark.parametrize(
    ("mask", "is_guarded", "hidden_row"),
    [(-np.inf, False, np.nan), (-np.inf, True, 0), (np.finfo("f").min, False, 49.5)],
)
def test_a_row_that_is_hidden_altogether(device, fp16, mask, is_guarded, hidden_row):
    g = Graph()
    q, k = g.input(1, 1, 3, 16), g.input(1, 1, 100, 16)
    v = g.input(value=np.arange(100, dtype="f").repeat(16).reshape(1, 1, 100, 16))
    bias = np.full((3, 100), mask, "f")
    bias[0, 99] = bias[2, 0] = 0
    scores = g.op("MatMul", q, g.op("Transpose", k, perm=[0, 1, 3, 2]))
    weights = g.op("Softmax", g.op("Add", scores, bias))
    if is_guarded:
        weights = g.op("Where", g.op("IsNaN", weights), 0.0, weights)
    engine = engine_of(g.model(g.op("MatMul", weights, v)), device, fp16=fp16)
    assert engine.explain_json()["layers"][-1]["kind"] == "attention"
    np.testing.assert_allclose(engine(*g.feeds.values())[0, 0, :, 0], [99, hidden_row, 0], 1e-6)


@on_each_device
@pytest.mark.parametrize("fp16", [False, True])
def test_huge_scores_pick_the_best_key(device, fp16):
    g = Graph()
    keys = np.eye(128, dtype="f")[None, None] * 60000
    best = g.rng.integers(0, 128, 20)
    sides = g.input(value=keys[:, :, best]), g.input(value=keys), g.input(1, 1, 128, 16)
    result = engine_of(g.model(spelled_out(g, *sides)), device, fp16=fp16)(*g.feeds.values())
    np.testing.assert_allclose(result, g.feeds["x2"][:, :, best], 1e-3)


@pytest.mark.parametrize(
    ("spelling", "reason"),
    [
        (lambda g: {"between": lambda x: g.op("Tanh", x)}, "Tanh 'Tanh_2' stands between"),
        (lambda g: {"between": g.q}, "DequantizeLinear_3' stands between"),
        (lambda g: {"axis": 2}, "no Softmax over the keys"),
    ],
)
def test_a_spelling_that_is_missed_gets_a_remark(spelling, reason):
    g = Graph()
    model = g.model(spelled_out(g, *(g.input(1, 2, 20, 16) for _ in range(3)), **spelling(g)))
    missed = agrees(model, "cpu", g.feeds, bound=1e-2).explain_json()["missed"]
    assert any(reason in remark["reason"] for remark in missed), missed


def test_the_quantizer_leaves_the_queries_and_keys_in_float():
    torch.manual_seed(0)
    model = exported(torch.nn.Sequential(timm.layers.Attention(64, 2)), torch.zeros(1, 20, 64))
    quantized = qfuse.quantize(model, floats(16, 20, 64), device="cpu")
    layers = layers_of(quantized, shapes=(4, 20, 64))
    assert [(layer["kind"], layer["precision"]) for layer in layers[1:]] == [
        ("gemm", "int8"),
        ("attention", "fp16"),
        ("gemm", "int8"),
    ]


@on_each_device
def test_pixels_are_sorted_into_patches_and_back_by_one_gather_each(device):
    torch.manual_seed(0)
    block = timm.models.mobilevit.MobileVitBlock(
        16, transformer_dim=32, transformer_depth=1, patch_size=2
    )
    model = exported(block, torch.zeros(1, 16, 6, 8))
    runs = [{"x0": floats(batch, 16, 6, 8)} for batch in (2, 3)]
    assert agrees(model, device, *runs, bound=1e-5).batch_is_dynamic
    kinds = kinds_of(model, shapes=(2, 16, 6, 8), disabled_passes=["fuse_tokens"])
    assert (kinds.count("gather"), kinds.count("pointwise")) == (2, 2)  # Those copy the input.
