"""From a workload's name to its ONNX model."""

from functools import lru_cache

import onnx
import torch
from torch import Tensor, nn

from bench.workloads import makers
from bench.workloads.batches import BATCH
from bench.workloads.conditioning import condition
from bench.workloads.dialects import DIALECTS, FOREIGN_OPERATORS, export
from bench.workloads.inputs import sample_input
from bench.workloads.networks import NETWORKS
from bench.workloads.patterns import PATTERNS
from bench.workloads.zoo import ZOO

_DATA_SEED, _WEIGHT_SEED = 0, 1


@lru_cache(maxsize=1)
def _float_network(name: str) -> tuple[nn.Module, Tensor]:
    """The weights and the calibration data that all dialects of a network share."""
    network = NETWORKS[name]
    data = torch.from_numpy(sample_input(network.calibration_shape, _DATA_SEED))
    model = network.create().eval()
    condition(model, data, _WEIGHT_SEED)
    return model, data


def _zoo_model(name: str) -> onnx.ModelProto:
    data = torch.from_numpy(sample_input((1, *ZOO[name].sample_shape), _DATA_SEED))
    return export(makers.create(name), data, opset=17, batch_name=BATCH)


def any_size_model(name: str) -> onnx.ModelProto:
    """A network of the zoo, whose height and width are symbolic too."""
    network = makers.create(name)
    if ZOO[name].package == "ultralytics":
        *_, head = network.get_submodule("model").children()
        vars(head)["dynamic"] = True  # As its export with dynamic=True does.
    data = torch.from_numpy(sample_input((1, *ZOO[name].sample_shape), _DATA_SEED))
    with torch.no_grad():
        return export(network, data, opset=17, batch_name=BATCH, size_names=("H", "W"))


def symbolic_model(network: str, dialect: str) -> onnx.ModelProto:
    """The model, with one `input` and one `output` whose batch size is symbolic."""
    pattern = PATTERNS.get(f"{network}_{dialect}")
    is_of_zoo = network in ZOO and dialect == "fp32"
    if not pattern and not is_of_zoo and (network not in NETWORKS or dialect not in DIALECTS):
        raise ValueError(
            f"no workload has the network '{network}' and the dialect '{dialect}'; "
            f"the networks are {', '.join(NETWORKS)} and the dialects {', '.join(DIALECTS)} "
            f"and qfuse; {', '.join(ZOO)} have only fp32 and qfuse; "
            f"the other workloads are {', '.join(PATTERNS)}"
        )
    torch.set_num_threads(1)  # the order of sums, and with it each scale, depends on the threads
    with torch.no_grad():
        if pattern:
            return pattern(BATCH, _DATA_SEED)
        if is_of_zoo:
            return _zoo_model(network)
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
        onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, [BATCH, *shape])
    )
    inferred = onnx.shape_inference.infer_shapes(model, strict_mode=True, data_prop=True)
    # Inference loses the symbol at a Reshape to [-1, ...].
    inferred.graph.output[0].type.tensor_type.shape.dim[0].dim_param = BATCH
    if not had_inner_shapes:
        inferred.graph.ClearField("value_info")
    return inferred
