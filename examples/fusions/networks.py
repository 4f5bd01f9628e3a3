"""One small network for each section of docs/fusions.md.

`quantize` puts a Q/DQ pair on the input and the weights of every convolution. A Quantizer stands
wherever a fusion needs one more.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from examples.quantizers import Quantizer


class Activation(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(16, 16, 1, bias=False)
        self.norm = nn.BatchNorm2d(16)
        self.next = nn.Conv2d(16, 16, 3)

    def forward(self, x: Tensor) -> Tensor:
        return self.next(functional.silu(self.norm(self.conv(x))))


class Residual(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Conv2d(16, 8, 1)
        self.second = nn.Conv2d(8, 16, 3, padding=1)
        self.skip = Quantizer()

    def forward(self, x: Tensor) -> Tensor:
        return (self.second(self.first(x).relu()) + self.skip(x)).relu()


class Stem(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(3, 16, 3, stride=2, padding=1)
        self.pool = nn.MaxPool2d(3, stride=2, padding=1)
        self.next = nn.Conv2d(16, 16, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.next(self.pool(self.conv(x).relu()))


class Separable(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.depthwise = nn.Conv2d(32, 32, 3, padding=1, groups=32)
        self.pointwise = nn.Conv2d(32, 16, 1)
        self.next = nn.Conv2d(16, 16, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        return self.next(self.pointwise(functional.relu6(self.depthwise(x))))


class LinkedSeparable(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.depthwise = nn.Conv2d(192, 192, 3, padding=1, groups=192)
        self.project = nn.Conv2d(192, 32, 1)
        self.expand = nn.Conv2d(32, 192, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.expand(self.project(functional.relu6(self.depthwise(x))))


class InvertedResidual(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.expand = nn.Conv2d(16, 96, 1)
        self.depthwise = nn.Conv2d(96, 96, 3, stride=2, padding=1, groups=96)
        self.project = nn.Conv2d(96, 24, 1)

    def forward(self, x: Tensor) -> Tensor:
        wide = functional.relu6(self.expand(x))
        return self.project(functional.relu6(self.depthwise(wide)))


class Excitation(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.codes = Quantizer()
        self.reduce = nn.Conv2d(16, 4, 1)
        self.expand = nn.Conv2d(4, 16, 1)
        self.next = nn.Conv2d(16, 16, 1)

    def forward(self, x: Tensor) -> Tensor:
        x = self.codes(x)
        hidden = self.reduce(functional.adaptive_avg_pool2d(x, 1)).relu()
        return self.next(x * self.expand(hidden).sigmoid())


class Gated(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.depthwise = nn.Conv2d(64, 64, 3, padding=1, groups=64)
        self.codes = Quantizer()
        self.reduce = nn.Conv2d(64, 4, 1)
        self.expand = nn.Conv2d(4, 64, 1)
        self.project = nn.Conv2d(64, 16, 1)

    def forward(self, x: Tensor) -> Tensor:
        x = self.depthwise(x).relu()
        hidden = self.reduce(functional.adaptive_avg_pool2d(self.codes(x), 1)).relu()
        return self.project(x * self.expand(hidden).sigmoid())


class Parallel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.left = nn.Conv2d(16, 16, 1)
        self.right = nn.Conv2d(16, 32, 1)
        self.next = nn.Conv2d(48, 16, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.next(torch.cat([self.left(x).relu(), self.right(x).sigmoid()], dim=1))


class Parts(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Conv2d(16, 32, 1)
        self.branch = nn.Conv2d(16, 16, 1)
        self.next = nn.Conv2d(48, 16, 1)

    def forward(self, x: Tensor) -> Tensor:
        y = self.first(x).relu()
        return self.next(torch.cat([y, self.branch(y[:, 16:]).relu()], dim=1))


class Upsampling(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.down = nn.Conv2d(16, 16, 1, stride=2)
        self.next = nn.Conv2d(16, 16, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.next(functional.interpolate(self.down(x).relu(), scale_factor=2))


class Padding(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Conv2d(16, 8, 1)
        self.next = nn.Conv2d(8, 16, 3, stride=2)

    def forward(self, x: Tensor) -> Tensor:
        return self.next(functional.pad(self.first(x).relu(), (0, 1, 0, 1)))


class Chain(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.pool = nn.AvgPool2d(2)
        self.codes = Quantizer()
        self.next = nn.Conv2d(16, 16, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.next(functional.leaky_relu(self.pool(self.codes(2 * x.tanh() - 1))))


class Decode(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.head = nn.Conv2d(16, 16, 1)

    def forward(self, x: Tensor) -> Tensor:
        y = self.head(x).sigmoid()
        return torch.cat([2 * y[:, :2] - 0.5, (2 * y[:, 2:4]) ** 2, y[:, 4:]], dim=1)


class Pyramid(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Conv2d(16, 16, 1)
        self.codes = Quantizer()
        self.pool = nn.MaxPool2d(5, stride=1, padding=2)
        self.next = nn.Conv2d(48, 16, 1)

    def forward(self, x: Tensor) -> Tensor:
        x = self.codes(self.first(x))
        y = self.pool(x)
        return self.next(torch.cat([x, y, self.pool(y)], dim=1))


class Bottleneck(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.spread = nn.Conv2d(16, 16, 3, padding=1)
        self.expand = nn.Conv2d(16, 64, 1)
        self.reduce = nn.Conv2d(64, 16, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.reduce(self.expand(self.spread(x).relu()).relu())


class WideBottleneck(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.spread = nn.Conv2d(32, 144, 3, padding=1)
        self.expand = nn.Conv2d(144, 1024, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.expand(self.spread(x).relu())


class Downsampling(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.pool = nn.MaxPool2d(2)
        self.expand = nn.Conv2d(64, 1024, 1)
        self.shortcut = nn.Conv2d(64, 1024, 1, stride=2)

    def forward(self, x: Tensor) -> Tensor:
        return (self.expand(self.pool(x)) + self.shortcut(x)).relu()


# By the name of its files: each network and the shape of one sample.
EXAMPLES: dict[str, tuple[type[nn.Module], tuple[int, ...]]] = {
    "activation": (Activation, (16, 56, 56)),
    "residual": (Residual, (16, 56, 56)),
    "chain": (Chain, (16, 56, 56)),
    "parts": (Parts, (16, 56, 56)),
    "decode": (Decode, (16, 20, 20)),
    "upsampling": (Upsampling, (16, 56, 56)),
    "padding": (Padding, (16, 56, 56)),
    "stem": (Stem, (3, 224, 224)),
    "pyramid": (Pyramid, (16, 20, 20)),
    "separable": (Separable, (32, 112, 112)),
    "linked_separable": (LinkedSeparable, (192, 28, 28)),
    "inverted_residual": (InvertedResidual, (16, 448, 448)),
    "excitation": (Excitation, (16, 14, 14)),
    "gated": (Gated, (64, 112, 112)),
    "parallel": (Parallel, (16, 56, 56)),
    "bottleneck": (Bottleneck, (16, 56, 56)),
    "wide_bottleneck": (WideBottleneck, (32, 7, 7)),
    "shortcut": (Downsampling, (64, 56, 56)),
}
