"""RL with Prior Data: Ball et al., 2023, https://arxiv.org/abs/2302.02948

REDQ with no pre-training, whose every batch is half from a dataset. Layer norm keeps its many critics from
overrating the actions that the data lacks. Departures from the paper: those of sac.py.
"""

from typing import Any, ClassVar

from pydantic import Field
from torch import Tensor

from sotarl.algos.redq.redq import REDQ, REDQLossConfig
from sotarl.algos.sac.sac import SACOptim
from sotarl.common.config.dataset_share import DatasetShareConfig
from sotarl.common.nn.critics import CriticNormConfig, make_critics
from sotarl.common.nn.networks import Network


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


class RLPD(REDQ):
    config_type: ClassVar[Any] = RLPDConfig
    cfg: Any

    def build_critics(self) -> Network:
        return make_critics(self.spec, self.cfg.network, self.num_critics(), norm_after_activation=False)

    def default_target_entropy(self) -> float:
        return -self.spec.action.size / 2

    def backup_alpha(self) -> Tensor | float:
        return 0.0 if self.cfg.loss.deterministic_backup else self.alpha


if __name__ == "__main__":
    from sotarl import main

    main(RLPD, "rlpd")
