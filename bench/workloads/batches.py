"""Fixes the symbolic batch size of a workload's model."""

from collections.abc import Iterator

import onnx

BATCH = "batch"


def _dimensions(graph: onnx.GraphProto) -> Iterator[onnx.TensorShapeProto.Dimension]:
    for value in (*graph.input, *graph.output, *graph.value_info):
        yield from value.type.tensor_type.shape.dim


def with_batch(symbolic: onnx.ModelProto, batch: int) -> onnx.ModelProto:
    """A copy of the model in which every shape is static."""
    model = onnx.ModelProto()
    model.CopyFrom(symbolic)
    for dimension in _dimensions(model.graph):
        if dimension.dim_param == BATCH:
            dimension.dim_value = batch
    return model
