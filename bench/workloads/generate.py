"""From a workload's name to its ONNX model."""

from collections.abc import Iterator
from functools import lru_cache

import onnx
import torch
from torch import Tensor, nn

from bench.workloads.conditioning import condition
from bench.workloads.dialects import DIALECTS, FOREIGN_OPERATORS
from bench.workloads.inputs import sample_input
from bench.workloads.networks import NETWORKS
from bench.workloads.patterns import PATTERNS

_BATCH = "batch"
_DATA_SEED, _WEIGHT_SEED = 0, 1


@lru_cache(maxsize=1)
def _float_network(name: str) -> tuple[nn.Module, Tensor]:
    """The weights and the calibration data that all dialects of a network share."""
    network = NETWORKS[name]
    data = torch.from_numpy(sample_input(network.calibration_shape, _DATA_SEED))
    model = network.create().eval()
    condition(model, data, _WEIGHT_SEED)
    return model, data


def symbolic_model(network: str, dialect: str) -> onnx.ModelProto:
    """The model, with one `input` and one `output` whose batch size is symbolic."""
    pattern = PATTERNS.get(f"{network}_{dialect}")
    if not pattern and (network not in NETWORKS or dialect not in DIALECTS):
        raise ValueError(
            f"no workload has the network '{network}' and the dialect '{dialect}'; "
            f"the networks are {', '.join(NETWORKS)} and the dialects {', '.join(DIALECTS)}; "
            f"the other workloads are {', '.join(PATTERNS)}"
        )
    torch.set_num_threads(1)  # the order of sums, and with it each scale, depends on the threads
    with torch.no_grad():
        if pattern:
            return pattern(_BATCH, _DATA_SEED)
        model = DIALECTS[dialect](*_float_network(network))
    model = _with_sample_shape(model, NETWORKS[network].sample_shape)
    return FOREIGN_OPERATORS[dialect](model) if dialect in FOREIGN_OPERATORS else model


def _with_sample_shape(model: onnx.ModelProto, shape: tuple[int, ...]) -> onnx.ModelProto:
    """Replaces the shapes of the trace. Inner tensors keep a shape only if the tool wrote any."""
    graph = model.graph
    had_inner_shapes = bool(graph.value_info)
    graph.ClearField("value_info")
    graph.output[0].type.tensor_type.ClearField("shape")
    graph.input[0].type.CopyFrom(
        onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, [_BATCH, *shape])
    )
    inferred = onnx.shape_inference.infer_shapes(model, strict_mode=True, data_prop=True)
    # Inference loses the symbol at a Reshape to [-1, ...].
    inferred.graph.output[0].type.tensor_type.shape.dim[0].dim_param = _BATCH
    if not had_inner_shapes:
        inferred.graph.ClearField("value_info")
    return inferred


def _dimensions(graph: onnx.GraphProto) -> Iterator[onnx.TensorShapeProto.Dimension]:
    for value in (*graph.input, *graph.output, *graph.value_info):
        yield from value.type.tensor_type.shape.dim


def with_batch(symbolic: onnx.ModelProto, batch: int) -> onnx.ModelProto:
    """A copy of the model in which every shape is static."""
    model = onnx.ModelProto()
    model.CopyFrom(symbolic)
    for dimension in _dimensions(model.graph):
        if dimension.dim_param == _BATCH:
            dimension.dim_value = batch
    return model
