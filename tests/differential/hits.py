"""Names the kernel families and the fusions that a plan reaches."""

from bench.machine import REPOSITORY

KERNELS = REPOSITORY / "src/cuda/families"
FAMILIES = sorted(file.stem for file in KERNELS.glob("*/*.cuh") if file.stem == file.parent.name)
FAMILIES.remove("custom")  # Its code is the user's.
ACTIVATIONS = {"Relu", "Clip", "LeakyRelu", "PRelu", "Sigmoid", "Tanh", "HardSwish", "Mish"}


def looks_up_in(*families):
    return lambda layer, ops: layer["lookups"] and layer["kernel"].startswith(families)


# Whether a layer, which covers these operators, shows the fusion. The others are families.
FUSIONS = {
    "batch norm": lambda layer, ops: {"Conv", "BatchNormalization"} <= ops,
    "activation": lambda layer, ops: "Conv" in ops and ops & ACTIVATIONS,
    "quantize": lambda layer, ops: "Conv" in ops and layer["writes_codes"],
    "residual": lambda layer, ops: {"Conv", "Add"} <= ops and layer["operands"],
    "elementwise chain": lambda layer, ops: (
        layer["kernel"].startswith("pointwise") and len(ops & ACTIVATIONS) > 1
    ),
    "concat": lambda layer, ops: {"Conv", "Concat"} <= ops,
    "slice": lambda layer, ops: {"Conv", "Slice"} <= ops and "Pow" not in ops,
    "decode": lambda layer, ops: {"Conv", "Slice", "Pow", "Concat"} <= ops,
    "upsampling": lambda layer, ops: {"Conv", "Resize"} <= ops,
    "padding": lambda layer, ops: {"Conv", "Pad"} <= ops,
    "input conversion": lambda layer, ops: layer["converts"],
    "max-pool": lambda layer, ops: {"Conv", "MaxPool"} <= ops,
    "parallel": lambda layer, ops: layer["parallel"] and not layer["phase"],
    "merged phases": lambda layer, ops: layer["parallel"] and layer["phase"],
    "statistics": lambda layer, ops: layer["moments"],
    "pool sums": lambda layer, ops: layer["sums"],
    "linked separable": lambda layer, ops: " link=" in layer["kernel"],
    "cluster chain": lambda layer, ops: (
        layer["kernel"].startswith("few_pixels") and "cluster=" in layer["kernel"]
    ),
    "wide chain": lambda layer, ops: (
        layer["kernel"].startswith("few_pixels") and layer["link_bytes"] > 128 << 10
    ),
    "lookups in a pipeline": looks_up_in("implicit_gemm", "window", "shortcut_gemm"),
    "lookups in a chain": looks_up_in("chain groups"),
    "lookups in a stem": looks_up_in("stem"),
    "prologue": lambda layer, ops: layer["prologue"],
    "norm prologue": lambda layer, ops: layer["norm"],
}
GOALS = FAMILIES + [f"fusion: {name}" for name in FUSIONS]


def reached(model, layers):
    operator_of = {node.name: node.op_type for node in model.graph.node}
    found = set()
    for layer in layers:
        operators = {operator_of.get(node) for node in layer["nodes"]}
        found.add(layer["kernel"].split()[0])
        found |= {f"fusion: {name}" for name, shows in FUSIONS.items() if shows(layer, operators)}
    return found
