"""Proximal Policy Optimization: Schulman et al., 2017, https://arxiv.org/abs/1707.06347

It has the details of the authors' code that the paper leaves out. Departure from that code: the
observation statistics move between rollouts, not within them.
"""

from typing import Self

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt, model_validator
from tensordict import TensorDict
from torch import Tensor

from sotarl.common.agent import Metrics, OnPolicyAgent
from sotarl.common.config import Fraction, OnPolicyConfig, OptimConfig, Section
from sotarl.common.nn.actor_critic import ActorCritic, ActorCriticConfig
from sotarl.common.nn.optim import Adam
from sotarl.common.spec import Spec


class PPOOptim(OptimConfig):
    batch_size: PositiveInt
    epochs: PositiveInt


class PPOLossConfig(Section):
    gae_lambda: Fraction
    clip_epsilon: PositiveFloat
    anneal_clip_epsilon: bool
    clip_value: bool
    normalize_advantage: bool
    critic_coeff: NonNegativeFloat
    entropy_coeff: NonNegativeFloat


class PPOConfig(OnPolicyConfig):
    optim: PPOOptim
    network: ActorCriticConfig
    loss: PPOLossConfig

    @property
    def passes(self) -> tuple[int, int]:
        return self.optim.epochs, self.collector.frames_per_batch // self.optim.batch_size

    @model_validator(mode="after")
    def _whole_minibatches(self) -> Self:
        frames = self.collector.frames_per_batch
        size = self.optim.batch_size
        if frames % size:
            raise ValueError(
                f"collector.frames_per_batch={frames} must be a multiple of optim.batch_size={size}"
            )
        if size == 1 and self.loss.normalize_advantage:
            raise ValueError("loss.normalize_advantage=true needs an optim.batch_size of 2 or more")
        return self


class PPO(OnPolicyAgent):
    config_type = PPOConfig
    cfg: PPOConfig

    def __init__(self, cfg: PPOConfig, spec: Spec) -> None:
        super().__init__(cfg, spec)
        self.model = ActorCritic(spec, cfg.network)
        self.optim = Adam(self.model.parameters(), cfg.optim, eps=1e-5)

    def targets(self, rollout: TensorDict) -> dict[str, Tensor]:
        return self.model.estimate(rollout, self.cfg.optim.gamma, self.cfg.loss.gae_lambda)

    @property
    def clip(self) -> Tensor:
        left = 1 - self.frames / self.cfg.collector.total_frames
        share = left if self.cfg.loss.anneal_clip_epsilon else torch.ones_like(left)
        return self.cfg.loss.clip_epsilon * share

    def policy_loss(self, batch: TensorDict, log_prob: Tensor) -> tuple[Tensor, Metrics]:
        advantage = batch["advantage"]
        clip = self.clip
        if self.cfg.loss.normalize_advantage:
            advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
        log_ratio = log_prob - batch["log_prob"]
        ratio = log_ratio.exp()
        loss = -torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage).mean()
        return loss, {
            "actor_loss": loss,
            "approx_kl": (ratio - 1 - log_ratio).mean(),
            "clip_fraction": ((ratio - 1).abs() > clip).float().mean(),
        }

    def value_loss(self, batch: TensorDict, value: Tensor) -> Tensor:
        squared_error = (value - batch["value_target"]).square()
        if self.cfg.loss.clip_value:
            clipped = batch["value"] + (value - batch["value"]).clamp(-self.clip, self.clip)
            squared_error = torch.maximum(squared_error, (clipped - batch["value_target"]).square())
        return 0.5 * squared_error.mean()

    def update(self, batch: TensorDict) -> Metrics:
        policy, value = self.model(batch["observation"])
        policy_loss, metrics = self.policy_loss(batch, policy.log_prob(batch["action"]))
        value_loss = self.value_loss(batch, value)
        entropy = policy.entropy().mean()
        weights = self.cfg.loss
        self.optim.minimize(policy_loss + weights.critic_coeff * value_loss - weights.entropy_coeff * entropy)
        return metrics | {"value_loss": value_loss, "entropy": entropy}


if __name__ == "__main__":
    from sotarl import main

    main(PPO, "ppo")
