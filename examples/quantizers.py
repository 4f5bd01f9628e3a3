"""INT8 Q/DQ pairs for a PyTorch network, from its own fake_quantize, and the export to ONNX."""

import warnings
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

LOWEST, HIGHEST = -128, 127
SMALLEST_RANGE = 1e-6  # keeps the scale of a tensor of zeros positive


class Quantizer(nn.Module):
    """A pair with one scale. In training mode it only records the range that it sees."""

    def __init__(self) -> None:
        super().__init__()
        self.largest = SMALLEST_RANGE

    def forward(self, x: Tensor) -> Tensor:
        if self.training:
            self.largest = max(self.largest, x.abs().max().item())
            return x
        return torch.fake_quantize_per_tensor_affine(x, self.largest / HIGHEST, 0, LOWEST, HIGHEST)


class WeightQuantizer(nn.Module):
    """A pair with one scale for each filter."""

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.scales = weight.detach().abs().flatten(1).amax(1).clamp(min=SMALLEST_RANGE) / HIGHEST
        self.zeros = torch.zeros_like(self.scales, dtype=torch.int32)

    def forward(self, weight: Tensor) -> Tensor:
        return torch.fake_quantize_per_channel_affine(
            weight, self.scales, self.zeros, 0, LOWEST, HIGHEST
        )


def quantize_input(module: nn.Module) -> None:
    quantizer = module.input_quantizer = Quantizer()
    module.register_forward_pre_hook(lambda _, inputs: quantizer(*inputs))


def quantize(network: nn.Module, images: Tensor) -> None:
    """Adds pairs on the input and weights of each convolution and linear layer; calibrates all."""
    for layer in list(network.modules()):
        if isinstance(layer, nn.Conv1d | nn.Conv2d | nn.Conv3d | nn.Linear):
            quantize_input(layer)
            parametrize.register_parametrization(layer, "weight", WeightQuantizer(layer.weight))

    for module in network.modules():
        module.training = isinstance(module, Quantizer)
    with torch.no_grad():
        for batch in images.split(8):
            network(batch)
    network.eval()


def export(network: nn.Module, images: Tensor, path: Path) -> None:
    """The batch size stays symbolic."""
    with warnings.catch_warnings(action="ignore"):  # this exporter says that it is deprecated
        torch.onnx.export(
            network,
            (images[:1],),
            path,
            input_names=["input"],
            output_names=["output"],
            dynamic_axes={"input": {0: "batch"}, "output": {0: "batch"}},
            opset_version=17,
            dynamo=False,
        )
