"""Advantage Actor-Critic, the synchronous form of A3C: Mnih et al., 2016, https://arxiv.org/abs/1602.01783

It follows OpenAI's baselines. With loss.gae_lambda=1, the default, the targets are n-step returns.
"""

from typing import Self

from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator
from tensordict import TensorDict
from torch import Tensor

from sotarl.common.actor_critic_agent import ActorCriticAgent
from sotarl.common.agent import Metrics
from sotarl.common.config import Fraction, OnPolicyConfig, Section
from sotarl.common.nn.actor_critic import ActorCriticConfig, check_actor_rate, check_minibatches
from sotarl.common.nn.optim import RMSProp
from sotarl.common.nn.recurrent_actor_critic import SequenceOptim, choose_sequence_length
from sotarl.common.spec import Spec


class A2COptim(SequenceOptim):
    batch_size: PositiveInt | None = Field(
        le=20_000_000,
        default=None,
        description="The frames in a minibatch, each of which gives one step. null takes the whole rollout.",
    )


class A2CLossConfig(Section):
    gae_lambda: Fraction = Field(description="GAE's lambda. 1 gives the paper's n-step returns.")
    critic_coeff: NonNegativeFloat = Field(description="The weight of the value loss.")
    entropy_coeff: NonNegativeFloat = Field(description="The weight of the entropy bonus.")


class A2CConfig(OnPolicyConfig):
    optim: A2COptim
    network: ActorCriticConfig
    loss: A2CLossConfig

    @property
    def passes(self) -> tuple[int, int]:
        frames = self.collector.frames_per_batch
        return 1, frames // (self.optim.batch_size or frames)

    @property
    def sequence_length(self) -> int:
        return choose_sequence_length(self)

    @model_validator(mode="after")
    def _whole_minibatches(self) -> Self:
        if self.optim.batch_size is not None:
            check_minibatches(self.collector.frames_per_batch, self.optim.batch_size)
        choose_sequence_length(self)
        return self

    @model_validator(mode="after")
    def _actor_rate_can_apply(self) -> Self:
        check_actor_rate(self.optim, self.network)
        return self


class A2C(ActorCriticAgent):
    config_type = A2CConfig
    fixed_by_pretraining = ("network.log_std_init",)
    cfg: A2CConfig

    def __init__(self, cfg: A2CConfig, spec: Spec) -> None:
        super().__init__(cfg, spec)
        self.model = self.build_model(spec)
        self.optim = RMSProp(self.model.parameters(), cfg.optim, decay=0.99, eps=1e-5, initial=1.0)
        self.model.set_actor_rate(self.optim, cfg.optim)

    def targets(self, rollout: TensorDict) -> dict[str, Tensor]:
        return self.model.estimate(rollout, self.cfg.optim.gamma, self.cfg.loss.gae_lambda)

    def loss(self, batch: TensorDict) -> tuple[Tensor, Metrics]:
        policy, value = self.policy_and_value(batch)
        policy_loss = -(policy.log_prob(batch["action"]) * batch["advantage"]).mean()
        value_loss = (value - batch["value_target"]).square().mean()
        entropy = policy.entropy().mean()
        weights = self.cfg.loss
        loss = policy_loss + weights.critic_coeff * value_loss - weights.entropy_coeff * entropy
        return loss, {"actor_loss": policy_loss, "value_loss": value_loss, "entropy": entropy}

    def update(self, batch: TensorDict) -> Metrics:
        loss, metrics = self.loss(batch)
        self.optim.minimize(loss)
        return metrics


if __name__ == "__main__":
    from sotarl import main

    main(A2C, "a2c")
