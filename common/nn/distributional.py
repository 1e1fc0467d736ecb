"""Distributions of returns: as probabilities on fixed atoms, or as quantiles."""

import torch
from torch import Tensor, nn

from sotarl.common.nn.fusion import computed_once


class Atoms(nn.Module):
    """`count` evenly spaced returns from `-bound` to `bound` (Bellemare et al., 2017)."""

    values: Tensor

    def __init__(self, count: int, bound: float) -> None:
        super().__init__()
        self.bound = bound
        self.spacing = 2 * bound / (count - 1)
        self.register_buffer("values", torch.linspace(-bound, bound, count), persistent=False)

    def mean(self, probabilities: Tensor) -> Tensor:
        """[..., atoms] to [..., 1]."""
        return (probabilities * self.values).sum(-1, keepdim=True)

    def with_lower_mean(self, first: Tensor, second: Tensor) -> Tensor:
        """For each row, the one of two distributions that has the lower mean."""
        return torch.where(self.mean(first) <= self.mean(second), first, second)

    def project(self, returns: Tensor, probabilities: Tensor) -> Tensor:
        """Splits each return's probability between the two atoms around it: [..., N] to [..., atoms].

        It weighs every pair. A scatter does not fuse, and on a GPU is not repeatable.
        """
        places = (returns.clamp(-self.bound, self.bound) + self.bound) / self.spacing
        places, probabilities = computed_once(places, probabilities)
        atoms = torch.arange(len(self.values), device=returns.device, dtype=returns.dtype)
        shares = (1 - (places.unsqueeze(-1) - atoms).abs()).relu()
        return (shares * probabilities.unsqueeze(-1)).sum(-2)


def quantile_huber_loss(quantiles: Tensor, targets: Tensor, fractions: Tensor) -> Tensor:
    """The loss of each of `quantiles` [..., N], at its fraction, averaged over `targets` [..., M].

    The Huber threshold is 1 (Dabney et al., 2018).
    """
    with torch.no_grad():
        error = targets.unsqueeze(-2) - quantiles.unsqueeze(-1)
        weight = torch.where(error < 0, 1 - fractions.unsqueeze(-1), fractions.unsqueeze(-1))
        clipped = error.clamp(-1, 1)
        loss = (weight * clipped * (error - 0.5 * clipped)).mean(-1)
        slope = -(weight * clipped).mean(-1)
    # This adds 0, and gives the gradient with no second pass over all the pairs.
    return loss + slope * (quantiles - quantiles.detach())
