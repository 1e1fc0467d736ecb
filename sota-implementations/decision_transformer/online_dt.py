"""Online Decision Transformer: Zheng et al., 2022, https://arxiv.org/abs/2202.05607

It pre-trains on the dataset, then collects. Departures from the paper: those of dt.py, padding is
left out of the entropy too, and for a negative target it explores with half the target, not twice.
"""

import math
from typing import Self

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator
from tensordict import TensorDict
from torch import Tensor, nn

from sotarl.algos.decision_transformer.dt import (
    DecisionTransformer,
    DTLossConfig,
    DTOptim,
    PlainReturns,
    mean_over_real_steps,
)
from sotarl.common.agent import Metrics
from sotarl.common.config import EpisodicConfig, EpisodicOptim
from sotarl.common.nn.distributions import TanhGaussian
from sotarl.common.nn.optim import LAMB, Adam
from sotarl.common.nn.transformer import TransformerConfig
from sotarl.common.spec import Spec


class OnlineDTOptim(EpisodicOptim, DTOptim):
    temperature_lr: NonNegativeFloat = Field(description="The learning rate of the entropy's weight.")


class OnlineDTNetworkConfig(TransformerConfig):
    acting_context: PositiveInt = Field(le=10_000, description="The steps in a window when it acts.")

    @model_validator(mode="after")
    def _within_the_trained_context(self) -> Self:
        if self.acting_context > self.context:
            raise ValueError("network.acting_context must be at most network.context")
        return self


class OnlineDTLossConfig(DTLossConfig):
    exploration_return: float | None = Field(
        description="The return to ask for when it collects. null is twice the target, or half a negative "
        "target."
    )
    temperature_init: PositiveFloat = Field(description="The entropy's first weight.")
    target_entropy: float | None = Field(
        description="The entropy that the temperature steers towards. null is minus the number of action "
        "dimensions."
    )


class OnlineDTConfig(EpisodicConfig, PlainReturns):
    optim: OnlineDTOptim
    network: OnlineDTNetworkConfig
    loss: OnlineDTLossConfig


class OnlineDecisionTransformer(DecisionTransformer):
    config_type = OnlineDTConfig
    fixed_by_pretraining = ("loss.return_scale", "loss.temperature_init")
    optimizer_type = LAMB
    outputs_per_action = 2

    def __init__(self, cfg: OnlineDTConfig, spec: Spec) -> None:
        super().__init__(cfg, spec)  # type: ignore[arg-type]
        given = cfg.loss.target_entropy
        self.target_entropy = -spec.action.size if given is None else given
        self.log_temperature = nn.Parameter(torch.tensor(math.log(cfg.loss.temperature_init)))
        self.temperature_optim = Adam([self.log_temperature], cfg.optim, lr=cfg.optim.temperature_lr)
        self.temperature_optim.max_grad_norm = None

    def acting_context(self) -> int:
        return self.cfg.network.acting_context

    def target_return(self, exploring: bool) -> Tensor:
        target = super().target_return(exploring)
        if not exploring:
            return target
        if self.cfg.loss.exploration_return is not None:
            return torch.full_like(target, self.cfg.loss.exploration_return)
        return torch.maximum(2 * target, target / 2)

    def policy(self, outputs: Tensor) -> TanhGaussian:
        mean, raw_log_std = outputs.chunk(2, -1)
        log_std = -1.5 + 3.5 * raw_log_std.tanh()  # In [-5, 2].
        return TanhGaussian(torch.cat([mean, log_std], -1))

    def choose(self, outputs: Tensor, exploring: bool) -> Tensor:
        if not exploring:
            return self.policy(outputs).mode()
        action, _ = self.policy(outputs).sample()
        return action

    def recur_sampled(self, observation: Tensor, reward: Tensor, carry: Tensor) -> tuple[Tensor, Tensor]:
        """It asks for evaluation's return, and not the higher one that it collects with."""
        target = self.target_return(exploring=False)
        return self.act_for_return(observation, reward, carry, target, sampling=True)

    def update(self, batch: TensorDict) -> Metrics:
        policy = self.policy(self.predict(batch))
        temperature = self.log_temperature.exp()
        negative_log_likelihood = -mean_over_real_steps(policy.log_prob(batch["action"]), batch)
        _, sampled_log_prob = policy.sample()
        entropy = -mean_over_real_steps(sampled_log_prob, batch)
        self.optim.minimize(negative_log_likelihood - temperature.detach() * entropy)
        self.temperature_optim.minimize(temperature * (entropy.detach() - self.target_entropy))
        return {"action_loss": negative_log_likelihood, "entropy": entropy, "temperature": temperature}


if __name__ == "__main__":
    from sotarl import main

    main(OnlineDecisionTransformer, "online_dt")
