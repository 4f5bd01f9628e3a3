"""One model of each of torchvision's convolutional families, with random weights."""

import numpy as np
import onnx
import pytest

from bench.agreement import FP32_BOUND
from bench.machine import gpu_target
from bench.peers.ort import evaluate_literally
from bench.program import Qfuse
from bench.workloads import sample_input

pytestmark = pytest.mark.slow

PICTURE, CLIP = (3, 96, 96), (3, 8, 48, 48)
INCEPTION = {"aux_logits": False, "init_weights": False, "transform_input": True}
SEGMENTATION = {"weights_backbone": None}

# The shape of a sample, and what the model's builder is given.
MODELS = {
    "alexnet": ((3, 224, 224), {}),  # its adaptive pool only exports at the full size, as VGG's
    "vgg11_bn": ((3, 224, 224), {}),
    "squeezenet1_0": (PICTURE, {}),
    "densenet121": (PICTURE, {}),
    "googlenet": (PICTURE, INCEPTION),
    "inception_v3": ((3, 139, 139), INCEPTION),
    "shufflenet_v2_x1_0": (PICTURE, {}),
    "mnasnet1_0": (PICTURE, {}),
    "mobilenet_v3_small": (PICTURE, {}),
    "regnet_x_400mf": (PICTURE, {}),
    "regnet_y_400mf": (PICTURE, {}),
    "resnext50_32x4d": (PICTURE, {}),
    "efficientnet_v2_s": (PICTURE, {}),
    "convnext_tiny": (PICTURE, {}),
    "fcn_resnet50": ((3, 65, 65), SEGMENTATION),
    "deeplabv3_mobilenet_v3_large": ((3, 129, 129), SEGMENTATION),
    "deeplabv3_resnet50": ((3, 65, 65), SEGMENTATION),
    "lraspp_mobilenet_v3_large": ((3, 129, 129), SEGMENTATION),
    "r3d_18": (CLIP, {}),
    "mc3_18": (CLIP, {}),
    "r2plus1d_18": (CLIP, {}),
    "s3d": ((3, 16, 224, 224), {}),  # its last pool is 2x7x7
}


def enliven(network, data):
    """Under PyTorch's initial weights the signal dies out, and a wrong layer would not show."""
    import torch
    from torch import nn

    def center_and_scale(conv, x):
        response = conv.forward(x).transpose(0, 1).flatten(1)
        mean, spread = response.mean(1) - conv.bias, response.var(1).mean().sqrt()
        conv.weight.div_(spread)
        conv.bias.sub_(mean / spread)

    def fit(layer, inputs):
        (x,) = inputs
        if layer.bias is not None:
            layer.bias.normal_(0.5, 0.3)  # most ReLUs are open, which damps rounding errors
        if isinstance(layer, nn.Conv2d | nn.Conv3d | nn.Linear):
            layer.weight.normal_()
            layer.weight.div_(layer.forward(x).square().mean().sqrt())
            if layer.bias is not None and isinstance(layer, nn.Conv2d) and x.shape[-1] > 1:
                center_and_scale(layer, x)
            return
        layer.weight.uniform_(0.3, 0.9)
        if not isinstance(layer, nn.LayerNorm):
            channels = x.transpose(0, 1).flatten(1)
            layer.running_mean = channels.mean(1)
            layer.running_var = channels.var(1) + 0.3 * channels.square().mean()

    hooks = []
    for layer in network.modules():
        if hasattr(layer, "layer_scale"):
            layer.layer_scale.uniform_(0.2, 0.5)
        if isinstance(getattr(layer, "weight", None), torch.Tensor):
            hooks.append(layer.register_forward_pre_hook(fit))
    network(data)
    for hook in hooks:
        hook.remove()


@pytest.fixture(
    scope="module", params=[f"{name}-{dialect}" for name in MODELS for dialect in ("fp32", "ort")]
)
def model(request, tmp_path_factory):
    import torch
    import torchvision

    from bench.workloads.dialects import DIALECTS

    name, dialect = request.param.split("-")
    shape, arguments = MODELS[name]
    torch.manual_seed(0)
    network = torchvision.models.get_model(name, **arguments).eval()
    data = torch.from_numpy(sample_input((2, *shape), seed=0))
    path = tmp_path_factory.mktemp(name) / f"{dialect}.onnx"
    with torch.no_grad():
        enliven(network, data)
        onnx.save(DIALECTS[dialect](network, data), path)
    yield path
    path.unlink()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_passes_check_and_agrees_with_onnx_runtime(device, model):
    target = ["--target", gpu_target()] if device == "cuda" else []
    program = Qfuse(model, ["--device", device, "--no-tf32", *target], 900)
    images, expected = evaluate_literally(model, seed=1)
    program.check(images)

    error = np.linalg.norm(program.run(images) - expected)
    _, other = evaluate_literally(model, seed=2)
    if model.stem == "fp32":
        assert error <= FP32_BOUND * np.linalg.norm(expected)
    # Flipped codes spread, so a quantized network can only be held to less than another input does.
    assert error < 0.5 * np.linalg.norm(other - expected)


def test_builds_for_hopper(model, tmp_path):
    engine = tmp_path / "model.qfe"
    Qfuse(model, ["--target", "sm_90"], 1800).build(engine)
    assert b"\x7fELF" in engine.read_bytes()
    engine.unlink()
