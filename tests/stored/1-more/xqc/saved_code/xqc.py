"""XQC: Palenicek et al., 2025, https://github.com/danielpalenicek/xqc

FlashSAC's categorical critics on plain layers with batch norm. It shares FlashSAC's departures, and takes
from it the bounds on the policy's spread, and the batch that the actor is normalised by.
"""

from typing import Any

from torch import nn

from sotarl.algos.flashsac.flashsac import FlashSAC, FlashSACLossConfig
from sotarl.algos.sac.sac import SACConfig
from sotarl.common.config import ActorCriticNetworkConfig, NetworkConfig
from sotarl.common.nn.projection import project_weights
from sotarl.common.nn.residual import BatchNormNetwork

BATCH_NORM_EPS = 1e-3


class XQCConfig(SACConfig):
    network: ActorCriticNetworkConfig
    loss: FlashSACLossConfig


class XQC(FlashSAC):
    config_type = XQCConfig
    actor_goes_first = False
    bounds_returns = False

    def build_network(self, outputs: int, cfg: NetworkConfig, **options: Any) -> BatchNormNetwork:
        return BatchNormNetwork(self.spec.observation, outputs, cfg, eps=BATCH_NORM_EPS, **options)

    def project(self, network: nn.Module) -> None:
        project_weights(network)

    def default_target_entropy(self) -> float:
        return -self.spec.action.size / 2


if __name__ == "__main__":
    from sotarl import main

    main(XQC, "xqc")
