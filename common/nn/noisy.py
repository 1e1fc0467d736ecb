"""Layers that explore with learnt noise in their weights.

Fortunato et al., 2018, https://arxiv.org/abs/1706.10295
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from sotarl.common.nn.layers import MLP, Linear

# The noise's scale starts at this, divided by the square root of the layer's number of inputs.
FIRST_SPREAD = 0.5


class FactorizedNoise(nn.Module):
    """The noise of one linear layer: a draw for each input, times one for each output, times a scale."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight_spread = nn.Parameter(torch.empty(inputs, outputs))
        self.bias_spread = nn.Parameter(torch.empty(1, outputs))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        spread = FIRST_SPREAD * len(self.weight_spread) ** -0.5
        nn.init.constant_(self.weight_spread, spread)
        nn.init.constant_(self.bias_spread, spread)

    def forward(self, layer: Linear, x: Tensor) -> Tensor:
        """`layer(x)` with new noise, which all the rows of `x` share."""
        sizes = list(self.weight_spread.shape)
        normal = torch.randn(sum(sizes), device=x.device)
        for_inputs, for_outputs = (normal.sign() * normal.abs().sqrt()).split(sizes)
        weight = layer.weight + self.weight_spread * (for_inputs[:, None] * for_outputs)
        bias = layer.bias + self.bias_spread * for_outputs
        return torch.func.functional_call(layer, {"weight": weight, "bias": bias}, x, tie_weights=False)


class NoisyMLP(MLP):
    """Calling it uses the mean weights, and `sample` adds noise to them."""

    def __init__(self, inputs: int, hidden: Sequence[int], outputs: int, activation: str) -> None:
        super().__init__(inputs, hidden, outputs, activation)
        self.noises = nn.ModuleList(FactorizedNoise(*sizes) for sizes in pairwise([inputs, *hidden, outputs]))

    def sample(self, x: Tensor) -> Tensor:
        *hidden_noises, head_noise = self.noises
        for layer, noise in zip(self.hidden, hidden_noises, strict=True):
            x = self.activation(noise(layer, x))
        return head_noise(self.head, x)
