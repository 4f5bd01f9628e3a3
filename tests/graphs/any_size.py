"""Small networks whose height and width are symbolic."""

from collections.abc import Callable

import numpy as np
import onnx

from tests.graphs.graph import Graph


def _images(g: Graph, channels: int = 3, axes: str = "HW") -> str:
    return str(g.input(1, channels, *[8] * len(axes), declared=["N", channels, *axes]))


def _size_of(g: Graph, x: str, channels: int) -> str:
    """The shape of `x` with other channels."""
    shape = g.op("Shape", x)
    return str(g.op("Concat", g.part(shape, 0, 1, 0), [channels], g.part(shape, 2, 4, 0), axis=0))


def detector() -> onnx.ModelProto:
    """INT8 with zero points, whose borders differ between odd and even sizes."""
    g = Graph()

    def layer(x: str, *shape: int, **attributes: object) -> str:
        return str(g.q(g.op("Relu", g.conv(x, *shape, **attributes)), 0.02, 9, np.uint8))

    x = layer(g.q(_images(g), 0.03, 120, np.uint8), 16, 3, 3, 3, strides=[2, 2])
    fine = layer(layer(x, 32, 16, 3, 3, strides=[2, 2]), 32, 32, 1, 1)
    fine = g.q(g.op("Add", fine, layer(layer(fine, 16, 32, 3, 3), 32, 16, 3, 3)), 0.04)
    pools = [layer(fine, 32, 32, 3, 3, strides=[2, 2])]
    for _ in range(2):
        pools.append(g.op("MaxPool", pools[-1], kernel_shape=[3, 3], pads=[1] * 4))
    coarse = layer(g.q(g.op("Concat", *pools, axis=1), 0.02, 9, np.uint8), 32, 96, 1, 1)
    fine = layer(layer(fine, 32, 1, 3, 3, group=32), 32, 32, 1, 1)
    heads = [g.op("Reshape", g.conv(level, 6, 32, 1, 1), [0, 6, -1]) for level in (fine, coarse)]
    return g.model(g.op("Concat", *heads, axis=2))


def transformer() -> onnx.ModelProto:
    """A block and the head of SegFormer."""
    g = Graph(opset=20)
    images = _images(g)

    def tokens(x: str) -> str:
        return str(g.op("Transpose", g.op("Reshape", x, [0, 0, -1]), perm=[0, 2, 1]))

    def norm(x: str) -> str:
        return str(g.op("LayerNormalization", x, g.random(32), g.random(32)))

    def heads(x: str, order: list[int]) -> str:
        x = g.op("Reshape", g.op("MatMul", x, g.weights(32, 32) / 2), [0, -1, 2, 16])
        return str(g.op("Transpose", x, perm=order))

    patches = g.float_conv(images, 32, 3, 7, 7, strides=[4, 4])

    def image(x: str, channels: int) -> str:
        x = g.op("Transpose", x, perm=[0, 2, 1])
        return str(g.op("Reshape", x, _size_of(g, patches, channels)))

    x = norm(tokens(patches))
    fewer = norm(tokens(g.op("Conv", image(x, 32), g.weights(32, 32, 2, 2), strides=[2, 2])))
    scores = g.op("MatMul", heads(x, [0, 2, 1, 3]), heads(fewer, [0, 2, 3, 1]))
    mixed = g.op("MatMul", g.op("Softmax", g.op("Mul", scores, 0.25)), heads(fewer, [0, 2, 1, 3]))
    mixed = g.op("Reshape", g.op("Transpose", mixed, perm=[0, 2, 1, 3]), [0, -1, 32])
    x = g.op("Add", x, g.op("MatMul", mixed, g.weights(32, 32)))
    hidden = image(g.op("MatMul", norm(x), g.weights(32, 64)), 64)
    hidden = g.op("Gelu", tokens(g.float_conv(hidden, 64, 1, 3, 3, group=64)))
    x = norm(g.op("Add", x, g.op("MatMul", hidden, g.weights(64, 32))))
    logits = g.float_conv(image(x, 32), 8, 32, 1, 1)
    return g.model(g.op("Resize", logits, "", "", _size_of(g, images, 8), mode="linear"))


