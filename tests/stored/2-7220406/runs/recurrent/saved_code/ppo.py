"""Proximal Policy Optimization: Schulman et al., 2017, https://arxiv.org/abs/1707.06347

It has the details of the authors' code that the paper leaves out. Departure from that code: the
observation statistics move between rollouts, not within them.
"""

from typing import ClassVar, Self

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator
from tensordict import TensorDict
from torch import Tensor

from sotarl.algos.ppo.kl_control import KLControl, KLOptim
from sotarl.common.actor_critic_agent import ActorCriticAgent
from sotarl.common.agent import Metrics
from sotarl.common.config import Fraction, NoisyHandOverConfig, OnPolicyConfig, Section, TaughtConfig
from sotarl.common.nn.actor_critic import ActorCriticConfig, Policy, check_actor_rate, check_minibatches
from sotarl.common.nn.optim import Adam
from sotarl.common.nn.recurrent_actor_critic import SequenceOptim, choose_sequence_length
from sotarl.common.spec import Spec


class PPOOptim(SequenceOptim, KLOptim):
    batch_size: PositiveInt = Field(
        le=20_000_000,
        description="The frames in a minibatch. collector.frames_per_batch must be a multiple of it.",
    )
    epochs: PositiveInt = Field(le=1_000, description="The passes over each rollout.")
    clip_separately: bool = Field(
        default=False, description="Whether optim.max_grad_norm clips the actor and the critic each alone."
    )


class PPOLossConfig(Section):
    gae_lambda: Fraction = Field(description="GAE's lambda.")
    clip_epsilon: PositiveFloat = Field(description="The clip range of the probability ratio.")
    anneal_clip_epsilon: bool = Field(description="Whether the clip range falls to 0 over the budget.")
    clip_value: bool = Field(description="Whether the value's change is clipped to that range too.")
    normalize_advantage: bool = Field(description="Whether each minibatch's advantages are standardised.")
    critic_coeff: NonNegativeFloat = Field(description="The weight of the value loss.")
    entropy_coeff: NonNegativeFloat = Field(description="The weight of the entropy bonus.")


class PPOConfig(OnPolicyConfig, TaughtConfig):
    optim: PPOOptim
    network: ActorCriticConfig
    loss: PPOLossConfig
    imitation: NoisyHandOverConfig = NoisyHandOverConfig()

    @property
    def passes(self) -> tuple[int, int]:
        return self.optim.epochs, self.collector.frames_per_batch // self.optim.batch_size

    @property
    def sequence_length(self) -> int:
        return choose_sequence_length(self)

    @model_validator(mode="after")
    def _whole_minibatches(self) -> Self:
        check_minibatches(self.collector.frames_per_batch, self.optim.batch_size)
        choose_sequence_length(self)
        if self.optim.batch_size == 1 and self.loss.normalize_advantage:
            raise ValueError("loss.normalize_advantage=true needs an optim.batch_size of 2 or more")
        return self

    @model_validator(mode="after")
    def _rates_can_apply(self) -> Self:
        check_actor_rate(self.optim, self.network)
        if self.optim.watches_kl and self.passes == (1, 1):
            raise ValueError("optim.target_kl and optim.adaptive_lr need more than one step on each rollout")
        return self


def clipped_surrogate(log_ratio: Tensor, advantage: Tensor, clip: Tensor) -> Metrics:
    """For each row: the actor's loss, and two measures of how far the policy has moved."""
    ratio = log_ratio.exp()
    clipped_ratio = ratio.clamp(1 - clip, 1 + clip)
    return {
        "actor_loss": -torch.minimum(ratio * advantage, clipped_ratio * advantage),
        "approx_kl": ratio - 1 - log_ratio,
        "clip_fraction": ((ratio - 1).abs() > clip).float(),
    }


