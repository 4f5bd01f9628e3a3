"""A 3D U-Net as nnU-Net configures it for kidney scans: one channel in, three classes out."""

import torch
from torch import Tensor, nn

_WIDTHS = (32, 64, 128, 256, 320, 320)
_CLASSES = 3


def _two_convolutions(channels: int, filters: int, stride: int = 1) -> nn.Module:
    def unit(convolution: nn.Conv3d) -> list[nn.Module]:
        return [convolution, nn.InstanceNorm3d(filters, affine=True), nn.LeakyReLU()]

    return nn.Sequential(
        *unit(nn.Conv3d(channels, filters, 3, stride, padding=1)),
        *unit(nn.Conv3d(filters, filters, 3, padding=1)),
    )


class _Level(nn.Module):
    """Halves the resolution, runs all coarser levels, and joins their result with its input."""

    def __init__(self, widths: tuple[int, ...]) -> None:
        super().__init__()
        own, coarser = widths[:2]
        self.down = _two_convolutions(own, coarser, stride=2)
        self.inner = _Level(widths[1:]) if len(widths) > 2 else nn.Sequential()
        self.up = nn.ConvTranspose3d(coarser, own, 2, stride=2, bias=False)
        self.join = _two_convolutions(2 * own, own)

    def forward(self, skip: Tensor) -> Tensor:
        upsampled = self.up(self.inner(self.down(skip)))
        joined: Tensor = self.join(torch.cat([upsampled, skip], dim=1))
        return joined


def unet3d() -> nn.Module:
    finest = _WIDTHS[0]
    head = nn.Conv3d(finest, _CLASSES, 1)
    return nn.Sequential(_two_convolutions(1, finest), _Level(_WIDTHS), head)
