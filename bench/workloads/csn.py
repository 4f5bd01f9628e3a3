"""The channel-separated video network of Tran et al. (2019), which torchvision lacks."""

from torch import Tensor, nn

_EPSILON = 1e-3
_EXPANSION = 4
_STAGE_DEPTHS = (3, 4, 6, 3)
_CLASSES = 400


def _normalised(convolution: nn.Conv3d) -> list[nn.Module]:
    return [convolution, nn.BatchNorm3d(convolution.out_channels, _EPSILON)]


def _pointwise(channels: int, filters: int, stride: int = 1) -> list[nn.Module]:
    return _normalised(nn.Conv3d(channels, filters, 1, stride, bias=False))


class _Bottleneck(nn.Module):
    """ResNet's block, with a depthwise 3x3x3 convolution in the middle."""

    def __init__(self, channels: int, width: int, stride: int) -> None:
        super().__init__()
        filters = _EXPANSION * width
        depthwise = nn.Conv3d(width, width, 3, stride, padding=1, groups=width, bias=False)
        self.branch = nn.Sequential(
            *_pointwise(channels, width),
            nn.ReLU(),
            *_normalised(depthwise),
            nn.ReLU(),
            *_pointwise(width, filters),
        )
        projection = _pointwise(channels, filters, stride) if channels != filters else []
        self.skip = nn.Sequential(*projection)

    def forward(self, clips: Tensor) -> Tensor:
        total: Tensor = self.branch(clips) + self.skip(clips)
        return total.relu()


def ir_csn50() -> nn.Module:
    channels = 64
    stem = nn.Conv3d(3, channels, (3, 7, 7), stride=(1, 2, 2), padding=(1, 3, 3), bias=False)
    pool = nn.MaxPool3d((1, 3, 3), stride=(1, 2, 2), padding=(0, 1, 1))
    network = nn.Sequential(*_normalised(stem), nn.ReLU(), pool)
    for stage, depth in enumerate(_STAGE_DEPTHS):
        width = 64 << stage
        for block in range(depth):
            network.append(_Bottleneck(channels, width, stride=2 if stage and not block else 1))
            channels = _EXPANSION * width
    return network.extend([nn.AdaptiveAvgPool3d(1), nn.Flatten(), nn.Linear(channels, _CLASSES)])
