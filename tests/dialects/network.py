"""One small network with each kind of block that qfuse fuses, for every tool to quantize."""

import torch
from torch import Tensor, nn

from bench.workloads import sample_input
from bench.workloads.conditioning import condition

SHAPE = (2, 3, 64, 64)
WIDTH = 16


def unit(channels: int, kernel: int, *activation: nn.Module, **options: int) -> nn.Module:
    convolution = nn.Conv2d(channels, WIDTH, kernel, padding=kernel // 2, bias=False, **options)
    return nn.Sequential(convolution, nn.BatchNorm2d(WIDTH), *activation)


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(unit(3, 3, nn.ReLU(), stride=2), nn.MaxPool2d(3, 2, 1))
        self.branch = nn.Sequential(unit(WIDTH, 1, nn.LeakyReLU(0.1)), unit(WIDTH, 3))
        self.separable = nn.Sequential(
            unit(WIDTH, 3, nn.ReLU6(), groups=WIDTH), unit(WIDTH, 1, nn.SiLU())
        )
        self.gate = nn.Sequential(
            nn.AdaptiveAvgPool2d(1),
            nn.Conv2d(WIDTH, 8, 1),
            nn.ReLU(),
            nn.Conv2d(8, WIDTH, 1),
            nn.Sigmoid(),
        )
        # A mean of four codes would often lie on a tie, which two right answers may round apart.
        self.context = nn.Sequential(
            nn.AvgPool2d(3, 2, 1), unit(WIDTH, 1), nn.Upsample(scale_factor=2)
        )
        self.head = nn.Sequential(
            unit(2 * WIDTH, 1, nn.Hardswish()),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(WIDTH, 10),
        )

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem(x)
        x = self.separable(torch.relu(x + self.branch(x)))
        x = x * self.gate(x)
        return self.head(torch.cat([x, self.context(x)], dim=1))


def calibration_data() -> Tensor:
    return torch.from_numpy(sample_input((8, *SHAPE[1:]), seed=0))


@torch.no_grad()
def conditioned_network() -> nn.Module:
    network = Network().eval()
    condition(network, calibration_data(), 1)
    return network
