"""Weight projection. In a normalised network, weights that grow would lower the effective learning rate.

Call these after each optimiser step. They leave encoders as they are.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from sotarl.common.nn.batch_norm import BatchNorm
from sotarl.common.nn.encoder_base import Encoder
from sotarl.common.nn.layers import LayerNorm, Linear
from sotarl.common.nn.norms import RMSNorm
from sotarl.common.nn.residual import BiasFreeLinear

LEAST_SQUARE = 1e-16


@torch.no_grad()
def project_weights(network: nn.Module) -> None:
    """The weights into each unit of a linear layer get norm 1."""
    for layer in _layers(network):
        if isinstance(layer, Linear | BiasFreeLinear):
            layer.weight.mul_((layer.weight.square().sum(-2, keepdim=True) + LEAST_SQUARE).rsqrt())


@torch.no_grad()
def project_norm_layers(network: nn.Module) -> None:
    """Each norm layer's gain and bias together get the norm that they start with: the root of its width."""
    for layer in _layers(network):
        if isinstance(layer, BatchNorm | LayerNorm | RMSNorm):
            parameters = list(layer.parameters())
            mean_square: Any = sum(parameter.square().mean(-1, keepdim=True) for parameter in parameters)
            for parameter in parameters:
                parameter.mul_(torch.rsqrt(mean_square + LEAST_SQUARE))


def _layers(network: nn.Module) -> Iterator[nn.Module]:
    for child in network.children():
        if not isinstance(child, Encoder):
            yield child
            yield from _layers(child)
