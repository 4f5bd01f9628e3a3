"""Gives a network random weights under which it behaves like a trained one.

With PyTorch's initial weights the activations die out, every bias is zero and the output hardly
depends on the input, so a wrong kernel would pass. Here the parameters are drawn at random and
then fitted to data, one layer after another. The bounds in bench/agreement.py were measured with
these constants and this order of draws.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx, nn

from bench.workloads.structure import (
    BatchNorm,
    Norm,
    WeightedLayer,
    filter_axis,
    layer_of,
    residual_sums,
)

# A random network magnifies rounding errors layer by layer, and a trained one does not.
# These four damp that.
_BRANCH_GAIN = 0.35  # a residual branch is quieter than its skip
_NORM_SHIFT = 0.8  # most ReLUs are open
_VARIANCE_FLOOR = 0.1  # a nearly constant channel is not blown up
_SMOOTHING = 1.2  # every filter is partly a box filter


class _Draws:
    def __init__(self, seed: int) -> None:
        self._random = np.random.default_rng(seed)

    def normal(self, shape: Sequence[int]) -> Tensor:
        return torch.from_numpy(self._random.standard_normal(tuple(shape), np.float32))

    def log_normal(self, shape: Sequence[int], sigma: float) -> Tensor:
        return (sigma * self.normal(shape)).exp()


def _draw_weights(layer: WeightedLayer, draws: _Draws) -> None:
    weight = layer.weight.transpose(0, filter_axis(layer))
    filters, channels, *taps = weight.shape
    each_tap = [1] * len(taps)
    box = draws.normal([filters, channels, *each_tap]).sign() / math.sqrt(math.prod(taps))
    gain = draws.log_normal([filters, 1, *each_tap], 0.25)  # exposes mixed-up per-channel scales
    weight.copy_((draws.normal(weight.shape) + _SMOOTHING * box) * gain)
    if layer.bias is not None:
        layer.bias.copy_(0.2 + 0.3 * draws.normal(layer.bias.shape))


def _draw_norm(norm: Norm, draws: _Draws) -> None:
    shape = norm.weight.shape
    negative = draws.normal(shape) < -1.6  # one gamma in twenty, as after training
    magnitude = draws.log_normal(shape, 0.2)
    norm.weight.copy_(torch.where(negative, -magnitude, magnitude))
    norm.bias.copy_(_NORM_SHIFT + 0.3 * draws.normal(shape))


def _quieten_branches(network: fx.GraphModule) -> None:
    for residual in residual_sums(network):
        end = residual.branch
        while not isinstance(norm := layer_of(network, end), Norm):
            (end,) = end.all_input_nodes  # stochastic depth, which does nothing in eval mode
        norm.weight.mul_(_BRANCH_GAIN)
        norm.bias.sub_(_NORM_SHIFT).mul_(_BRANCH_GAIN)


def _by_channel(tensor: Tensor) -> Tensor:
    return tensor.transpose(0, 1).flatten(1)


def _fit_weights(layer: WeightedLayer, data: Tensor, is_last: bool) -> None:
    """Scales the layer's response to unit power. A bias also takes out the response's mean."""
    response = _by_channel(layer(data))
    if layer.bias is None:
        layer.weight.div_(response.square().mean().sqrt())
        return
    if response.shape[1] == len(data) and not is_last:
        # One value for each sample, as behind a global pool, is too few to tell a mean.
        layer.weight.div_((response - layer.bias[:, None]).square().mean().sqrt())
        return
    mean = response.mean(1)
    spread = (response - mean[:, None]).square().mean().sqrt()
    layer.weight.div_(spread)
    layer.bias.sub_((mean - layer.bias) / spread)


def _fit_norm(norm: BatchNorm, data: Tensor) -> None:
    values = _by_channel(data)
    norm.running_mean = values.mean(1)
    norm.running_var = values.var(1) + _VARIANCE_FLOOR * values.square().mean()


class _Fitter(fx.Interpreter):
    """Runs the network, and fits each layer to its input just before calling it."""

    def __init__(self, network: fx.GraphModule) -> None:
        super().__init__(network)
        layers = (layer_of(network, node) for node in network.graph.nodes)
        *_, self._last = (layer for layer in layers if isinstance(layer, WeightedLayer))

    def call_module(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        layer = self.fetch_attr(target)
        if isinstance(layer, WeightedLayer):
            _fit_weights(layer, args[0], layer is self._last)
        elif isinstance(layer, BatchNorm):
            _fit_norm(layer, args[0])
        return super().call_module(target, args, kwargs)


def condition(model: nn.Module, data: Tensor, seed: int) -> None:
    """Replaces every parameter and statistic of a model in eval mode. Call without gradients."""
    draws = _Draws(seed)
    for layer in model.modules():
        if isinstance(layer, WeightedLayer):
            _draw_weights(layer, draws)
        elif isinstance(layer, Norm):
            _draw_norm(layer, draws)
    network = fx.symbolic_trace(model)  # shares the model's layers
    _quieten_branches(network)
    _Fitter(network).run(data)
