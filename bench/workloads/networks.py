"""The architectures."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from torch import nn
from torchvision import models

from bench.workloads.csn import ir_csn50
from bench.workloads.unet import unet3d
from bench.workloads.yolo import C3, YoloV5s


@dataclass(frozen=True)
class Network:
    create: Callable[[], nn.Module]
    sample_shape: tuple[int, ...] = (3, 224, 224)
    calibration_shape: tuple[int, ...] = (4, 3, 160, 160)  # smaller pictures, to save time


def _separable_pair_and_reader() -> nn.Module:
    width = 128
    depthwise = nn.Conv2d(width, width, 3, padding=1, groups=width)
    pointwise, reader = nn.Conv2d(width, width, 1), nn.Conv2d(width, width, 3, padding=1)
    return nn.Sequential(depthwise, nn.ReLU(), pointwise, nn.ReLU(), reader)


def _one_convolution() -> nn.Module:
    return nn.Sequential(nn.Conv2d(64, 64, 3, padding=1))


def _depthwise_3d() -> nn.Module:
    return nn.Sequential(nn.Conv3d(64, 64, 3, padding=1, groups=64, bias=False))


def _yolov5s(side: int) -> Network:
    """The decode holds the image size in its constants, so calibration has the same."""
    return Network(partial(YoloV5s, side), (3, side, side), (2, 3, side, side))


_CLIPS = (2, 3, 16, 112, 112)
_SMALL_CLIPS = (2, 3, 16, 64, 64)
_SCAN = (1, 1, 64, 64, 64)

NETWORKS = {
    "resnet18": Network(models.resnet18),
    "resnet50": Network(models.resnet50),
    "resnet101": Network(models.resnet101),
    "mobilenet_v2": Network(models.mobilenet_v2),
    "mobilenet_v3_large": Network(models.mobilenet_v3_large),
    "efficientnet_b0": Network(models.efficientnet_b0),
    "ir_csn50": Network(ir_csn50, (3, 32, 224, 224), _CLIPS),
    "ir_csn50_small": Network(ir_csn50, (3, 16, 64, 64), _CLIPS),
    "r2plus1d_18": Network(models.video.r2plus1d_18, (3, 35, 224, 224), _SMALL_CLIPS),
    "r2plus1d_18_small": Network(models.video.r2plus1d_18, (3, 16, 64, 64), _SMALL_CLIPS),
    "unet3d": Network(unet3d, (1, 128, 128, 128), _SCAN),
    "unet3d_small": Network(unet3d, (1, 64, 64, 64), _SCAN),
    "yolov5s": _yolov5s(640),
    "yolov5s_small": _yolov5s(96),
    "parallel_conv": Network(
        partial(C3, (64, 64), activation=nn.ReLU), (64, 160, 160), (2, 64, 40, 40)
    ),
    "simple_conv": Network(_one_convolution, (64, 56, 56), (2, 64, 28, 28)),
    "depsep2d": Network(_separable_pair_and_reader, (128, 56, 56), (2, 128, 28, 28)),
    "dwconv3d": Network(_depthwise_3d, (64, 15, 75, 315), (2, 64, 8, 16, 16)),
}
