"""Small graphs in the forms that people deploy: files, types, ends of detectors and rare layers."""

from functools import partial

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator
from onnxruntime.quantization import QuantType, quantize_dynamic

import qfuse
from tests.graphs.graph import Graph
from tests.graphs.judge import agrees, on_each_device

pytestmark = on_each_device

ROUNDED = 1e-2  # A computed value near a tie may get the next code.


def branch(kind, *inputs, **attributes):
    """A subgraph of one node, which reads tensors of the graph around it."""
    result = f"{kind}_of_{inputs[0]}"
    end = helper.make_tensor_value_info(result, TensorProto.FLOAT, None)
    node = helper.make_node(kind, inputs, [result], **attributes)
    return helper.make_graph([node], result, [], [end])


def planned(model, launches):
    """On sm_90 every convolution runs in INT8, and there are at most so many launches."""
    layers = qfuse.build(model, target="sm_90").explain_json()["layers"]
    # A layer's precision alone does not tell: a separable layer has that of its 1x1 convolution.
    kinds = {(at["precision"], conv["weight_type"]) for at in layers for conv in at["convolutions"]}
    codes = {("int8", weights) for weights in ("int8", "uint8", "int4")}
    assert kinds and kinds <= codes, f"precisions and weights are {sorted(kinds)}"
    count = len(layers)
    assert count <= launches, f"{count} launches, not {launches}"


def efficient_nms(boxes, scores, threshold, overlap, limit):
    """EfficientNMS_TRT on corner boxes: counts, then boxes, scores and classes padded with 0."""
    batch = len(boxes)
    counts, classes = np.zeros((batch, 1), np.int32), np.zeros((batch, limit), np.int32)
    corners, best = np.zeros((batch, limit, 4), np.float32), np.zeros((batch, limit), np.float32)

    def iou(a, b):
        common = np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0).prod()
        return common / ((a[2:] - a[:2]).prod() + (b[2:] - b[:2]).prod() - common)

    for n in range(batch):
        for flat in np.argsort(-scores[n], axis=None):
            (i, c), k = divmod(flat, scores.shape[2]), counts[n, 0]
            if k == limit or scores[n, i, c] < threshold:
                break
            rivals = corners[n, :k][classes[n, :k] == c]
            if all(iou(boxes[n, i], rival) < overlap for rival in rivals):
                corners[n, k], best[n, k], classes[n, k] = boxes[n, i], scores[n, i, c], c
                counts[n] += 1
    return [counts, corners, best, classes]


def corner_boxes(g, *shape):
    start = g.rng.uniform(0, 24, (*shape, 2))
    return np.concatenate([start, start + g.rng.uniform(8, 20, start.shape)], -1, dtype=np.float32)


def test_depthwise_input_with_a_scale_for_each_channel(device):
    """NNCF quantizes a depthwise convolution's input by channel."""
    g = Graph()
    x = g.op("Relu", g.conv(g.q(g.input(1, 32, 28, 28)), 64, 32, 1, 1))
    x = g.q(x, g.rng.uniform(0.01, 0.03, 64), codes=np.uint8, axis=1)
    x = g.op("Relu", g.conv(x, 64, 1, 3, 3, group=64))
    model = g.model(g.conv(g.q(x, 0.02, codes=np.uint8), 32, 64, 1, 1))
    agrees(model, device, g.feeds, bound=ROUNDED)
    planned(model, launches=4)


def test_weights_scaled_after_their_dq(device):
    """A gain for each filter stands between the DQ and the Conv."""
    g = Graph()
    w = g.op("Mul", g.weight_codes(64, 32, 3, 3), 1 + g.random(64, 1, 1, 1, scale=0.2))
    x = g.op("Relu", g.conv(g.q(g.input(1, 32, 28, 28)), 64, 32, 3, 3, w=w))
    model = g.model(g.conv(g.q(x), 32, 64, 3, 3))
    agrees(model, device, g.feeds, bound=ROUNDED)
    planned(model, launches=3)


def test_dynamic_quantization(device, tmp_path):
    """ONNX Runtime's quantize_dynamic."""
    g = Graph()
    x = g.input(1, 32, 20, 20)
    for k in (3, 1, 3, 1):
        x = g.silu(g.float_conv(x, 32, 32, k, k))
    quantize_dynamic(g.model(x), tmp_path / "dynamic.onnx", weight_type=QuantType.QUInt8)
    model = onnx.load(tmp_path / "dynamic.onnx")
    agrees(model, device, g.feeds, bound=2 * ROUNDED)
    planned(model, launches=16)


