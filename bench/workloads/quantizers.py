"""Symmetric Q/DQ pairs, placed where NVIDIA's PyTorch quantization recipes put them."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn import functional

from bench.workloads.structure import (
    Convolution,
    GlobalPool,
    WeightedLayer,
    filter_axis,
    layer_of,
    residual_sums,
)


@dataclass(frozen=True)
class Recipe:
    largest_code: float
    scale_for_each_filter: bool
    quantizes_skips: bool
    quantizes_max_pools: bool


INT8 = Recipe(127.0, scale_for_each_filter=True, quantizes_skips=True, quantizes_max_pools=False)
FP8 = Recipe(448.0, scale_for_each_filter=False, quantizes_skips=False, quantizes_max_pools=True)


class _ExportedPair(torch.autograd.Function):
    """Does nothing in PyTorch, and becomes Q and DQ with Constant nodes of their own in ONNX."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor, pair: "_Pair") -> Tensor:
        return tensor.clone()

    @staticmethod
    def symbolic(graph: Any, value: torch.Value, pair: "_Pair") -> Any:
        scale = graph.op("Constant", value_t=pair.scale)
        zero_point = graph.op("Constant", value_t=torch.zeros_like(pair.scale, dtype=torch.int8))
        axis = {"axis_i": pair.axis} if pair.scale.ndim else {}
        codes = graph.op("QuantizeLinear", value, scale, zero_point, **axis)
        return graph.op("DequantizeLinear", codes, scale, zero_point, **axis)


class _Pair(nn.Module):
    """Covers magnitudes up to `largest`: one number, or one for each index of the axis."""

    def __init__(self, largest: Tensor, recipe: Recipe, axis: int = 0) -> None:
        super().__init__()
        self.axis = axis
        self.scale = largest / recipe.largest_code

    def forward(self, tensor: Tensor) -> Any:
        return _ExportedPair.apply(tensor, self)


def _product_of(layer: WeightedLayer) -> Callable[..., Tensor]:
    """The layer as a function of its input, weights and bias."""
    if not isinstance(layer, Convolution):
        return functional.linear
    geometry = {name: getattr(layer, name) for name in ("stride", "padding", "dilation", "groups")}
    if isinstance(layer, nn.ConvTranspose3d):
        return partial(functional.conv_transpose3d, output_padding=layer.output_padding, **geometry)
    return partial(functional.conv2d if layer.weight.ndim == 4 else functional.conv3d, **geometry)


class _QuantizedLayer(nn.Module):
    """A layer that keeps its float weights and reads them, and its input, through a pair."""

    def __init__(self, layer: WeightedLayer, largest_input: Tensor, recipe: Recipe) -> None:
        super().__init__()
        self.weight, self.bias = layer.weight, layer.bias
        self.input_quantizer = _Pair(largest_input, recipe)
        axis = filter_axis(layer)
        largest = layer.weight.abs().transpose(0, axis).flatten(1).amax(1)
        self.weight_quantizer = _Pair(
            largest if recipe.scale_for_each_filter else largest.max(), recipe, axis
        )
        self.product = _product_of(layer)

    def forward(self, tensor: Tensor) -> Tensor:
        operands = (self.input_quantizer(tensor), self.weight_quantizer(self.weight), self.bias)
        return self.product(*operands)


class _Ranges(fx.Interpreter):
    """Runs the float network and records the largest magnitude of each tensor."""

    def __init__(self, network: fx.GraphModule) -> None:
        super().__init__(network)
        self.largest: dict[fx.Node, Tensor] = {}

    def run_node(self, n: fx.Node) -> Any:
        result = super().run_node(n)
        self.largest[n] = result.abs().max()
        return result


def with_quantizers(model: nn.Module, data: Tensor, recipe: Recipe = INT8) -> nn.Module:
    """A copy for export, with a pair before each weighted layer and average pool.

    The recipe adds skips or max-pools. Each consumer gets a pair of its own, even where several
    read one tensor.
    """
    network = fx.symbolic_trace(copy.deepcopy(model))
    ranges = _Ranges(network)
    ranges.run(data)

    residuals = residual_sums(network) if recipe.quantizes_skips else []
    edges = [(residual.skip, residual.add) for residual in residuals]
    for node in network.graph.find_nodes(op="call_module"):
        layer, source = layer_of(network, node), node.all_input_nodes[0]
        if isinstance(layer, WeightedLayer):
            network.add_submodule(
                node.target, _QuantizedLayer(layer, ranges.largest[source], recipe)
            )
        elif isinstance(layer, GlobalPool) or (
            recipe.quantizes_max_pools and isinstance(layer, nn.MaxPool2d | nn.MaxPool3d)
        ):
            edges.append((source, node))
    for source, consumer in edges:
        name = f"{consumer.name}_quantizer"
        network.add_submodule(name, _Pair(ranges.largest[source], recipe))
        with network.graph.inserting_before(consumer):
            consumer.replace_input_with(source, network.graph.call_module(name, (source,)))
    network.recompile()
    return network.eval()
