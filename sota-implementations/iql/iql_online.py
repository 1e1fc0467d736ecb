"""IQL that collects its own data: from scratch, or to fine-tune a run of iql_offline.py."""

from sotarl.algos.iql.iql_offline import IQL, IQLLossConfig
from sotarl.common.config import ActorOptim, FineTuningConfig, PolyakOptim


class OnlineIQLOptim(PolyakOptim, ActorOptim):
    pass


class OnlineIQLConfig(FineTuningConfig):
    optim: OnlineIQLOptim
    loss: IQLLossConfig


class OnlineIQL(IQL):
    config_type = OnlineIQLConfig


if __name__ == "__main__":
    from sotarl import main

    main(OnlineIQL, "iql_online")
