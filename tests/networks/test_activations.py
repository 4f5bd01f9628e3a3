"""Each spelling of each activation joins its convolution's layer, and agrees with ONNX Runtime."""

import warnings

import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper, parser
from torch import nn
from torch.nn import functional

from bench.machine import gpu_target
from bench.peers.ort import evaluate_all_literally
from bench.program import Qfuse

CHANNELS = 8
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


class HardSwishOfRelu6(nn.Module):
    def forward(self, x):
        return x * functional.relu6(x + 3) / 6


def pytorch_activations():
    prelu = nn.PReLU(CHANNELS)
    nn.init.uniform_(prelu.weight, -0.5, 0.5)
    return [
        *(nn.ReLU(), nn.ReLU6(), nn.Hardtanh(-1, 2), nn.LeakyReLU(0.1), prelu, nn.PReLU()),
        *(nn.Sigmoid(), nn.Tanh(), nn.SiLU(), nn.Hardsigmoid(), nn.Hardswish()),
        *(HardSwishOfRelu6(), nn.GELU(), nn.GELU("tanh"), nn.Mish()),
    ]


class Branches(nn.Module):
    """One convolution and one output for each activation."""

    def __init__(self):
        super().__init__()
        self.branches = nn.ModuleList(
            nn.Sequential(nn.Conv2d(CHANNELS, CHANNELS, 3), activation)
            for activation in pytorch_activations()
        )
        for convolution, _ in self.branches:
            nn.init.normal_(convolution.weight, std=0.3)  # reaches well past -3 and 6

    def forward(self, x):
        return tuple(branch(x) for branch in self.branches)


# From x to y, as PyTorch's dynamo exporter and tf2onnx write them where TorchScript's differs.
SPELLINGS = [
    "y = Mish(x)",
    "a = Div(x, root2) b = Erf(a) c = Add(b, one) d = Mul(half, c) y = Mul(x, d)",
    "h = Mul(half, x) a = Mul(x, root_half) b = Erf(a) c = Add(one, b) y = Mul(h, c)",
    """a = Pow(x, three) b = Mul(cubic, a) c = Add(x, b) d = Mul(slope, c) e = Tanh(d)
       f = Add(e, one) g = Mul(half, f) y = Mul(x, g)""",
    """h = Mul(half, x) a = Pow(x, three) b = Mul(cubic, a) c = Add(x, b) d = Mul(slope, c)
       e = Tanh(d) f = Add(one, e) y = Mul(h, f)""",
    "a = Min(x, three) y = Max(a, half)",
    "a = Add(x, three) b = Clip(a, zero, six) y = Mul(b, sixth)",
    "a = Add(x, three) b = Clip(a, zero, six) c = Mul(b, sixth) y = Mul(x, c)",
    "a = Relu(x) b = Neg(x) c = Relu(b) d = Mul(c, channelwise) y = Add(a, d)",
    "a = Clip(x, zero, six) b = Neg(x) c = Relu(b) d = Mul(c, half) y = Sub(a, d)",
]
NUMBERS = {
    **{"zero": 0, "half": 0.5, "one": 1, "three": 3, "six": 6, "sixth": 1 / 6},
    **{"root2": 2**0.5, "root_half": 0.5**0.5, "cubic": 0.044715, "slope": (2 / np.pi) ** 0.5},
}


def channels_last_branches():
    """Like Branches, with Transposes around each convolution as in a model from TensorFlow."""
    random = np.random.default_rng(0)
    constants = {**NUMBERS, "channelwise": random.uniform(-0.5, 0.5, CHANNELS)}
    signature = f"(float[2, 9, 7, {CHANNELS}] input) => ()"
    model = parser.parse_model(f'<ir_version: 8, opset_import: ["" : 18]> g {signature} {{}}')
    for number, spelling in enumerate(SPELLINGS):
        constants[f"w{number}"] = random.normal(0, 0.3, (CHANNELS, CHANNELS, 3, 3))
        branch = parser.parse_graph(f"""g () => (float[2, 7, 5, {CHANNELS}] y) {{
            first = Transpose<perm = [0, 3, 1, 2]>(input)
            sums = Conv(first, w{number})
            x = Transpose<perm = [0, 2, 3, 1]>(sums)
            {spelling} }}""")
        for node in branch.node:
            node.input[:] = [
                name if name in {"input", *constants} else f"{name}_{number}" for name in node.input
            ]
            node.output[0] += f"_{number}"
        branch.output[0].name += f"_{number}"
        model.graph.node.extend(branch.node)
        model.graph.output.extend(branch.output)
    model.graph.initializer.extend(
        numpy_helper.from_array(np.array(value, np.float32), name)
        for name, value in constants.items()
    )
    return model


def assert_fused_and_right(model, device, most_conversions):
    target = ["--target", gpu_target()] if device == "cuda" else []
    program = Qfuse(model, ["--device", device, "--no-tf32", *target], limit_seconds=600)
    images, expected = evaluate_all_literally(model, seed=1)

    layers = program.explain()["layers"]
    convolutions = [layer["name"] for layer in layers if layer["kind"] == "convolution"]
    # On a GPU, the branches also merge.
    assert sum(len(name.split(" || ")) for name in convolutions) == len(expected)
    assert len(layers) <= len(convolutions) + most_conversions
    program.check(images)
    for name, output in program.run_all(images, list(expected)).items():
        # Both sides add up 72 products, of about 3 in all, in FP32 and in orders of their own.
        np.testing.assert_allclose(output, expected[name], rtol=1e-5, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("opset", [11, 13, 17, 20])
def test_as_torchscript_exports_them(opset, device, tmp_path):
    torch.manual_seed(0)
    example, model = torch.zeros(2, CHANNELS, 9, 7), tmp_path / "model.onnx"
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            Branches().eval(),
            (example,),
            model,
            input_names=["input"],
            opset_version=opset,
            dynamo=False,
        )
    assert_fused_and_right(model, device, most_conversions=1)


@pytest.mark.parametrize("device", DEVICES)
def test_as_dynamo_and_tf2onnx_spell_them_between_transposes(device, tmp_path):
    onnx.save(channels_last_branches(), tmp_path / "model.onnx")
    assert_fused_and_right(tmp_path / "model.onnx", device, most_conversions=0)
