"""Upgrades an ONNX model whose opset is older than any that qfuse reads."""

import onnx
from onnx import helper, shape_inference, version_converter

from qfuse._errors import Error

_OLDEST_OPSET = 7
_UPGRADED_OPSET = 11


def _with_slopes_along_channels(model: onnx.ModelProto) -> onnx.ModelProto:
    """A PRelu's list of slopes once ran along the channels. onnx's converter leaves it as it is,
    and it would then run along the last axis."""
    model = shape_inference.infer_shapes(model)
    graph = model.graph
    values = (*graph.input, *graph.value_info, *graph.output)
    ranks = {value.name: len(value.type.tensor_type.shape.dim) for value in values}
    ranks |= {tensor.name: len(tensor.dims) for tensor in graph.initializer}
    for position, node in reversed(list(enumerate(graph.node))):
        if node.op_type != "PRelu" or ranks.get(node.input[1]) != 1:
            continue
        if axes := list(range(1, ranks.get(node.input[0], 0) - 1)):
            slopes, node.input[1] = node.input[1], f"{node.output[0]}#slopes"
            unsqueeze = helper.make_node("Unsqueeze", [slopes], [node.input[1]], axes=axes)
            graph.node.insert(position, unsqueeze)
    return model


def upgraded(model: onnx.ModelProto) -> onnx.ModelProto:
    versions = [entry.version for entry in model.opset_import if entry.domain in {"", "ai.onnx"}]
    if not versions or versions[0] >= _OLDEST_OPSET:
        return model
    try:
        return version_converter.convert_version(
            _with_slopes_along_channels(model), _UPGRADED_OPSET
        )
    except (RuntimeError, version_converter.ConvertError) as error:
        operators = ", ".join(sorted({node.op_type for node in model.graph.node}))
        raise Error(
            f"onnx cannot upgrade this model of {operators} from opset {versions[0]} to "
            f"{_UPGRADED_OPSET}: {error}"
        ) from error
