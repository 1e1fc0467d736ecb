"""Lets a network give any quantile of the return: Dabney et al., 2018, https://arxiv.org/abs/1806.06923"""

import math

import torch
from torch import Tensor, nn

from sotarl.common.nn.layers import Linear


class FractionEmbedding(nn.Module):
    """Fractions [..., 1] to [..., size]. Multiplied into a network's features, it selects those quantiles."""

    def __init__(self, cosines: int, size: int) -> None:
        super().__init__()
        self.cosines = cosines
        self.layer = Linear(cosines, size)

    def forward(self, fractions: Tensor) -> Tensor:
        frequencies = math.pi * torch.arange(self.cosines, device=fractions.device)
        return self.layer((fractions * frequencies).cos()).relu()


def even_fractions(count: int, device: torch.device) -> Tensor:
    """The middles [count, 1, 1] of equal parts of the interval from 0 to 1."""
    return (torch.arange(count, device=device).view(count, 1, 1) + 0.5) / count
