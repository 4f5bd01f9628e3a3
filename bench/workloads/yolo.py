"""YOLOv5s in its sixth layout: 80 classes, with the decode of the boxes and without NMS."""

from collections.abc import Callable

import torch
from torch import Tensor, fx, nn

Activation = Callable[[], nn.Module]

_BOX_COLUMNS = 4
_COLUMNS = _BOX_COLUMNS + 1 + 80
_ANCHORS = 3


def _convolution(
    widths: tuple[int, int], kernel: int = 1, stride: int = 1, activation: Activation = nn.SiLU
) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(*widths, kernel, stride, padding=(kernel - 1) // 2, bias=False),
        nn.BatchNorm2d(widths[1], eps=1e-3),
        activation(),
    )


class _Bottleneck(nn.Module):
    def __init__(self, width: int, adds_input: bool, activation: Activation) -> None:
        super().__init__()
        self.adds_input = adds_input
        self.mix = _convolution((width, width), activation=activation)
        self.spread = _convolution((width, width), 3, activation=activation)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.spread(self.mix(x))
        return y + x if self.adds_input else y


class C3(nn.Module):
    """Two 1x1 convolutions of one tensor, bottlenecks after one of them, and a Concat of both."""

    def __init__(
        self,
        widths: tuple[int, int],
        bottlenecks: int = 1,
        residual: bool = True,
        activation: Activation = nn.SiLU,
    ) -> None:
        super().__init__()
        source, result = widths
        self.main = _convolution((source, result // 2), activation=activation)
        self.bottlenecks = nn.Sequential(
            *(_Bottleneck(result // 2, residual, activation) for _ in range(bottlenecks))
        )
        self.bypass = _convolution((source, result // 2), activation=activation)
        self.join = _convolution((result, result), activation=activation)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.join(torch.cat([self.bottlenecks(self.main(x)), self.bypass(x)], dim=1))
        return y


class _Pyramid(nn.Module):
    """SPPF: a tensor beside its max-pool, the max-pool of that, and a third."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.narrow = _convolution((width, width // 2))
        self.pool = nn.MaxPool2d(5, stride=1, padding=2)
        self.join = _convolution((2 * width, width))

    def forward(self, x: Tensor) -> Tensor:
        base = self.narrow(x)
        once = self.pool(base)
        twice = self.pool(once)
        y: Tensor = self.join(torch.cat([base, once, twice, self.pool(twice)], dim=1))
        return y


def _boxes(logits: Tensor, corners: Tensor, anchors: Tensor, stride: int, side: int) -> Tensor:
    """One row for each anchor and cell: the centre and size in pixels, then the scores."""
    rows = logits.reshape(-1, _ANCHORS, _COLUMNS, side, side).permute(0, 1, 3, 4, 2).sigmoid()
    centres, sizes, scores = torch.split(rows, [2, 2, _COLUMNS - _BOX_COLUMNS], dim=4)
    parts = [(centres * 2 + corners) * stride, (sizes * 2) ** 2 * anchors, scores]
    return torch.cat(parts, dim=4).reshape(-1, _ANCHORS * side * side, _COLUMNS)


fx.wrap("_boxes")  # its sums are no residuals, and get no quantizers


class _Head(nn.Module):
    corners: Tensor
    anchors: Tensor

    def __init__(self, width: int, image_side: int, stride: int, anchors: list[int]) -> None:
        super().__init__()
        self.stride, self.side = stride, image_side // stride
        self.predict = nn.Conv2d(width, _ANCHORS * _COLUMNS, 1)
        steps = torch.arange(self.side) - 0.5
        self.register_buffer("corners", torch.stack(torch.meshgrid(steps, steps, indexing="xy"), 2))
        self.register_buffer("anchors", torch.tensor(anchors).float().view(_ANCHORS, 1, 1, 2))

    def forward(self, x: Tensor) -> Tensor:
        return _boxes(self.predict(x), self.corners, self.anchors, self.stride, self.side)


def _stage(width: int, bottlenecks: int) -> nn.Sequential:
    return nn.Sequential(_convolution((width // 2, width), 3, 2), C3((width, width), bottlenecks))


class YoloV5s(nn.Module):
    """For square images whose side is a multiple of 32. A number in a name is a stride."""

    def __init__(self, side: int) -> None:
        super().__init__()
        self.backbone8 = nn.Sequential(_convolution((3, 32), 6, 2), *_stage(64, 1), *_stage(128, 2))
        self.backbone16 = _stage(256, 3)
        self.backbone32 = nn.Sequential(*_stage(512, 1), _Pyramid(512), _convolution((512, 256)))
        self.enlarge = nn.Upsample(scale_factor=2.0)
        self.finer16 = nn.Sequential(C3((512, 256), residual=False), _convolution((256, 128)))
        self.finer8 = C3((256, 128), residual=False)
        self.halve8 = _convolution((128, 128), 3, 2)
        self.coarser16 = C3((256, 256), residual=False)
        self.halve16 = _convolution((256, 256), 3, 2)
        self.coarser32 = C3((512, 512), residual=False)
        self.head8 = _Head(128, side, 8, [10, 13, 16, 30, 33, 23])
        self.head16 = _Head(256, side, 16, [30, 61, 62, 45, 59, 119])
        self.head32 = _Head(512, side, 32, [116, 90, 156, 198, 373, 326])

    def forward(self, x: Tensor) -> Tensor:
        early8 = self.backbone8(x)
        early16 = self.backbone16(early8)
        early32 = self.backbone32(early16)
        middle16 = self.finer16(torch.cat([self.enlarge(early32), early16], dim=1))
        late8 = self.finer8(torch.cat([self.enlarge(middle16), early8], dim=1))
        late16 = self.coarser16(torch.cat([self.halve8(late8), middle16], dim=1))
        late32 = self.coarser32(torch.cat([self.halve16(late16), early32], dim=1))
        return torch.cat([self.head8(late8), self.head16(late16), self.head32(late32)], dim=1)
