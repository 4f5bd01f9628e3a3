"""Turns the constants that a tracer made of the batch size back into arithmetic on it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper


def _integers_of(node: onnx.NodeProto) -> NDArray[Any] | None:
    if node.op_type != "Constant" or node.attribute[0].t.data_type != onnx.TensorProto.INT64:
        return None
    return numpy_helper.to_array(node.attribute[0].t)


def _constant(name: str, values: NDArray[Any]) -> onnx.NodeProto:
    return helper.make_node("Constant", [], [name], value=numpy_helper.from_array(values))


def _as_arithmetic(
    batches: Sequence[int], versions: Sequence[onnx.NodeProto], source: str
) -> list[onnx.NodeProto] | None:
    """Nodes that give each version of a constant as slope * batch + offset, if there are such."""
    values = [found for node in versions if (found := _integers_of(node)) is not None]
    # Any two points lie on a line.
    if len(values) < max(len(versions), 3) or len({found.shape for found in values}) > 1:
        return None
    slope = (values[1] - values[0]) // (batches[1] - batches[0])
    offset = values[0] - slope * batches[0]
    if any(np.any(slope * n + offset != found) for n, found in zip(batches, values, strict=True)):
        return None
    name = versions[0].output[0]
    return [
        _constant(f"{name}#axis", np.array(0)),
        _constant(f"{name}#slope", np.asarray(slope)),
        _constant(f"{name}#offset", np.asarray(offset)),
        helper.make_node("Shape", [source], [f"{name}#shape"]),
        helper.make_node("Gather", [f"{name}#shape", f"{name}#axis"], [f"{name}#batch"]),
        helper.make_node("Mul", [f"{name}#slope", f"{name}#batch"], [f"{name}#scaled"]),
        helper.make_node("Add", [f"{name}#scaled", f"{name}#offset"], [name]),
    ]


def with_open_batch(traces: Sequence[tuple[int, onnx.ModelProto]]) -> onnx.ModelProto | None:
    """The first model, made to equal each of the others at its batch size. None if they differ in
    more than integers that grow in step with that."""
    batches = [batch for batch, _ in traces]
    graphs = [model.graph for _, model in traces]
    first = graphs[0]
    if any(
        len(one.node) != len(first.node) or one.initializer != first.initializer for one in graphs
    ):
        return None
    sources = [port.name for port in first.input if port.type.tensor_type.shape.dim]
    nodes: list[onnx.NodeProto] = []
    for versions in zip(*(graph.node for graph in graphs), strict=True):
        if all(node == versions[0] for node in versions):
            nodes.append(versions[0])
        elif sources and (arithmetic := _as_arithmetic(batches, versions, sources[0])):
            nodes += arithmetic
        else:
            return None
    if len(nodes) == len(first.node):
        return traces[0][1]

    mended = onnx.ModelProto()
    mended.CopyFrom(traces[0][1])
    del mended.graph.node[:]
    mended.graph.node.extend(nodes)
    # The exporter inferred their extents from those constants.
    del mended.graph.value_info[:]
    for port in mended.graph.output:
        for extent in port.type.tensor_type.shape.dim:
            extent.Clear()
    return mended