def classifier() -> onnx.ModelProto:
    """Its global pools have the image for their window, and its head has one size only."""
    g = Graph()
    x = g.op("Relu", g.float_conv(_images(g), 32, 3, 7, 7, strides=[2, 2]))
    x = g.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    x = g.op("Conv", x, g.weights(32, 32, 3, 3), strides=[2, 2], auto_pad="SAME_UPPER")
    x = g.float_conv(x, 32, 1, 5, 5, group=32)
    gate = g.op("Relu", g.float_conv(g.op("GlobalAveragePool", x), 8, 32, 1, 1))
    x = g.op("Mul", x, g.op("Sigmoid", g.float_conv(gate, 32, 8, 1, 1)))
    x = g.op("Flatten", g.op("GlobalAveragePool", g.float_conv(x, 48, 32, 1, 1)))
    return g.model(g.op("Gemm", x, g.weights(48, 10)))


def volumes() -> onnx.ModelProto:
    """3D, with an InstanceNorm and a ConvTranspose."""
    g = Graph()
    x = g.float_conv(_images(g, 2, "DHW"), 16, 2, 3, 3, 3)
    x = g.op("Relu", g.op("InstanceNormalization", x, g.random(16), g.random(16)))
    x = g.float_conv(x, 16, 16, 3, 3, 3, strides=[2, 2, 2])
    x = g.float_conv(x, 16, 1, 3, 3, 3, group=16)
    return g.model(g.op("ConvTranspose", x, g.weights(16, 8, 2, 2, 2), strides=[2, 2, 2]))


def weights_from_the_size() -> onnx.ModelProto:
    """Sizes that share a kernel here must not share its weights or its tables."""
    g = Graph()
    x = _images(g, 16)
    height = g.op("Cast", g.part(g.op("Shape", x), 2, 3, 0), to=onnx.TensorProto.FLOAT)
    x = g.conv(x, 16, 16, 3, 3, w=g.op("Div", g.weights(16, 16, 3, 3), height))
    x = g.float_conv(g.op("Relu", x), 16, 16, 3, 3)
    return g.model(g.op("Mul", x, g.op("Mul", g.random(16, 1, 1), height)))


def _tokens(g: Graph, images: str) -> str:
    """N x pixels x channels."""
    return str(g.op("Transpose", g.op("Reshape", images, [0, 0, -1]), perm=[0, 2, 1]))


def _model(g: Graph, *outputs: str) -> onnx.ModelProto:
    return g.model(*(g.op("Cast", x, to=onnx.TensorProto.FLOAT) for x in outputs))


def best_anchors() -> onnx.ModelProto:
    """The ends of YOLO26 and RT-DETR, where the second axis counts anchors."""
    g = Graph(opset=18)
    anchors = _tokens(g, _images(g, 8))
    places = g.op("Range", 0, g.op("Gather", g.op("Shape", anchors), 1), 1)
    mask = g.op("Cast", g.op("Mod", places, 3), to=onnx.TensorProto.FLOAT)
    anchors = g.op("Mul", anchors, g.op("Unsqueeze", g.op("Add", mask, 1.0), [0, 2]))
    best = g.op("TopK", g.op("ReduceMax", anchors, [2], keepdims=0), [5], results=2)[1]
    rows = g.op("Tile", g.op("Unsqueeze", best, [2]), [1, 1, 8])
    return _model(
        g, g.op("GatherElements", anchors, rows, axis=1), g.op("Softmax", anchors, axis=1)
    )


def pyramid() -> onnx.ModelProto:
    """Its upsampled planes must fit the finer ones, as they do at multiples of 32."""
    g = Graph(opset=18)
    levels = [_images(g, 8)]
    for side in (8, 2, 2):
        window = {"kernel_shape": [side] * 2, "strides": [side] * 2, "ceil_mode": 1}
        levels.append(g.op("MaxPool", levels[-1], **window))
    x = levels[3]
    for finer in (levels[2], levels[1]):
        x = g.op("Add", g.op("Resize", x, "", [1.0, 1.0, 2.0, 2.0]), finer)
    scores = g.op("ReduceMax", _tokens(g, levels[3]), [2], keepdims=0)
    return g.model(x, g.op("TopK", scores, [5], results=2)[0])


