"""Creates the networks of zoo.py with their makers' packages. Nothing is downloaded.

Each package is imported only for its own networks, because qfuse does not depend on ultralytics
(which is under the AGPL) or on monai.
"""

import os
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from bench.workloads.inputs import sample_input
from bench.workloads.zoo import ZOO, ZooNetwork, missing_package

_SEED = 0
_LAYER_SCALE = 0.2
_HEAD_GAIN, _LEAST_CLASS_BIAS = 16, -2
_RAFT_ITERATIONS = 6
_BATCH_NORM = nn.modules.batchnorm._BatchNorm

_OUTPUTS: dict[str, Callable[[Any], Tensor]] = {
    "RTDetrForObjectDetection": lambda result: torch.cat([result.pred_boxes, result.logits], -1),
    "SegformerForSemanticSegmentation": lambda result: result.logits,
    "DepthAnythingForDepthEstimation": lambda result: result.predicted_depth,
}
_MONAI_OPTIONS: dict[str, dict[str, Any]] = {
    "SegResNet": {"init_filters": 16},
    "MedNeXt": {"kernel_size": 3, "use_residual_connection": True},
}


class _OneInputOneOutput(nn.Module):
    def __init__(self, network: nn.Module, call: Callable[[nn.Module, Tensor], Tensor]) -> None:
        super().__init__()
        self.network, self.call = network, call

    def forward(self, images: Tensor) -> Tensor:
        return self.call(self.network, images)


def _settle(network: nn.Module, entry: ZooNetwork) -> None:
    """Gives BatchNorms the statistics of a sample, so that activations keep a trained size."""
    network.eval()
    norms: list[Any] = [layer for layer in network.modules() if isinstance(layer, _BATCH_NORM)]
    for norm in norms:
        norm.train().momentum = 1.0
    if norms:
        network(torch.from_numpy(sample_input((2, *entry.sample_shape), _SEED)))
    for norm in norms:
        norm.running_var += 0.1 * norm.running_var.mean()  # a quiet channel would amplify noise
    network.eval()


def _from_timm(entry: ZooNetwork) -> nn.Module:
    import timm
    from timm.utils import reparameterize_model

    network = timm.create_model(entry.architecture)
    # Layer scales start at 1e-6 and some norms at 0, which would hide a fault in their branch.
    for name, value in network.named_parameters():
        if value.ndim in (1, 3) and name.endswith(("gamma", "weight")) and value.abs().max() < 1e-3:
            value.fill_(_LAYER_SCALE)
    _settle(network, entry)
    return reparameterize_model(network)


def _from_ultralytics(entry: ZooNetwork) -> nn.Module:
    os.environ.update(YOLO_OFFLINE="True", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false")
    from ultralytics import YOLO

    network = YOLO(f"{entry.architecture}.yaml").model
    _settle(network, entry)
    network = network.fuse(verbose=False)
    head = network.model[-1]
    head.export, head.format = True, "onnx"
    # An untrained head gives nearly the same boxes for any picture, and scores of 2e-5.
    for branch in head.modules():
        if isinstance(branch, nn.Sequential) and isinstance(last := branch[-1], nn.Conv2d):
            assert last.bias is not None
            last.weight.mul_(_HEAD_GAIN)
            last.bias.clamp_(min=_LEAST_CLASS_BIAS)
    return network


def _from_transformers(entry: ZooNetwork) -> nn.Module:
    import transformers

    kind, output = getattr(transformers, entry.architecture), _OUTPUTS[entry.architecture]
    network = _OneInputOneOutput(kind(kind.config_class()), lambda net, images: output(net(images)))
    _settle(network, entry)
    return network


def _from_monai(entry: ZooNetwork) -> nn.Module:
    # MONAI still uses this decorator, which newer versions of PyTorch have dropped.
    vars(torch.jit).setdefault("interface", lambda kind: kind)
    from monai.networks import nets

    kind, options = getattr(nets, entry.architecture), _MONAI_OPTIONS[entry.architecture]
    return kind(in_channels=entry.sample_shape[0], out_channels=3, **options)


def _from_torchvision(entry: ZooNetwork) -> nn.Module:
    """An optical flow network, whose input holds both frames."""
    from torchvision.models import optical_flow

    return _OneInputOneOutput(
        getattr(optical_flow, entry.architecture)(),
        lambda net, frames: net(frames[:, :3], frames[:, 3:], _RAFT_ITERATIONS)[-1],
    )


_MAKERS = {
    "timm": _from_timm,
    "ultralytics": _from_ultralytics,
    "transformers": _from_transformers,
    "monai": _from_monai,
    "torchvision": _from_torchvision,
}


def create(name: str) -> nn.Module:
    """The network with seeded random weights, ready for inference."""
    if message := missing_package(name):
        raise ValueError(message)
    torch.manual_seed(_SEED)
    with torch.no_grad():
        return _MAKERS[ZOO[name].package](ZOO[name]).eval()
