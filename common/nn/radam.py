"""Rectified Adam: Liu et al., 2020, https://arxiv.org/abs/1908.03265"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from sotarl.common.config import OptimConfig
from sotarl.common.nn.optim import Gradients, Optimizer, PerParameter

# With no more samples than this, the mean square is too noisy to divide by.
FEWEST_SAMPLES = 5


class RAdam(Optimizer):
    """`torch.optim.RAdam`, with the learning rate, annealing and clipping of the `optim` section.

    Its first steps are plain momentum. Later ones are Adam's, shortened while the mean square is uncertain.
    """

    betas = (0.9, 0.999)
    eps = 1e-8

    def __init__(self, parameters: Iterable[Tensor], cfg: OptimConfig) -> None:
        super().__init__(parameters, cfg, None)
        self.means = PerParameter(self.params, 0)
        self.squares = PerParameter(self.params, 0)

    def apply_gradients(self, grads: Gradients) -> None:
        beta1, beta2 = self.betas
        for group in self.groups(grads):
            step_size, root_weight, offset = self._scalars(group.lr)
            for index in group.indices:
                grad = grads[index]
                mean = self.means[index].lerp_(grad, 1 - beta1)
                square = self.squares[index].lerp_(grad * grad, 1 - beta2)
                self.params[index].sub_(step_size * mean / (root_weight * square.sqrt() + offset))

    def _scalars(self, lr: Tensor) -> Tensor:
        """The step size and the two terms of the divisor. Stacked, they are computed once for all weights."""
        beta1, beta2 = self.betas
        steps = self.steps.double()
        square_bias = 1 - beta2**steps
        most_samples = 2 / (1 - beta2) - 1
        samples = most_samples - 2 * steps * beta2**steps / square_bias
        rectifier = (_precision(samples) / _precision(most_samples)).sqrt()
        adapts = samples > FEWEST_SAMPLES
        step_size = lr / (1 - beta1**steps) * torch.where(adapts, rectifier * square_bias.sqrt(), 1)
        return torch.stack([step_size.float(), adapts.float(), torch.where(adapts, self.eps, 1.0)])


def _precision(samples: Any) -> Any:
    """Proportional to 1 / the variance of Adam's adaptive rate, when it averages this many samples."""
    return (samples - 4) * (samples - 2) / samples
