"""Action distributions. Actions are [B, size]; log-probabilities and entropies are [B, 1]."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import softplus

from sotarl.common.spec import ActionSpec

HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)
LARGEST_ACTION = 1 - 1e-5
# Its probability is exactly 0. With minus infinity, an entropy would be NaN.
ILLEGAL_LOGIT = -1e8


class TanhGaussian:
    """A Gaussian squashed into [-1, 1]. `parameters` holds the means, then the log standard deviations."""

    def __init__(self, parameters: Tensor) -> None:
        self.mean, log_std = parameters.chunk(2, -1)
        self.log_std = log_std.clamp(-20, 2)

    def mode(self) -> Tensor:
        return self.mean.tanh()

    def sample(self, *count: int) -> tuple[Tensor, Tensor]:
        """A reparameterised action and its log-probability. `count` adds a first axis of that many."""
        noise = torch.randn((*count, *self.mean.shape), device=self.mean.device)
        unsquashed = self.mean + self.log_std.exp() * noise
        return unsquashed.tanh(), self._log_prob(unsquashed, noise)

    def log_prob(self, action: Tensor) -> Tensor:
        """The log-probability of a stored action. An action on a bound counts as just inside it."""
        unsquashed = action.clamp(-LARGEST_ACTION, LARGEST_ACTION).atanh()
        return self._log_prob(unsquashed, (unsquashed - self.mean) * (-self.log_std).exp())

    def _log_prob(self, unsquashed: Tensor, noise: Tensor) -> Tensor:
        # log(1 - tanh(u)^2), in a form that stays finite where tanh(u) rounds to 1.
        log_slope = 2 * (math.log(2) - unsquashed - softplus(-2 * unsquashed))
        log_prob = -0.5 * noise.square() - self.log_std - HALF_LOG_2PI - log_slope
        return log_prob.sum(-1, keepdim=True)


class Gaussian:
    """Independent, unsquashed normal variables."""

    def __init__(self, mean: Tensor, log_std: Tensor) -> None:
        self.mean = mean
        self.log_std = log_std.expand_as(mean)

    def mode(self) -> Tensor:
        return self.mean

    def sample(self) -> Tensor:
        return self.mean + self.log_std.exp() * torch.randn(self.mean.shape, device=self.mean.device)

    def log_prob(self, action: Tensor) -> Tensor:
        noise = (action - self.mean) * (-self.log_std).exp()
        return (-0.5 * noise.square() - self.log_std - HALF_LOG_2PI).sum(-1, keepdim=True)

    def entropy(self) -> Tensor:
        return (0.5 + HALF_LOG_2PI + self.log_std).sum(-1, keepdim=True)

    def as_columns(self) -> Tensor:
        return torch.cat([self.mean, self.log_std], -1)

    def kl_from(self, old: Tensor) -> Tensor:
        """KL(old || self), where `old` is another's `as_columns`."""
        mean, log_std = old.chunk(2, -1)
        log_ratio = 2 * (log_std - self.log_std)
        shift = (mean - self.mean) * (-self.log_std).exp()
        return 0.5 * (log_ratio.exp() - 1 - log_ratio + shift.square()).sum(-1, keepdim=True)


class Categorical:
    """Independent choices, the i-th among `counts[i]` options. `logits` holds theirs side by side.

    `legal` is a mask in the shape of `logits`. The other options are never chosen, and add no entropy.
    """

    def __init__(self, logits: Tensor, counts: list[int], legal: Tensor | None = None) -> None:
        self.counts = counts
        if legal is not None:
            logits = torch.where(legal, logits, ILLEGAL_LOGIT)
        self.log_probs = torch.cat([part.log_softmax(-1) for part in logits.split(counts, -1)], -1)

    def mode(self) -> Tensor:
        return self._best(self.log_probs)

    def sample(self) -> Tensor:
        """By the Gumbel-max trick."""
        noise = gumbel_noise(self.log_probs.shape, self.log_probs.device)
        # One draw in 16 million is minus infinity, which an illegal option would beat.
        return self._best(self.log_probs + noise.clamp(min=-100))

    def log_prob(self, action: Tensor) -> Tensor:
        parts = zip(self.log_probs.split(self.counts, -1), action.split(1, -1), strict=True)
        return torch.stack([pick(log_probs, choice) for log_probs, choice in parts]).sum(0)

    def expectation(self, values: Tensor) -> Tensor:
        """The exact mean of `values`, which has one column for each option."""
        return (self.log_probs.exp() * values).sum(-1, keepdim=True)

    def entropy(self) -> Tensor:
        return self.expectation(-self.log_probs)

    def as_columns(self) -> Tensor:
        return self.log_probs

    def kl_from(self, old: Tensor) -> Tensor:
        return (old.exp() * (old - self.log_probs)).sum(-1, keepdim=True)

    def _best(self, scores: Tensor) -> Tensor:
        return torch.stack([part.argmax(-1) for part in scores.split(self.counts, -1)], -1)


class Mixed:
    """Continuous values and discrete choices, independent of each other, as one action of `spec`."""

    def __init__(self, spec: ActionSpec, continuous: Gaussian, discrete: Categorical) -> None:
        self.spec = spec
        self.continuous = continuous
        self.discrete = discrete

    def mode(self) -> Tensor:
        return self.spec.join(self.continuous.mode(), self.discrete.mode())

    def sample(self) -> Tensor:
        return self.spec.join(self.continuous.sample(), self.discrete.sample())

    def log_prob(self, action: Tensor) -> Tensor:
        values, choices = self.spec.split(action)
        return self.continuous.log_prob(values) + self.discrete.log_prob(choices)

    def entropy(self) -> Tensor:
        return self.continuous.entropy() + self.discrete.entropy()

    def as_columns(self) -> Tensor:
        return torch.cat([self.continuous.as_columns(), self.discrete.as_columns()], -1)

    def kl_from(self, old: Tensor) -> Tensor:
        values, choices = old.tensor_split([2 * self.spec.continuous_size], -1)
        return self.continuous.kl_from(values) + self.discrete.kl_from(choices)


def gumbel_noise(shape: Sequence[int], device: torch.device) -> Tensor:
    exponential = -torch.rand(shape, device=device).log()
    return -exponential.log()


def pick(values: Tensor, choice: Tensor) -> Tensor:
    """Column `choice` [B, 1] of each row of `values` [..., B, options].

    A mask rather than `gather`, whose gradient does not fuse and, on a GPU, is not repeatable.
    """
    chosen = choice == torch.arange(values.shape[-1], device=values.device)
    return torch.where(chosen, values, 0).sum(-1, keepdim=True)
