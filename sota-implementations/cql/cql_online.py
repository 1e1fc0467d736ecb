"""CQL that collects its own data: from scratch, or to fine-tune a run of cql_offline.py."""

from sotarl.algos.cql.cql_offline import CQL, CQLActorOptim, CQLLossConfig
from sotarl.common.config import FineTuningConfig, PolyakOptim


class OnlineCQLOptim(CQLActorOptim, PolyakOptim):
    pass


class OnlineCQLConfig(FineTuningConfig):
    optim: OnlineCQLOptim
    loss: CQLLossConfig

    update_cost = 4


class OnlineCQL(CQL):
    config_type = OnlineCQLConfig


if __name__ == "__main__":
    from sotarl import main

    main(OnlineCQL, "cql_online")
