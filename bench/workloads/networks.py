"""The architectures."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import nn
from torchvision import models


@dataclass(frozen=True)
class Network:
    create: Callable[[], nn.Module]
    sample_shape: tuple[int, ...] = (3, 224, 224)
    calibration_shape: tuple[int, ...] = (4, 3, 160, 160)  # smaller pictures, to save time


NETWORKS = {
    "resnet18": Network(models.resnet18),
    "resnet50": Network(models.resnet50),
    "resnet101": Network(models.resnet101),
}
