"""RL with Prior Data: Ball et al., 2023, https://arxiv.org/abs/2302.02948

SAC with no pre-training, whose every batch is half from a dataset. Layer norm keeps its many critics from
overrating the actions that the data lacks. Departures from the paper: those of sac.py.
"""

from typing import Any, ClassVar

import torch
from pydantic import Field
from tensordict import TensorDict
from torch import Tensor

from sotarl.algos.redq.redq import REDQLossConfig
from sotarl.algos.sac.sac import SAC, SACOptim
from sotarl.common.agent import Metrics
from sotarl.common.config.dataset_share import DatasetShareConfig
from sotarl.common.nn.critics import CriticNormConfig, make_critics
from sotarl.common.nn.networks import Network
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


class RLPD(SAC):
    config_type: ClassVar[Any] = RLPDConfig
    cfg: Any

    def __init__(self, cfg: RLPDConfig, spec: Spec) -> None:
        super().__init__(cfg, spec)  # type: ignore[arg-type]
        self.delay = max(round(cfg.optim.utd_ratio), 1)  # One actor update a frame.

    def build_critics(self) -> Network:
        count = self.cfg.loss.num_critics
        return make_critics(self.spec, self.cfg.network, count, norm_after_activation=False)

    def default_target_entropy(self) -> float:
        return -self.spec.action.size / 2

    def backup_alpha(self) -> Tensor | float:
        return 0.0 if self.cfg.loss.deterministic_backup else self.alpha

    def target_q(self, observation: Tensor, action: Tensor) -> Tensor:
        shuffled = torch.rand(self.cfg.loss.num_critics, device=action.device).argsort()
        return self.target_critics(observation, action, shuffled[: self.cfg.loss.num_target_critics]).amin(0)

    def policy_q(self, observation: Tensor, action: Tensor) -> Tensor:
        return self.critics(observation, action).mean(0)

    def update(self, batch: TensorDict) -> Metrics:
        return self.update_critics(batch)

    def delayed_update(self, batch: TensorDict) -> Metrics:
        return self.update_actor(batch)


if __name__ == "__main__":
    from sotarl import main

    main(RLPD, "rlpd")
