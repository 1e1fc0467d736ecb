"""SAC for actions with discrete and continuous parts: Delalleau et al., 2019, https://arxiv.org/abs/1912.11077

The critics read the continuous values, and give one Q for each joint choice. So the mean over the choices is
exact, and only the values are sampled. Each kind has its own temperature.

Departure from the paper: the values are drawn from one distribution, whichever choice is made.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from sotarl.common.agent import Metrics
from sotarl.common.config import NetworkConfig
from sotarl.common.errors import UserError
from sotarl.common.nn.distributions import Categorical, TanhGaussian, pick
from sotarl.common.nn.layers import Members
from sotarl.common.nn.networks import Network
from sotarl.common.nn.optim import Adam
from sotarl.common.spec import Spec

MOST_JOINT_CHOICES = 1024
# From observations and actions to Q.
Critic = Callable[[Tensor, Tensor], Tensor]


class MixedPolicy:
    """A squashed Gaussian, and a categorical for each discrete column. It stands in for a `TanhGaussian`."""

    def __init__(self, spec: Spec, outputs: Tensor, observation: Tensor) -> None:
        self.spec = spec.action
        self.observation = observation
        parameters, logits = outputs.split([2 * self.spec.continuous_size, sum(self.spec.counts)], -1)
        self.continuous = TanhGaussian(parameters)
        self.discrete = Categorical(logits, self.spec.counts, spec.observation.legal_actions(observation))

    def mode(self) -> Tensor:
        return self.spec.join(self.continuous.mode(), self.discrete.mode())

    def sample(self) -> tuple[Tensor, Tensor]:
        """An action and its log-probability. No gradient passes through the action's choices."""
        values, log_prob = self.continuous.sample()
        choices = self.discrete.sample()
        return self.spec.join(values, choices), log_prob + self.discrete.log_prob(choices)

    def log_prob(self, action: Tensor) -> Tensor:
        values, choices = self.spec.split(action)
        return self.continuous.log_prob(values) + self.discrete.log_prob(choices)

    def joint_probabilities(self) -> Tensor:
        """[B, joint choices], in which the last discrete column changes fastest."""
        joint, *others = self.discrete.log_probs.exp().split(self.spec.counts, -1)
        for probabilities in others:
            joint = (joint[:, :, None] * probabilities[:, None, :]).flatten(1)
        return joint


class MixedCritics(Network):
    """Q is [critics, B, 1] for whole actions, and [critics, B, joint choices] for continuous values alone."""

    def __init__(self, spec: Spec, cfg: NetworkConfig, ensemble: int) -> None:
        outputs = math.prod(spec.action.counts)
        inputs = spec.action.continuous_size
        super().__init__(spec.observation.for_critic, outputs, cfg, action_size=inputs, ensemble=ensemble)
        self.spec = spec.action

    def from_features(self, x: Tensor, action: Tensor | None = None, members: Members = None) -> Tensor:
        if action is None or action.shape[-1] < self.spec.size:
            return super().from_features(x, action, members)
        values, choices = self.spec.split(action)
        joint, *others = choices.split(1, -1)
        for choice, count in zip(others, self.spec.counts[1:], strict=True):
            joint = joint * count + choice
        return pick(super().from_features(x, values, members), joint)


class MixedActions(nn.Module):
    """What a mixed action adds to SAC: the mean over the choices, and their temperature."""

    # The choices' target entropy, as a share of the most that they could have.
    entropy_share = 0.2

    def __init__(self, cfg: Any, spec: Spec) -> None:
        super().__init__()
        count = math.prod(spec.action.counts)
        if count > MOST_JOINT_CHOICES:
            raise UserError(
                f"The action's discrete parts have {count:,} joint choices, and SAC's limit is "
                f"{MOST_JOINT_CHOICES:,}, as its critics give a value for each. Use ppo."
            )
        self.cfg = cfg
        self.spec = spec
        self.log_alpha = nn.Parameter(torch.tensor(math.log(cfg.loss.alpha_init)))
        self.alpha_optim = Adam([self.log_alpha], cfg.optim)

    @property
    def alpha(self) -> Tensor:
        return self.log_alpha.detach().exp()

    def build_critics(self, ensemble: int) -> Network:
        return MixedCritics(self.spec, self.cfg.network, ensemble)

    def policy(self, outputs: Tensor, observation: Tensor) -> MixedPolicy:
        return MixedPolicy(self.spec, outputs, observation)

    def soft_value(self, policy: MixedPolicy, q: Critic, alpha: Tensor | float) -> tuple[Tensor, Metrics]:
        """The policy's mean Q plus both weighted entropies, as [B, 1]. `alpha` is the continuous part's."""
        values, log_prob = policy.continuous.sample()
        mean_q = (policy.joint_probabilities() * q(policy.observation, values)).sum(-1, keepdim=True)
        choice_entropy = policy.discrete.entropy()
        value = mean_q - alpha * log_prob + self.alpha * choice_entropy
        return value, {"entropy": -log_prob.mean(), "choice_entropy": choice_entropy.mean()}

    def actor_loss(self, policy: MixedPolicy, q: Critic, alpha: Tensor) -> tuple[Tensor, Metrics]:
        value, entropies = self.soft_value(policy, q, alpha)
        loss = -value.mean()
        return loss, {"actor_loss": loss} | entropies

    def most_entropy(self, observation: Tensor) -> Tensor | float:
        """That of a uniform choice among the legal ones, as a mean over the batch."""
        counts = self.spec.action.counts
        legal = self.spec.observation.legal_actions(observation)
        if legal is None:
            return math.log(math.prod(counts))
        return sum(flags.sum(-1).log().mean() for flags in legal.split(counts, -1))

    def update_alpha(self, observation: Tensor, actor_metrics: Metrics) -> Metrics:
        if "choice_entropy" not in actor_metrics:
            raise UserError(
                "This class has its own actor_loss, which would not train a mixed action's discrete parts. "
                "Add to the loss and the metrics of super().actor_loss(batch), or use sac or ppo."
            )
        target = self.entropy_share * self.most_entropy(observation)
        excess = actor_metrics["choice_entropy"].detach() - target
        metrics = {"choice_alpha": self.alpha}
        if self.cfg.loss.learn_alpha:
            self.alpha_optim.minimize(self.log_alpha * excess)
        return metrics