def test_channel_shuffle_spelled_with_gather(device):
    """ShuffleNetV2 as its authors export it."""
    g = Graph()
    x = g.op("Relu", g.conv(g.q(g.input(1, 32, 14, 14)), 64, 32, 1, 1))
    for _ in range(2):
        x = g.op("Transpose", g.op("Reshape", g.q(x), [32, 2, 196]), perm=[1, 0, 2])
        x = g.op("Reshape", x, [2, 1, 32, 14, 14])
        kept, x = g.op("Gather", x, 0), g.op("Gather", x, 1)
        x = g.op("Relu", g.conv(g.q(x), 32, 32, 3, 3))
        x = g.op("Concat", kept, x, axis=1)
    model = g.model(g.conv(g.q(x), 32, 64, 1, 1))
    agrees(model, device, g.feeds, bound=ROUNDED)
    planned(model, launches=9)  # as with a Reshape, Transpose, Reshape and Split


def test_opset_9(device):
    """Older detectors have Upsample, and attributes where later opsets have inputs."""
    g = Graph(opset=9)
    x = g.op("Pad", g.input(1, 3, 15, 15), pads=[0, 0, 0, 0, 0, 0, 1, 1], value=0.5)
    x = g.op("Clip", g.float_conv(x, 8, 3, 3, 3, strides=[2, 2]), min=0.0, max=1.5)
    x = g.op("Upsample", x, [1.0, 1.0, 2.0, 2.0], mode="linear")
    x = g.op("Slice", x, starts=[2], ends=[6], axes=[1])
    agrees(g.model(g.op("Softmax", x, axis=2)), device, g.feeds)


def test_if_on_a_shape(device):
    """PyTorch exports squeeze(1) under symbolic sizes as an If, whose condition is a shape."""
    g = Graph()
    x = g.conv(g.q(g.input(2, 16, 12, 20, declared=["N", 16, "H", "W"])), 1, 16, 3, 3)
    single = g.op("Equal", g.op("Gather", g.op("Shape", x), [1]), [1])
    squeezed, same = branch("Squeeze", x, g.name([1])), branch("Identity", x)
    agrees(g.model(g.op("If", single, then_branch=squeezed, else_branch=same)), device, g.feeds)


def test_local_functions(device):
    """A block is a function of the model, called twice with different attributes."""
    g = Graph()
    g.functions.append(
        onnx.parser.parse_function("""
            <domain: "blocks", opset_import: ["": 17]>
            Block <slope> (x, w) => (y) {
                sums = Conv <pads = [1, 1, 1, 1]> (x, w)
                y = LeakyRelu <alpha: float = @slope> (sums)
            }""")
    )
    x = g.input(1, 16, 14, 14)
    for slope in (0.1, 0.4):
        x = g.op("Block", g.q(x), g.weight_codes(16, 16, 3, 3), domain="blocks", slope=slope)
    model = g.model(x)
    agrees(model, device, g.feeds, bound=ROUNDED)
    planned(model, launches=3)


def test_file_optimized_by_onnx_runtime(device):
    """Some models are published only after ONNX Runtime's fusions."""
    g = Graph()
    fused = {"domain": "com.microsoft", "activation": "LeakyRelu"}
    x, w = g.input(1, 8, 12, 12), g.weights(16, 8, 3, 3)
    x = g.op("FusedConv", x, w, g.random(16), activation_params=[0.2], **fused)
    x = g.op("QuickGelu", x, alpha=1.0, domain="com.microsoft")
    x, w = g.op("Flatten", g.op("GlobalAveragePool", x)), g.weights(10, 16)
    x = g.op("FusedGemm", x, w, g.random(10), transB=1, activation_alpha=0.1, **fused)
    agrees(g.model(x), device, g.feeds)


def test_16_bit_activations(device):
    """Mixed precision keeps a sensitive tensor in UINT16 codes."""
    g = Graph(opset=21)
    x = g.conv(g.q(g.input(1, 16, 14, 14)), 16, 16, 3, 3)
    x = g.conv(g.q(x, 2e-4, 30000, np.uint16), 8, 16, 1, 1)
    agrees(g.model(x), device, g.feeds)


