"""Randomized Ensembled Double Q-learning: Chen et al., 2021, https://arxiv.org/abs/2101.05982

SAC with many critics and many critic updates for each frame. Departures from the paper: the same as in
sac.py, and the default target entropy is SAC's. The paper sets one for each task.
"""

from typing import Any, ClassVar, Self

import torch
from pydantic import Field, PositiveInt, model_validator
from tensordict import TensorDict
from torch import Tensor

from sotarl.algos.sac.sac import SACConfig, SACLossConfig, SoftAgent
from sotarl.common.agent import Metrics
from sotarl.common.nn.critics import random_members
from sotarl.common.nn.networks import Network, frozen_copy, polyak_update
from sotarl.common.nn.optim import Adam, actor_settings
from sotarl.common.nn.td_error import squared_td_error
from sotarl.common.spec import Spec


class REDQLossConfig(SACLossConfig):
    num_critics: PositiveInt = Field(le=10_000, description="The size of the ensemble.")
    num_target_critics: PositiveInt = Field(
        le=10_000, description="How many critics each target takes its minimum over."
    )

    @model_validator(mode="after")
    def _subset_fits(self) -> Self:
        if self.num_target_critics > self.num_critics:
            raise ValueError("loss.num_target_critics must be at most loss.num_critics")
        return self


class REDQConfig(SACConfig):
    loss: REDQLossConfig


class REDQ(SoftAgent):
    config_type: ClassVar[Any] = REDQConfig
    cfg: REDQConfig

    def __init__(self, cfg: REDQConfig, spec: Spec) -> None:
        super().__init__(cfg, spec)
        self.actor = Network(spec.observation, 2 * spec.action.size, cfg.network)
        self.critics = self.build_critics()
        self.target_critics = frozen_copy(self.critics)
        self.actor_optim = Adam(self.actor.parameters(), actor_settings(cfg.optim))
        self.critic_optim = Adam(self.critics.parameters(), cfg.optim)
        self.delay = max(round(cfg.optim.utd_ratio), 1)  # One actor update for each frame.

    def build_critics(self) -> Network:
        size = self.spec.action.size
        count = self.num_critics()
        return Network(
            self.spec.observation.for_critic, 1, self.cfg.network, action_size=size, ensemble=count
        )

    def num_critics(self) -> int:
        return self.cfg.loss.num_critics

    def backup_alpha(self) -> Tensor | float:
        """The entropy's weight in the TD target."""
        return self.alpha

    def target_q(self, observation: Tensor, action: Tensor) -> Tensor:
        """The minimum over a few target critics, which are drawn again for each update."""
        chosen = random_members(self.num_critics(), self.cfg.loss.num_target_critics, self.device)
        return self.target_critics(observation, action, chosen).amin(0)

    def critic_loss(self, batch: TensorDict) -> tuple[Tensor, Metrics]:
        after = batch["next"]
        with torch.no_grad():
            action, log_prob = self.policy(after["observation"]).sample()
            next_value = self.target_q(after["observation"], action) - self.backup_alpha() * log_prob
        q = self.critics(batch["observation"], batch["action"])
        loss = 0.5 * squared_td_error(batch, q, after["reward"] + batch["discount"] * next_value)
        return loss, {"q_loss": loss, "q_value": q.mean()}

    def actor_loss(self, batch: TensorDict) -> tuple[Tensor, Metrics]:
        """Q is the mean of all the critics."""
        action, log_prob = self.policy(batch["observation"]).sample()
        loss = (self.alpha * log_prob - self.critics(batch["observation"], action).mean(0)).mean()
        return loss, {"actor_loss": loss, "entropy": -log_prob.mean()}

    def update(self, batch: TensorDict) -> Metrics:
        loss, metrics = self.critic_loss(batch)
        self.critic_optim.minimize(loss)
        polyak_update(self.target_critics, self.critics, self.cfg.optim.target_update_polyak)
        return metrics

    def delayed_update(self, batch: TensorDict) -> Metrics:
        loss, metrics = self.actor_loss(batch)
        self.actor_optim.minimize(loss)
        return metrics | self.update_alpha(metrics["entropy"])


if __name__ == "__main__":
    from sotarl import main

    main(REDQ, "redq")
