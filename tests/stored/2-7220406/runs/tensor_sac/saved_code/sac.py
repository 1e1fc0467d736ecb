"""Soft Actor-Critic: Haarnoja et al., 2018, https://arxiv.org/abs/1812.05905

Departures from the paper: the temperature's loss is linear in log(alpha) rather than in alpha, and
the layers start from PyTorch's default initialisation. mixed.py has what a mixed action adds.
"""

import math
from typing import Any, ClassVar

import torch
from pydantic import Field, PositiveFloat
from tensordict import TensorDict
from torch import Tensor, nn

from sotarl.common.agent import Metrics, OffPolicyAgent
from sotarl.common.config import (
    ActorOptim,
    HandOverConfig,
    OffPolicyConfig,
    PolyakOptim,
    Section,
    TaughtConfig,
)
from sotarl.common.nn.distributions import TanhGaussian
from sotarl.common.nn.networks import Network, frozen_copy, polyak_update
from sotarl.common.nn.optim import Adam, actor_settings
from sotarl.common.nn.td_error import squared_td_error
from sotarl.common.spec import ActionKind, Spec


class SACOptim(PolyakOptim, ActorOptim):
    pass


class SACLossConfig(Section):
    alpha_init: PositiveFloat = Field(description="The first temperature.")
    learn_alpha: bool = Field(description="false keeps the temperature fixed.")
    target_entropy: float | None = Field(
        description="The entropy that the temperature steers towards. null is minus the number of "
        "continuous action dimensions."
    )


class SACConfig(OffPolicyConfig, TaughtConfig):
    optim: SACOptim
    loss: SACLossConfig
    imitation: HandOverConfig = HandOverConfig()


class SoftAgent(OffPolicyAgent):
    """The parts that SAC's variants share: a squashed Gaussian policy, and the learnt temperature alpha."""

    action_kinds: ClassVar[tuple[ActionKind, ...]] = ("continuous",)
    fixed_by_pretraining: ClassVar[tuple[str, ...]] = ("loss.alpha_init",)
    actor: Any

    def __init__(self, cfg: Any, spec: Spec) -> None:
        super().__init__(cfg, spec)
        given = cfg.loss.target_entropy
        self.target_entropy = self.default_target_entropy() if given is None else given
        self.log_alpha = nn.Parameter(torch.tensor(math.log(cfg.loss.alpha_init)))
        self.alpha_optim = Adam([self.log_alpha], cfg.optim)

    def default_target_entropy(self) -> float:
        return -self.spec.action.continuous_size

    @property
    def alpha(self) -> Tensor:
        return self.log_alpha.detach().exp()

    def policy(self, observation: Tensor) -> TanhGaussian:
        return TanhGaussian(self.actor(observation))

    def act(self, observation: Tensor) -> Tensor:
        return self.policy(observation).mode()

    def explore(self, observation: Tensor) -> Tensor:
        action, _ = self.policy(observation).sample()
        return action

    def alpha_loss(self, entropy: Tensor) -> tuple[Tensor, Metrics]:
        loss = self.log_alpha * (entropy.detach() - self.target_entropy)
        return loss, {"alpha_loss": loss, "alpha": self.alpha}

    def update_alpha(self, entropy: Tensor) -> Metrics:
        """Raises the temperature if the policy's entropy is below its target, and lowers it otherwise."""
        loss, metrics = self.alpha_loss(entropy)
        if self.cfg.loss.learn_alpha:
            self.alpha_optim.minimize(loss)
        return metrics


