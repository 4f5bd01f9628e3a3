"""Questions about a traced network that conditioning and quantization both ask."""

import operator
from typing import NamedTuple

from torch import fx, nn

Convolution = nn.Conv2d | nn.Conv3d | nn.ConvTranspose3d
WeightedLayer = Convolution | nn.Linear
BatchNorm = nn.BatchNorm2d | nn.BatchNorm3d
Norm = BatchNorm | nn.InstanceNorm3d
GlobalPool = nn.AdaptiveAvgPool2d | nn.AdaptiveAvgPool3d


class ResidualSum(NamedTuple):
    add: fx.Node
    branch: fx.Node
    skip: fx.Node


def filter_axis(layer: WeightedLayer) -> int:
    """The axis of the weights that runs over the layer's output channels."""
    return 1 if isinstance(layer, nn.ConvTranspose3d) else 0


def layer_of(network: fx.GraphModule, node: fx.Node) -> nn.Module | None:
    """The module that the node calls, if it calls one."""
    return network.get_submodule(str(node.target)) if node.op == "call_module" else None


def residual_sums(network: fx.GraphModule) -> list[ResidualSum]:
    """Each sum of two tensors. Its skip is the operand that is nearer to the network's input."""
    distance: dict[fx.Node, int] = {}
    sums = []
    for node in network.graph.nodes:
        operands = sorted(node.all_input_nodes, key=lambda operand: distance[operand])
        distance[node] = distance[operands[-1]] + 1 if operands else 0
        if node.target is operator.add and len(operands) == 2:
            sums.append(ResidualSum(node, branch=operands[1], skip=operands[0]))
    return sums