def test_4_bit_weights(device):
    """INT4 codes fit INT8, so the layer can run on the kernels that exist."""
    g = Graph(opset=21)
    w = g.weight_codes(32, 32, 3, 3, top=7, codes=helper.tensor_dtype_to_np_dtype(TensorProto.INT4))
    model = g.model(g.conv(g.q(g.input(1, 32, 14, 14)), 32, 32, 3, 3, w=w))
    agrees(model, device, g.feeds)
    planned(model, launches=2)


def test_float64_normalization(device):
    """A mean and a deviation that came from NumPy make the first nodes float64."""
    g = Graph()
    x = g.input(value=g.rng.integers(0, 256, (1, 3, 16, 16), np.uint8))
    x = g.op("Sub", g.op("Cast", x, to=TensorProto.DOUBLE), g.rng.uniform(100, 130, (3, 1, 1)))
    x = g.op("Cast", g.op("Div", x, np.float64(58)), to=TensorProto.FLOAT)
    agrees(g.model(g.float_conv(x, 8, 3, 3, 3)), device, g.feeds)


def test_best_boxes_by_gather_elements(device):
    """A head without NMS, as in YOLOv10, picks its best anchors with TopK and GatherElements."""
    g = Graph()
    x = g.op("Reshape", g.conv(g.q(g.input(2, 32, 8, 8)), 10, 32, 1, 1), [2, 10, 64])
    x = g.op("Transpose", x, perm=[0, 2, 1])
    best = g.op("ReduceMax", g.part(x, 4, 10, axis=2), axes=[2], keepdims=0)
    _, anchors = g.op("TopK", best, [12], results=2)
    anchors = g.op("Tile", g.op("Unsqueeze", anchors, [2]), [1, 1, 10])
    agrees(g.model(g.op("GatherElements", x, anchors, axis=1)), device, g.feeds)


def test_assignment_to_a_slice(device):
    """`y[..., 2:3] = atan(y[..., 2:3])` in a decoder becomes a ScatterND with constant indices."""
    g = Graph()
    x = g.op("Transpose", g.conv(g.q(g.input(1, 32, 6, 6)), 8, 32, 1, 1), perm=[0, 2, 3, 1])
    places = np.stack(np.indices((1, 6, 6, 8)), -1)[:, :, :, 2:3]
    x = g.op("ScatterND", x, places, g.op("Atan", g.part(x, 2, 3, axis=3)))
    agrees(g.model(x), device, g.feeds)


def test_non_max_suppression(device):
    """NonZero, GatherND and NonMaxSuppression: the length of the output depends on the data."""
    g = Graph()
    boxes, scores = g.input(value=corner_boxes(g, 80)), g.op("Sigmoid", g.input(80))
    likely = g.op("Transpose", g.op("NonZero", g.op("Greater", scores, 0.4)))
    boxes, scores = g.op("GatherND", boxes, likely), g.op("GatherND", scores, likely)
    batched = g.op("Unsqueeze", boxes, [0]), g.op("Unsqueeze", scores, [0, 1])
    kept = g.part(g.op("NonMaxSuppression", *batched, [50], [0.45]), 2, 3, axis=1)
    agrees(g.model(g.op("GatherND", boxes, kept)), device, g.feeds)


def test_efficient_nms_plugin(device):
    """Detectors exported for TensorRT end in this node. Its outputs have fixed sizes."""
    g = Graph()
    boxes, scores = corner_boxes(g, 2, 60), g.rng.random((2, 60, 3), np.float32)
    outputs = g.op(
        "EfficientNMS_TRT", g.input(value=boxes), g.input(value=scores), results=4, domain="TRT",
        plugin_version="1", background_class=-1, box_coding=0, score_activation=0,
        score_threshold=0.8, iou_threshold=0.45, max_output_boxes=40,
    )  # fmt: skip
    types = [TensorProto.INT32, TensorProto.FLOAT, TensorProto.FLOAT, TensorProto.INT32]
    wanted = efficient_nms(boxes, scores, threshold=0.8, overlap=0.45, limit=40)
    agrees(g.model(*outputs, types=types), device, g.feeds, expected=lambda _: wanted)


