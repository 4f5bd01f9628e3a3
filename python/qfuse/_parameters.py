"""Which values of an ONNX graph an engine needs when it is built: weights, scales, axes, sizes."""

import onnx

# Every input of these may depend on the elements of a model's input.
_WITHOUT_PARAMETERS = {
    *("Add", "Div", "Max", "Mean", "Min", "Mod", "Mul", "PRelu", "Pow", "Sub", "Sum"),
    *("And", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Or", "Where", "Xor"),
    *("CastLike", "Concat", "Gather", "Gemm", "MatMul"),
    *("BitShift", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "Compress", "Einsum", "Trilu"),
    *("GatherElements", "GatherND", "Scatter", "ScatterElements", "ScatterND", "ReverseSequence"),
    *("GridSample", "NonMaxSuppression", "RoiAlign", "EfficientNMS_TRT"),
    *("Attention", "MultiHeadAttention", "RotaryEmbedding", "Scan", "SequenceConstruct"),
}
# The inputs that may, for operators that have parameters. By default it is the first alone.
_DATA_INPUTS: dict[str, tuple[int, ...]] = {
    "ConstantOfShape": (),
    "ConvInteger": (0, 2),
    "DeformConv": (0, 2, 4),
    "GRU": (0, 4, 5),
    "LSTM": (0, 4, 5, 6),
    "MatMulInteger": (0, 1, 2),
    "MaxUnpool": (0, 1),
    "OneHot": (0, 2),
    "QLinearAdd": (0, 3),
    "QLinearMatMul": (0, 3),
    "QLinearMul": (0, 3),
    "QLinearWhere": (0, 1, 4),
    "RNN": (0, 4, 5),
    "Range": (),
    "SequenceInsert": (0, 1),
}
# How many inputs have elements that matter. The rest give only a shape or a type.
_INPUTS_READ = {"CastLike": 1, "EyeLike": 0, "Shape": 0, "Size": 0}


def _parameter_inputs(node: onnx.NodeProto) -> list[str]:
    if node.op_type in _WITHOUT_PARAMETERS:
        return []
    if node.op_type in {"If", "Loop"}:
        return [name for field in node.attribute for name in parameters_of(field.g)]
    is_concat = node.op_type == "QLinearConcat"
    data = range(2, len(node.input), 3) if is_concat else _DATA_INPUTS.get(node.op_type, (0,))
    return [name for number, name in enumerate(node.input) if number not in data]


def _with_sources(graph: onnx.GraphProto, pending: list[str]) -> set[str]:
    producers = {name: node for node in graph.node for name in node.output if name}
    found: set[str] = set()
    while pending:
        name = pending.pop()
        if name not in found and (node := producers.get(name)):
            pending += node.input[: _INPUTS_READ.get(node.op_type)]
            for field in node.attribute:
                pending += _with_sources(field.g, [port.name for port in field.g.output])
        found.add(name)
    return found


def parameters_of(graph: onnx.GraphProto) -> set[str]:
    """The names of the parameters, and of all that they are computed from."""
    return _with_sources(graph, [name for node in graph.node for name in _parameter_inputs(node)])
