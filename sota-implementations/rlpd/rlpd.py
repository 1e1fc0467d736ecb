"""RL with Prior Data: Ball et al., 2023, https://arxiv.org/abs/2302.02948

SAC with REDQ's many critics. There is no pre-training: half of each batch comes from a dataset. Layer norm
keeps the critics from overestimating actions that are not in the data. Departures from the paper: the same
as in sac.py.
"""

from typing import Any, ClassVar

import torch
from pydantic import Field
from tensordict import TensorDict
from torch import Tensor

from sotarl.algos.redq.redq import REDQLossConfig
from sotarl.algos.sac.sac import SACOptim, SoftAgent
from sotarl.common.agent import Metrics
from sotarl.common.config.dataset_share import DatasetShareConfig
from sotarl.common.nn.critics import CriticNormConfig, make_critics, random_members
from sotarl.common.nn.networks import Network, frozen_copy, polyak_update
from sotarl.common.nn.optim import Adam, actor_settings
from sotarl.common.nn.td_error import squared_td_error
from sotarl.common.spec import Spec


class RLPDLossConfig(REDQLossConfig):
    target_entropy: float | None = Field(
        description="The entropy that the temperature steers towards. null is minus half the number of "
        "action dimensions."
    )
    deterministic_backup: bool = Field(description="true leaves the entropy out of the TD target.")


class RLPDConfig(DatasetShareConfig):
    optim: SACOptim
    network: CriticNormConfig
    loss: RLPDLossConfig


class RLPD(SoftAgent):
    """Its config type makes the loop draw `replay_buffer.dataset_share` of each batch from the dataset."""

    config_type: ClassVar[Any] = RLPDConfig
    cfg: RLPDConfig

    def __init__(self, cfg: RLPDConfig, spec: Spec) -> None:
        super().__init__(cfg, spec)
        self.actor = Network(spec.observation, 2 * spec.action.size, cfg.network)
        self.critics = make_critics(spec, cfg.network, cfg.loss.num_critics, norm_after_activation=False)
        self.target_critics = frozen_copy(self.critics)
        self.actor_optim = Adam(self.actor.parameters(), actor_settings(cfg.optim))
        self.critic_optim = Adam(self.critics.parameters(), cfg.optim)
        self.delay = max(round(cfg.optim.utd_ratio), 1)  # One actor update for each frame.

    def default_target_entropy(self) -> float:
        return -self.spec.action.size / 2

    def target_q(self, observation: Tensor, action: Tensor) -> Tensor:
        """The minimum over a few target critics, which are drawn again for each update."""
        chosen = random_members(self.cfg.loss.num_critics, self.cfg.loss.num_target_critics, self.device)
        return self.target_critics(observation, action, chosen).amin(0)

    def critic_loss(self, batch: TensorDict) -> tuple[Tensor, Metrics]:
        after = batch["next"]
        with torch.no_grad():
            action, log_prob = self.policy(after["observation"]).sample()
            next_value = self.target_q(after["observation"], action)
            if not self.cfg.loss.deterministic_backup:
                next_value = next_value - self.alpha * log_prob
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

    main(RLPD, "rlpd")
