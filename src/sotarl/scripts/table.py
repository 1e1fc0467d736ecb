"""Every script, and where its algorithm is."""

from typing import NamedTuple


class Location(NamedTuple):
    """Where an algorithm's class is. Its presets are in `configs/preset/<module>/`."""

    folder: str
    module: str
    class_name: str


# A script's stem, which is also its YAML's, to its algorithm.
SCRIPTS = {
    "sac": Location("sac", "sac", "SAC"),
    "ddpg": Location("ddpg", "ddpg", "DDPG"),
    "td3": Location("td3", "td3", "TD3"),
    "crossq": Location("crossq", "crossq", "CrossQ"),
    "redq": Location("redq", "redq", "REDQ"),
    "tqc": Location("tqc", "tqc", "TQC"),
    "flashsac": Location("flashsac", "flashsac", "FlashSAC"),
    "xqc": Location("xqc", "xqc", "XQC"),
    "discrete_sac": Location("discrete_sac", "discrete_sac", "DiscreteSAC"),
    **dict.fromkeys(["dqn", "dqn_cartpole", "dqn_atari"], Location("dqn", "dqn", "DQN")),
    "rainbow": Location("rainbow", "rainbow", "Rainbow"),
    **dict.fromkeys(["pqn", "pqn_minatar", "pqn_atari"], Location("pqn", "pqn", "PQN")),
    **dict.fromkeys(["a2c", "a2c_mujoco", "a2c_atari"], Location("a2c", "a2c", "A2C")),
    **dict.fromkeys(["ppo", "ppo_mujoco", "ppo_atari"], Location("ppo", "ppo", "PPO")),
    "rnd": Location("rnd", "rnd", "RND"),
    "reinforce": Location("reinforce", "reinforce", "REINFORCE"),
    "mappo": Location("mappo", "mappo", "MAPPO"),
    "self_play": Location("self_play", "self_play", "SelfPlay"),
    "ppo_lagrangian": Location("lagrangian", "ppo_lagrangian", "PPOLagrangian"),
    "sac_lagrangian": Location("lagrangian", "sac_lagrangian", "SACLagrangian"),
    "cql_offline": Location("cql", "cql_offline", "CQL"),
    "cql_online": Location("cql", "cql_online", "OnlineCQL"),
    "discrete_cql_offline": Location("cql", "discrete_cql_offline", "DiscreteCQL"),
    "discrete_cql_online": Location("cql", "discrete_cql_online", "OnlineDiscreteCQL"),
    "iql_offline": Location("iql", "iql_offline", "IQL"),
    "iql_online": Location("iql", "iql_online", "OnlineIQL"),
    "td3_bc": Location("td3_bc", "td3_bc", "TD3BC"),
    "bc": Location("bc", "bc", "BC"),
    "flow_bc": Location("flow_bc", "flow_bc", "FlowBC"),
    "dagger": Location("dagger", "dagger", "DAgger"),
    "gail": Location("gail", "gail", "GAIL"),
    "rebrac": Location("rebrac", "rebrac", "ReBRAC"),
    "fql": Location("fql", "fql", "FQL"),
    "rlpd": Location("rlpd", "rlpd", "RLPD"),
    "dt": Location("decision_transformer", "dt", "DecisionTransformer"),
    "online_dt": Location("decision_transformer", "online_dt", "OnlineDecisionTransformer"),
    "dreamer": Location("dreamer", "dreamer", "Dreamer"),
    "dreamer_v3": Location("dreamer_v3", "dreamer_v3", "DreamerV3"),
    "mrq": Location("mrq", "mrq", "MRQ"),
}

# The classes that build on another algorithm without inheriting from it. `pretrained=` takes them as related.
BUILDS_ON = {
    **dict.fromkeys(["CrossQ", "REDQ", "TQC", "DiscreteSAC", "CQL"], ("SAC",)),
    **dict.fromkeys(["TD3BC", "ReBRAC"], ("TD3",)),
    "RLPD": ("REDQ", "SAC"),
    "XQC": ("FlashSAC",),
}