def samples() -> onnx.ModelProto:
    """A warp, the deformable attention of each pixel, and a RoiAlign."""
    g = Graph()
    x = _images(g, 8)
    flow = g.op("Transpose", g.part(x, 0, 2, 1), perm=[0, 2, 3, 1])
    warped = g.op("GridSample", x, flow, padding_mode="reflection")
    points = g.op("Reshape", _tokens(g, x), [0, -1, 4, 2])
    weights = g.op("Unsqueeze", _tokens(g, g.part(x, 4, 8, 1)), [1])
    terms = g.op("Mul", g.op("GridSample", x, points), weights)
    boxes = [[1.0, 2.0, 9.5, 7.0], [0.0, 3.0, 30.0, 40.0]]
    regions = g.op("RoiAlign", x, boxes, [0, 0], output_height=2, output_width=3, sampling_ratio=2)
    return _model(g, warped, g.op("ReduceSum", terms, [3], keepdims=0), regions)


def products() -> onnx.ModelProto:
    """RAFT's correlation in INT8, a Gram matrix, and EfficientViT's linear attention."""
    g = Graph()
    x = _images(g, 96)
    planes, tokens = g.op("Reshape", x, [0, 0, -1]), _tokens(g, x)
    heads = g.op("Transpose", g.op("Reshape", x, [0, 6, 16, -1]), perm=[0, 1, 3, 2])
    positive = g.op("Sigmoid", heads)
    keys = g.op("Transpose", positive, perm=[0, 1, 3, 2])
    state = g.op("MatMul", keys, g.op("Pad", heads, [0] * 7 + [1], 1.0))
    sums = g.op("MatMul", positive, state)
    attended = g.op("Div", g.part(sums, 0, 16, 3), g.part(sums, 16, 17, 3))
    codes = g.q(x)
    correlation = g.op("MatMul", _tokens(g, codes), g.op("Reshape", codes, [0, 0, -1]))
    return _model(g, correlation, g.op("MatMul", planes, tokens), attended)


def lines() -> onnx.ModelProto:
    """Each row's places by rank, and the operators that take such integers."""
    g = Graph(opset=18)
    x = _images(g, 2)
    order = g.op("TopK", x, g.part(g.op("Shape", x), 3, 4, 0), results=2)[1]
    rows = g.op("Flatten", x, axis=3)
    return _model(
        g,
        g.op("ScatterND", rows, [[3], [0], [3]], g.part(rows, 4, 7, 0), reduction="add"),
        g.op("GatherElements", x, order, axis=3),
        g.op("ScatterElements", x, order, x, axis=3),
        g.op("ScatterElements", x, g.op("Div", order, 2), x, axis=3, reduction="add"),
        g.op("CumSum", x, 2),
        g.op("ReduceMean", order, [2]),
    )


def found_boxes() -> onnx.ModelProto:
    """Each pixel is a box with two scores."""
    g = Graph()
    x = _images(g, 6)
    scores = g.op("Reshape", g.part(x, 4, 6, 1), [0, 0, -1])
    kept = g.op("NonMaxSuppression", _tokens(g, g.part(x, 0, 4, 1)), scores, [9], [0.3], [0.5])
    return _model(g, kept, g.op("NonZero", g.op("Greater", g.op("Reshape", x, [-1]), 1.0)))


def layer_norm_of_rows() -> onnx.ModelProto:
    """A row's numbers are the norm's channels, so it has no flexible kernel."""
    g = Graph()
    x = g.float_conv(_images(g), 8, 3, 3, 3)
    ones = g.op("Expand", 1.0, g.part(g.op("Shape", x), 3, 4, 0))
    return g.model(g.op("LayerNormalization", x, g.op("CumSum", ones, 0)))


Maker = Callable[[], onnx.ModelProto]
