"""Behaviour cloning: Pomerleau, 1991, https://doi.org/10.1162/neco.1991.3.1.88

Supervised learning of the data's actions, which reads no rewards. Discrete actions are fitted by
cross-entropy, and continuous ones by squared error. Their spread is fitted apart, for sampling only.
"""

from typing import Self

import torch
from pydantic import model_validator
from tensordict import TensorDict
from torch import Tensor

from sotarl.common.agent import Metrics, OffPolicyAgent
from sotarl.common.config import Config, OfflineConfig
from sotarl.common.nn.distributions import Categorical, Gaussian
from sotarl.common.nn.networks import Network
from sotarl.common.nn.optim import Adam
from sotarl.common.spec import Spec

# The share of the variance estimate that each batch replaces.
SPREAD_RATE = 0.02


class BCConfig(OfflineConfig):
    needs_rewards = False

    @model_validator(mode="after")
    def _rewards_are_not_read(self) -> Self:
        if self.env.normalize_reward:
            raise ValueError("Behaviour cloning reads no rewards. Keep env.normalize_reward=false")
        return self


class BC(OffPolicyAgent):
    config_type = BCConfig
    action_kinds = ("continuous", "discrete", "multi_discrete")
    learns_from = "actions"
    policy_modules = ("actor", "variance")
    cfg: BCConfig
    variance: Tensor

    def __init__(self, cfg: BCConfig, spec: Spec) -> None:
        super().__init__(cfg, spec)
        self.is_continuous = spec.action.kind == "continuous"
        outputs = spec.action.size if self.is_continuous else sum(spec.action.counts)
        self.actor = Network(spec.observation, outputs, cfg.network)
        self.optim = Adam(self.actor.parameters(), cfg.optim)
        # The running mean of each dimension's squared error.
        self.register_buffer("variance", torch.ones(spec.action.size) if self.is_continuous else None)

    @classmethod
    def check_actions(cls, cfg: Config, spec: Spec) -> None:
        """It can also clone actions that have no bounds."""
        super(OffPolicyAgent, cls).check_actions(cfg, spec)

    def policy(self, observation: Tensor) -> Gaussian | Categorical:
        outputs = self.actor(observation)
        if not self.is_continuous:
            return Categorical(outputs, self.spec.action.counts)
        mean = outputs.tanh() if self.spec.action.bounded else outputs
        return Gaussian(mean, 0.5 * self.variance.log())

    def act(self, observation: Tensor) -> Tensor:
        return self.policy(observation).mode()

    def explore(self, observation: Tensor) -> Tensor:
        action = self.policy(observation).sample()
        return action.clamp(-1, 1) if self.is_continuous and self.spec.action.bounded else action

    def continuous_loss(self, batch: TensorDict) -> tuple[Tensor, Metrics]:
        squared_error = (self.act(batch["observation"]) - batch["action"]).square().mean(0)
        self.variance.lerp_(self.ranks.mean(squared_error.detach()), SPREAD_RATE)
        loss = squared_error.mean()
        return loss, {"cloning_loss": loss}

    def discrete_loss(self, batch: TensorDict) -> tuple[Tensor, Metrics]:
        policy = self.policy(batch["observation"])
        loss = -policy.log_prob(batch["action"]).mean()
        accuracy = (policy.mode() == batch["action"]).float().mean()
        return loss, {"cloning_loss": loss, "accuracy": accuracy}

    def update(self, batch: TensorDict) -> Metrics:
        loss, metrics = self.continuous_loss(batch) if self.is_continuous else self.discrete_loss(batch)
        self.optim.minimize(loss)
        return metrics


if __name__ == "__main__":
    from sotarl import main

    main(BC, "bc")
