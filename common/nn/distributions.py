"""Action distributions. Actions are [B, size]; log-probabilities and entropies are [B, 1]."""

import math

import torch
from torch import Tensor
from torch.nn.functional import softplus

HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)


class TanhGaussian:
    """A Gaussian squashed into [-1, 1]. `parameters` holds the means, then the log standard deviations."""

    def __init__(self, parameters: Tensor) -> None:
        self.mean, log_std = parameters.chunk(2, -1)
        self.log_std = log_std.clamp(-20, 2)

    def mode(self) -> Tensor:
        return self.mean.tanh()

    def sample(self) -> tuple[Tensor, Tensor]:
        """A reparameterised action and its log-probability."""
        noise = torch.randn(self.mean.shape, device=self.mean.device)
        unsquashed = self.mean + self.log_std.exp() * noise
        # log(1 - tanh(u)^2), in a form that stays finite where tanh(u) rounds to 1.
        log_slope = 2 * (math.log(2) - unsquashed - softplus(-2 * unsquashed))
        log_prob = -0.5 * noise.square() - self.log_std - HALF_LOG_2PI - log_slope
        return unsquashed.tanh(), log_prob.sum(-1, keepdim=True)
