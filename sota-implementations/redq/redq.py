"""Randomized Ensembled Double Q-learning: Chen et al., 2021, https://arxiv.org/abs/2101.05982

SAC with many critics and many critic updates a frame. Departure from the paper: the target entropy
defaults to SAC's, where the paper sets one for each task.
"""

from typing import Any, ClassVar, Self

import torch
from pydantic import Field, PositiveInt, model_validator
from tensordict import TensorDict
from torch import Tensor

from sotarl.algos.sac.sac import SAC, SACConfig, SACLossConfig
from sotarl.common.agent import Metrics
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


class REDQ(SAC):
    config_type: ClassVar[Any] = REDQConfig
    cfg: REDQConfig

    def __init__(self, cfg: REDQConfig, spec: Spec) -> None:
        super().__init__(cfg, spec)
        self.delay = max(round(cfg.optim.utd_ratio), 1)  # One actor update a frame.

    def num_critics(self) -> int:
        return self.cfg.loss.num_critics

    def target_q(self, observation: Tensor, action: Tensor) -> Tensor:
        shuffled = torch.rand(self.num_critics(), device=action.device).argsort()
        chosen = shuffled[: self.cfg.loss.num_target_critics]
        return self.target_critics(observation, action, chosen).amin(0)

    def policy_q(self, observation: Tensor, action: Tensor) -> Tensor:
        return self.critics(observation, action).mean(0)

    def update(self, batch: TensorDict) -> Metrics:
        return self.update_critics(batch)

    def delayed_update(self, batch: TensorDict) -> Metrics:
        return self.update_actor(batch)


if __name__ == "__main__":
    from sotarl import main

    main(REDQ, "redq")