class PPO(ActorCriticAgent):
    config_type = PPOConfig
    fixed_by_pretraining = ("network.log_std_init",)
    optional_modules: ClassVar[tuple[str, ...]] = ("optim.rate_control",)
    takes_teacher = True
    cfg: PPOConfig

    def __init__(self, cfg: PPOConfig, spec: Spec) -> None:
        super().__init__(cfg, spec)
        self.model = self.build_model(spec)
        optim = cfg.optim.model_copy(update={"anneal_lr": False}) if cfg.optim.adaptive_lr else cfg.optim
        self.optim = Adam(self.model.parameters(), optim, eps=1e-5)
        self.model.set_actor_rate(self.optim, optim)
        if optim.clip_separately:
            self.optim.clip_separately(self.model.actor_parameters)
        if optim.watches_kl:
            self.optim.rate_control = KLControl(optim)
            self.model.keeps_policy = True

    def targets(self, rollout: TensorDict) -> dict[str, Tensor]:
        return self.model.estimate(rollout, self.cfg.optim.gamma, self.cfg.loss.gae_lambda)

    @property
    def clip(self) -> Tensor:
        remaining = 1 - self.frames / self.cfg.collector.total_frames
        share = remaining if self.cfg.loss.anneal_clip_epsilon else torch.ones_like(remaining)
        return self.cfg.loss.clip_epsilon * share

    def policy_loss(self, batch: TensorDict, log_prob: Tensor) -> tuple[Tensor, Metrics]:
        advantage = batch["advantage"]
        if self.cfg.loss.normalize_advantage:
            mean, std = self.ranks.mean_and_std(advantage)
            advantage = (advantage - mean) / (std + 1e-8)
        rows = clipped_surrogate(log_prob - batch["log_prob"], advantage, self.clip)
        metrics = {name: values.mean() for name, values in rows.items()}
        return metrics["actor_loss"], metrics

    def taught_policy_loss(
        self, batch: TensorDict, policy: Policy, log_prob: Tensor
    ) -> tuple[Tensor, Metrics]:
        """Until the critic is fitted, the ratio is held at 1, so only imitation has a gradient."""
        loss, metrics = self.policy_loss(batch, self.imitation.once_improving(log_prob, batch["log_prob"]))
        imitation_loss, imitation_metrics = self.imitation.loss(policy, batch)
        return loss + imitation_loss, metrics | imitation_metrics

    def value_loss(self, batch: TensorDict, value: Tensor) -> Tensor:
        squared_error = (value - batch["value_target"]).square()
        if self.cfg.loss.clip_value:
            clipped = batch["value"] + (value - batch["value"]).clamp(-self.clip, self.clip)
            squared_error = torch.maximum(squared_error, (clipped - batch["value_target"]).square())
        return 0.5 * squared_error.mean()

    def control_kl(self, kl: Tensor) -> Metrics:
        """Sets the next step's rate, from how far the policy is from the one that collected."""
        kl = self.ranks.mean(kl.detach())
        if self.imitation:  # It may move freely while it only imitates.
            kl = self.imitation.once_improving(kl, torch.zeros_like(kl))
        return self.optim.rate_control.observe(kl, self.optim.lr)

    def ends_epochs(self) -> bool:
        return self.cfg.optim.watches_kl and self.optim.rate_control.has_stopped

    def update(self, batch: TensorDict) -> Metrics:
        policy, value = self.policy_and_value(batch)
        log_prob = policy.log_prob(batch["action"])
        if self.imitation:
            policy_loss, metrics = self.taught_policy_loss(batch, policy, log_prob)
        else:
            policy_loss, metrics = self.policy_loss(batch, log_prob)
        if self.cfg.optim.watches_kl:
            metrics |= self.control_kl(policy.kl_from(batch["policy"]).mean())
        value_loss = self.value_loss(batch, value)
        entropy = policy.entropy().mean()
        weights = self.cfg.loss
        self.optim.minimize(policy_loss + weights.critic_coeff * value_loss - weights.entropy_coeff * entropy)
        return metrics | {"value_loss": value_loss, "entropy": entropy}


if __name__ == "__main__":
    from sotarl import main

    main(PPO, "ppo")
