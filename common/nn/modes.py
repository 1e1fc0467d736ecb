"""The mode of a distribution that can only be sampled."""

import torch
from torch import Tensor

# A sample's neighbourhood is this share of all the samples.
NEIGHBOUR_SHARE = 0.25


def spread_out_noise(count: int, size: int) -> Tensor:
    """Standard normal noise [count, size], as a Latin hypercube: it has no clumps to pass for a mode."""
    strata = torch.rand(count, size).argsort(0)
    quantiles = (strata + torch.empty(count, size).uniform_(0.25, 0.75)) / count
    return 2**0.5 * torch.erfinv(2 * quantiles - 1)


def densest(samples: Tensor) -> Tensor:
    """From each row of `samples` [B, count, size], the one whose nearest neighbours are nearest."""
    squared_distances = (samples.unsqueeze(1) - samples.unsqueeze(2)).square().sum(-1)
    nearest = squared_distances.topk(int(NEIGHBOUR_SHARE * samples.shape[1]), largest=False).values
    chosen = nearest.sum(-1).argmin(-1)
    return samples.gather(1, chosen[:, None, None].expand(-1, 1, samples.shape[2])).squeeze(1)
