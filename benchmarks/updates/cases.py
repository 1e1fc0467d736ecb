"""Each update's settings. TorchRL's side reads its sizes and rates from the same config."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from benchmarks.updates import torchrl_off_policy as off_policy
from benchmarks.updates import torchrl_on_policy as on_policy
from benchmarks.updates import torchrl_sequences as sequences
from benchmarks.updates.torchrl_parts import ROWS, Peer


@dataclass(frozen=True)
class Case:
    title: str
    script: str
    overrides: list[str]
    torchrl: Callable[[Any], Peer] | None = None
    note: str = ""


CHEETAH = "env.name=HalfCheetah-v5"
GAME = "env.name=classic/connect_four-v3"
REPLAY = [f"collector.init_random_frames={ROWS}"]
DATASET = [CHEETAH, f"replay_buffer.example_frames={ROWS}"]
WIDE = ["network.hidden_sizes=[256,256]", "optim.batch_size=256"]
# Thousands of updates on one rollout would diverge at the usual rate.
ROLLOUT = [CHEETAH, "network.hidden_sizes=[64,64]", "optim.lr=1e-6"]
# These leave an update from images as it is, and shorten the collecting before it.
SHORT_ROLLOUT = ["collector.frames_per_batch=256", "optim.lr=1e-6"]
SMALL_BUFFER = ["replay_buffer.size=10000"]

CASES = {
    "dqn": Case("DQN, 2x64, batch 128", "dqn", [*REPLAY, "network.hidden_sizes=[64,64]"], off_policy.dqn),
    "ddpg": Case(
        "DDPG, 2x256, batch 256", "ddpg", [*REPLAY, *WIDE, "network.action_layer=0"], off_policy.ddpg
    ),
    "sac": Case("SAC, 2x256, batch 256", "sac", [*REPLAY, *WIDE], off_policy.sac),
    "redq": Case(
        "REDQ, 10 critics of 2x256, batch 256",
        "redq",
        [*REPLAY, *WIDE, "optim.utd_ratio=1"],
        off_policy.redq,
        "Both train the actor in every update, as TorchRL's loss cannot leave it out.",
    ),
    "td3": Case("TD3, 2x256, batch 256", "td3", [*REPLAY, *WIDE], off_policy.td3),
    "crossq": Case(
        "CrossQ, 2x256, batch 256",
        "crossq",
        [*REPLAY, *WIDE, "network.critic_hidden_sizes=[256,256]"],
        off_policy.crossq,
    ),
    "cql": Case(
        "CQL, 2x256, batch 256, 10 samples",
        "cql_offline",
        [*DATASET, *WIDE, "loss.cloning_steps=0"],
        off_policy.cql,
        "TorchRL runs the actor once for each sampled action, and ours once for each state.",
    ),
    "iql": Case("IQL, 2x256, batch 256", "iql_offline", [*DATASET, *WIDE], off_policy.iql),
    "a2c": Case("A2C, 2x64, 16 envs x 5 steps", "a2c", ROLLOUT, on_policy.a2c, "With the advantages."),
    "ppo": Case("PPO, 2x64, minibatch 64", "ppo", [*ROLLOUT, "optim.epochs=2"], on_policy.ppo),
    "reinforce": Case(
        "REINFORCE, 2x64, 2,048 frames",
        "reinforce",
        ROLLOUT,
        on_policy.reinforce,
        "With the returns. TorchRL's loss needs a critic, and is given a single number.",
    ),
    "dt": Case(
        "DT, 3 blocks of 128, 16 x 20 steps",
        "dt",
        [*DATASET, "optim.batch_size=16"],
        sequences.dt,
        "TorchRL's loss runs our transformer, as its own has no timestep embedding or mask. "
        "Its windows are cut beforehand.",
    ),
    "dreamer": Case(
        "Dreamer, `preset=dreamer/pendulum`",
        "dreamer",
        ["preset=dreamer/pendulum"],
        sequences.dreamer,
        "TorchRL imagines through an env and never resets a state inside a sequence. "
        "Its sequences are cut beforehand.",
    ),
    # The rest have no peer in TorchRL. All but the last are at their papers' sizes.
    "flashsac": Case("FlashSAC", "flashsac", REPLAY),
    "xqc": Case("XQC", "xqc", REPLAY),
    "tqc": Case("TQC", "tqc", REPLAY),
    "sac_lagrangian": Case("SAC-Lagrangian", "sac_lagrangian", REPLAY),
    "dagger": Case("DAgger", "dagger", [CHEETAH, *REPLAY, "teacher=random"]),
    "flow_bc": Case("Flow BC", "flow_bc", DATASET),
    "flow_bc-small": Case("Flow BC, `preset=flow_bc/small`", "flow_bc", ["preset=flow_bc/small", *DATASET]),
    "rnd": Case("RND", "rnd", [*ROLLOUT, "optim.epochs=2"]),
    "gail": Case("GAIL", "gail", [*ROLLOUT, "optim.epochs=2"]),
    "ppo_lagrangian": Case("PPO-Lagrangian", "ppo_lagrangian", [*ROLLOUT, "optim.epochs=2"]),
    "pqn": Case("PQN, CartPole", "pqn", ["optim.lr=1e-6"]),
    "self_play": Case("Self-play, Connect Four", "self_play", [GAME, "optim.lr=1e-6"]),
    "pqn-minatar": Case("PQN, MinAtar", "pqn_minatar", ["optim.lr=1e-6"]),
    "pqn-atari": Case("PQN, Atari", "pqn_atari", ["collector.env_per_collector=8", *SHORT_ROLLOUT]),
    "rainbow": Case("Rainbow, Atari", "rainbow", [*REPLAY, *SMALL_BUFFER, "collector.env_per_collector=4"]),
    "mrq": Case(
        "MR.Q",
        "mrq",
        [*REPLAY, "optim.target_update_interval=10"],
        note="With its encoders' step. The targets are copied 25 times as often as in the paper.",
    ),
    "dreamer_v3": Case("DreamerV3, `preset=dreamer_v3/small`", "dreamer_v3", ["preset=dreamer_v3/small"]),
}