class SAC(SoftAgent):
    """Each term of the losses is a method, so a subclass can change one term and keep the others."""

    config_type = SACConfig
    action_kinds = ("continuous", "mixed")
    obeys_masks = True
    takes_teacher = True
    cfg: SACConfig

    def __init__(self, cfg: SACConfig, spec: Spec) -> None:
        super().__init__(cfg, spec)
        self.mixed: Any = None
        if spec.action.kind == "mixed":
            from sotarl.algos.sac.mixed import MixedActions

            self.mixed = MixedActions(cfg, spec)
        self.build_networks()

    def build_networks(self) -> None:
        cfg = self.cfg
        outputs = 2 * self.spec.action.continuous_size + sum(self.spec.action.counts)
        self.actor = Network(self.spec.observation, outputs, cfg.network)
        self.critics = self.build_critics()
        self.target_critics = frozen_copy(self.critics)
        self.actor_optim = Adam(self.actor.parameters(), actor_settings(cfg.optim))
        self.critic_optim = Adam(self.critics.parameters(), cfg.optim)

    def build_critics(self) -> Network:
        size = self.spec.action.size
        ensemble = self.num_critics()
        if self.mixed:
            return self.mixed.build_critics(ensemble)
        return Network(
            self.spec.observation.for_critic, 1, self.cfg.network, action_size=size, ensemble=ensemble
        )

    def num_critics(self) -> int:
        return 2

    def policy(self, observation: Tensor) -> TanhGaussian:
        if self.mixed:
            return self.mixed.policy(self.actor(observation), observation)
        return super().policy(observation)

    # The critics' loss: Q(s, a) moves towards r + discount * (min Q'(s', a') - alpha * log pi(a' | s')).

    def critic_loss(self, batch: TensorDict) -> tuple[Tensor, Metrics]:
        q, next_value = self.q_and_next_value(batch)
        loss = self.td_loss(batch, q, next_value)
        return loss, {"q_loss": loss, "q_value": q.mean()}

    def q_and_next_value(self, batch: TensorDict) -> tuple[Tensor, Tensor]:
        """Each critic's Q(s, a), as [critics, B, 1], and the soft value of s', as [B, 1]."""
        next_value = self.soft_target_value(batch["next", "observation"])
        return self.critics(batch["observation"], batch["action"]), next_value

    @torch.no_grad()
    def soft_target_value(self, observation: Tensor) -> Tensor:
        policy = self.policy(observation)
        if self.mixed:
            value, _ = self.mixed.soft_value(policy, self.target_q, self.backup_alpha())
            return value
        action, log_prob = policy.sample()
        return self.target_q(observation, action) - self.backup_alpha() * log_prob

    def target_q(self, observation: Tensor, action: Tensor) -> Tensor:
        return self.target_critics(observation, action).amin(0)

    def backup_alpha(self) -> Tensor | float:
        """The entropy's weight in the TD target."""
        return self.alpha

    def td_loss(self, batch: TensorDict, q: Tensor, next_value: Tensor) -> Tensor:
        target = batch["next", "reward"] + batch["discount"] * next_value
        return 0.5 * squared_td_error(batch, q, target)

    # The actor's loss: alpha * log pi(a | s) - min Q(s, a), for an action a that the policy draws.

    def actor_loss(self, batch: TensorDict) -> tuple[Tensor, Metrics]:
        policy = self.trained_policy(batch["observation"])
        if self.mixed:
            return self.mixed.actor_loss(policy, self.policy_q, self.alpha)
        action, log_prob = policy.sample()
        loss = (self.alpha * log_prob - self.policy_q(batch["observation"], action)).mean()
        return loss, {"actor_loss": loss, "entropy": -log_prob.mean()}

    def with_imitation(self, batch: TensorDict, loss: Tensor, metrics: Metrics) -> tuple[Tensor, Metrics]:
        """For `teacher=`. Until the critics are fitted, only the entropy bonus and imitation are left."""
        if not self.imitation:
            return loss, metrics
        bonus = self.alpha * metrics["entropy"]
        if self.mixed:
            bonus = bonus + self.mixed.alpha * metrics["choice_entropy"]
        imitation_loss, imitation_metrics = self.imitation.loss(self.policy(batch["observation"]), batch)
        # Q is in the reward's unit, so imitation must be too.
        unit = batch["next", "reward"].square().mean().sqrt().clamp(min=1e-3)
        return self.imitation.once_improving(
            loss, -bonus
        ) + unit * imitation_loss, metrics | imitation_metrics

    def trained_policy(self, observation: Tensor) -> TanhGaussian:
        """The policy in the actor's loss."""
        return self.policy(observation)

    def policy_q(self, observation: Tensor, action: Tensor) -> Tensor:
        return self.critics(observation, action).amin(0)

    # The update: the critics and their targets, then the actor and the temperature.

    def update(self, batch: TensorDict) -> Metrics:
        return self.update_critics(batch) | self.update_actor(batch)

    def update_critics(self, batch: TensorDict) -> Metrics:
        loss, metrics = self.critic_loss(batch)
        self.critic_optim.minimize(loss)
        self.update_targets()
        return metrics

    def update_targets(self) -> None:
        polyak_update(self.target_critics, self.critics, self.cfg.optim.target_update_polyak)

    def update_actor(self, batch: TensorDict) -> Metrics:
        loss, metrics = self.with_imitation(batch, *self.actor_loss(batch))
        self.actor_optim.minimize(loss)
        if self.mixed:
            metrics |= self.mixed.update_alpha(batch["observation"], metrics)
        return metrics | self.update_alpha(self.entropy_for_alpha(batch, metrics["entropy"]))

    def entropy_for_alpha(self, batch: TensorDict, entropy: Tensor) -> Tensor:
        """The entropy that is compared with the target entropy."""
        return entropy


if __name__ == "__main__":
    from sotarl import main

    main(SAC, "sac")
