"""Cases that take frames. ONNX Runtime lacks their first node, so only `check` judges them."""

import numpy as np
from onnx import TensorProto, helper

DOMAIN = "qfuse"


def take_frames(s, case):
    """Puts frames of a random size and format before the only input, of N x C x H x W floats."""
    [port] = case.model.graph.input
    batch, channels, *size = case.feeds.pop(port.name).shape
    pixels = s.pick("rgb", "bgr", "nv12", "nv12-709")
    height, width = 2 * s.between(1, 40), 2 * s.between(1, 40)
    rows, row_bytes = (height * 3 // 2, width) if "nv12" in pixels else (height, 3 * width)
    shape = [batch, rows, row_bytes + s.between(0, 9)]
    case.feeds["frames"] = s.random.integers(0, 256, shape, np.uint8)

    fitting = helper.make_node(
        "FitFrame",
        ["frames"],
        [port.name],
        domain=DOMAIN,
        pixels=pixels,
        width=width,
        fit=s.pick("crop", "stretch", "letterbox"),
        size=size,
        channels="grey" if channels == 1 else s.pick("rgb", "bgr"),
        scale=[1 / 64] * channels,
        bias=[-2.0] * channels,
    )
    case.model.graph.node.insert(0, fitting)
    case.model.opset_import.append(helper.make_opsetid(DOMAIN, 1))
    declared = ["N" if s.dynamic_batch else batch, *shape[1:]]
    port.CopyFrom(helper.make_tensor_value_info("frames", TensorProto.UINT8, declared))
    return case


def takes_frames(case):
    return any(opset.domain == DOMAIN for opset in case.model.opset_import)
