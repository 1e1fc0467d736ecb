"""Conservative Q-Learning for discrete actions: Kumar et al., 2020, https://arxiv.org/abs/2006.04779

Departure from the paper: it builds on DQN, where the paper's Atari agent builds on QR-DQN.
"""

from typing import Any, ClassVar

from tensordict import TensorDict
from torch import Tensor

from sotarl.algos.dqn.dqn import DQN, DQNNetworkConfig, QLearningLossConfig, QLearningOptim
from sotarl.common.agent import Metrics
from sotarl.common.config import OfflineConfig, OfflinePolyakOptim
from sotarl.common.nn.conservative import Penalty, PenaltyConfig
from sotarl.common.nn.distributions import pick
from sotarl.common.spec import Spec


class DiscreteCQLOptim(OfflinePolyakOptim, QLearningOptim):
    pass


class DiscreteCQLLossConfig(PenaltyConfig, QLearningLossConfig):
    pass


class DiscreteCQLConfig(OfflineConfig):
    optim: DiscreteCQLOptim
    network: DQNNetworkConfig
    loss: DiscreteCQLLossConfig


class DiscreteCQL(DQN):
    config_type: ClassVar[Any] = DiscreteCQLConfig
    obeys_masks = False  # The penalty would count illegal actions, and a dataset has no masks.
    optional_modules = ("penalty",)  # Fine-tuning may switch the multiplier on or off.

    def __init__(self, cfg: Any, spec: Spec) -> None:
        super().__init__(cfg, spec)
        self.penalty = Penalty(cfg.loss, cfg.optim)

    def q_loss(self, batch: TensorDict) -> tuple[Tensor, Metrics]:
        values = self.q_values(self.network, batch["observation"])
        q = pick(values, batch["action"])
        td_loss = self.td_loss(batch, q)
        gap = batch["weight"] * (values.logsumexp(-1, keepdim=True) - q)
        penalty, metrics = self.penalty(gap.mean())
        return td_loss + penalty, {"q_loss": td_loss, "q_value": q.mean()} | metrics


if __name__ == "__main__":
    from sotarl import main

    main(DiscreteCQL, "discrete_cql_offline")
