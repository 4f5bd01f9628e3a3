"""Rewrites the Q/DQ pairs of a model into those for E4M3."""

import onnx
from onnx import helper

_PAIR = ("QuantizeLinear", "DequantizeLinear")


def with_e4m3_codes(model: onnx.ModelProto) -> onnx.ModelProto:
    """Retypes the INT8 zero points, which are Constant nodes. A zero has the same bits in both."""
    zero_points = {node.input[2] for node in model.graph.node if node.op_type in _PAIR}
    for node in model.graph.node:
        if node.output[0] in zero_points:
            node.attribute[0].t.data_type = onnx.TensorProto.FLOAT8E4M3FN
    return model


def with_modelopt_pairs(model: onnx.ModelProto) -> onnx.ModelProto:
    """From E4M3 pairs with one scale: no zero points, and codes that are declared as uint8."""
    graph = model.graph
    zero_points = set()
    for node in graph.node:
        if node.op_type == "QuantizeLinear":
            codes = helper.make_tensor_value_info(node.output[0], onnx.TensorProto.UINT8, None)
            graph.value_info.append(codes)
        if node.op_type in _PAIR:
            node.domain, node.op_type = "trt", f"TRT_FP8{node.op_type}"
            zero_points.add(node.input.pop())
    for node in [node for node in graph.node if node.output[0] in zero_points]:
        graph.node.remove(node)
    model.opset_import.append(helper.make_opsetid("trt", 1))
    return model
