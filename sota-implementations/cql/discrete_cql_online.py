"""Discrete CQL that collects its own data: from scratch, or to fine-tune a run of discrete_cql_offline.py."""

from sotarl.algos.cql.discrete_cql_offline import DiscreteCQL
from sotarl.algos.dqn.dqn import DQNLossConfig, DQNNetworkConfig, DQNOptim
from sotarl.common.config import FineTuningConfig
from sotarl.common.nn.conservative import PenaltyConfig


class OnlineDiscreteCQLLossConfig(DQNLossConfig, PenaltyConfig):
    pass


class OnlineDiscreteCQLConfig(FineTuningConfig):
    optim: DQNOptim
    network: DQNNetworkConfig
    loss: OnlineDiscreteCQLLossConfig


class OnlineDiscreteCQL(DiscreteCQL):
    config_type = OnlineDiscreteCQLConfig


if __name__ == "__main__":
    from sotarl import main

    main(OnlineDiscreteCQL, "discrete_cql_online")
