"""Other norms that a `Linear` can hold as its `norm`."""

import torch
from torch import Tensor, nn

from sotarl.common.nn.layers import Members, standardize

RMS_NORM_EPS = 1e-4


class GainlessLayerNorm(nn.LayerNorm):
    """Layer norm with nothing to learn."""

    def __init__(self, size: int) -> None:
        super().__init__(size, elementwise_affine=False)

    def forward(self, input: Tensor, members: Members = None) -> Tensor:
        return standardize(input)


class RMSNorm(nn.Module):
    """Divides by the root mean square of the last axis, and has a gain but no shift."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(size))

    def reset_parameters(self) -> None:
        nn.init.ones_(self.weight)

    def forward(self, x: Tensor, members: Members = None) -> Tensor:
        x = x.float()
        return x * ((x * x).mean(-1, keepdim=True) + RMS_NORM_EPS).rsqrt() * self.weight