def test_roi_align(device):
    """The second stage of a detector, and the masks of a segmenter, read boxes of a feature map."""
    g = Graph()
    x, boxes = g.conv(g.q(g.input(2, 16, 12, 12)), 8, 16, 3, 3), g.input(value=corner_boxes(g, 5))
    size = {"output_height": 7, "output_width": 7, "spatial_scale": 0.25, "sampling_ratio": 0}
    agrees(g.model(g.op("RoiAlign", x, boxes, [0, 1, 1, 0, 1], **size)), device, g.feeds)


def test_weights_from_another_input(device):
    """A Siamese tracker correlates the search image with the template's features, by channel."""
    g = Graph()
    search = g.conv(g.q(g.input(1, 16, 15, 15)), 16, 16, 3, 3)
    template = g.op("Reshape", g.conv(g.q(g.input(1, 16, 5, 5)), 16, 16, 3, 3), [16, 1, 5, 5])
    agrees(g.model(g.op("Conv", search, template, group=16)), device, g.feeds)


def test_grid_sample_of_a_volume(device):
    """Registration warps a volume by the field that a convolution predicts."""
    g = Graph(opset=20)
    x = g.input(1, 4, 6, 8, 10)
    grid = g.op("Transpose", g.conv(g.q(x), 3, 4, 3, 3, 3), perm=[0, 2, 3, 4, 1])
    agrees(g.model(g.op("GridSample", x, grid, align_corners=1)), device, g.feeds)


def test_deformable_convolution(device):
    """DeformConv with predicted offsets and a mask."""
    g = Graph(opset=19)
    x = g.input(1, 4, 7, 7)
    offsets, mask = g.float_conv(x, 18, 4, 3, 3), g.op("Sigmoid", g.float_conv(x, 9, 4, 3, 3))
    y = g.op("DeformConv", x, g.weights(6, 4, 3, 3), offsets, g.random(6), mask, pads=[1] * 4)
    model = g.model(y)
    agrees(model, device, g.feeds, expected=partial(ReferenceEvaluator(model).run, None))


def test_bidirectional_lstm(device):
    """A text recognizer reads the columns of its last feature map in both directions."""
    g = Graph()
    x = g.op("ReduceMean", g.conv(g.q(g.input(2, 8, 4, 20)), 16, 8, 3, 3), axes=[2], keepdims=0)
    weights = [g.random(2, *shape, scale=0.3) for shape in [(48, 16), (48, 12), (96,)]]
    x = g.op("Transpose", x, perm=[2, 0, 1])
    y = g.op("LSTM", x, *weights, hidden_size=12, direction="bidirectional")
    agrees(g.model(y), device, g.feeds)


def test_attention_and_text_head(device):
    """An open-vocabulary detector: positions by CumSum, Attention under a Trilu mask, and the
    Einsum of normalized features with class embeddings."""
    g = Graph(opset=23)
    x = g.op("Reshape", g.conv(g.q(g.input(1, 16, 4, 5)), 16, 16, 1, 1), [1, 2, 8, 20])
    x = g.op("Transpose", x, perm=[0, 1, 3, 2])
    x = g.op("Add", x, g.op("CumSum", g.input(value=g.random(20, 1, scale=0.1)), 0))
    x = g.op("Attention", x, x, x, g.op("Trilu", g.input(20, 20)))
    x = g.op("LpNormalization", x, axis=-1)
    y = g.op("Einsum", x, g.input(5, 2, 8), equation="bhpc,khc->bkp")
    agrees(g.model(y), device, g.feeds)


@pytest.mark.parametrize("is_also_convolved", [False, True])
def test_a_transposed_product_that_is_reshaped_to_an_output(device, is_also_convolved):
    """A grid of points, as the function body of AffineGrid computes it."""
    g = Graph()
    points = g.op("Transpose", g.op("MatMul", g.input(2, 3, 4), g.input(4, 24)), perm=[0, 2, 1])
    outputs = [g.op("Reshape", points, [2, 4, 6, 3])]
    if is_also_convolved:
        outputs.append(g.float_conv(points, 8, 24, 1))
    agrees(g.model(*outputs), device, g.feeds)


def test_a_spelled_out_activation_of_a_concat_is_an_output(device):
    g = Graph()
    x = g.input(1, 16, 8, 8)
    joined = g.op("Concat", g.float_conv(x, 16, 16, 1, 1), g.float_conv(x, 8, 16, 3, 3), axis=1)
    agrees(g.model(g.silu(joined)), device, g.feeds)
