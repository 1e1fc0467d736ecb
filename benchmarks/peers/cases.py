"""The settings that every library runs with, in each library's own words."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Case:
    """From frame `warm` on, when updates are running, each library has `turns` turns of `turn` frames."""

    script: str
    env: str
    warm: int
    turn: int
    sotarl: list[str]
    peer: dict[str, Any]
    libraries: tuple[str, ...]
    envs: int = 1
    turns: int = 10

    @property
    def end(self) -> int:
        return self.warm + self.turns * self.turn


REPLAY = ["collector.init_random_frames=256", "replay_buffer.size=1000000", "optim.utd_ratio=1"]
PEER_REPLAY = {"learning_starts": 256, "buffer_size": 1_000_000, "train_freq": 1, "gradient_steps": 1}
WIDE = [*REPLAY, "network.hidden_sizes=[256,256]", "optim.batch_size=256", "optim.lr=3e-4"]
PEER_WIDE = PEER_REPLAY | {
    "policy_kwargs": {"net_arch": [256, 256]},
    "batch_size": 256,
    "learning_rate": 3e-4,
}
PEER_NARROW = {"policy_kwargs": {"net_arch": [64, 64]}}
BREAKOUT = "BreakoutNoFrameskip-v4"
BF16 = ("sotarl-bf16",) if "bf16" in Path("/proc/cpuinfo").read_text() else ()

CASES = {
    "sac": Case(
        "sac", "HalfCheetah-v5", 350, 60, WIDE, PEER_WIDE, ("sotarl", *BF16, "sotarl-eager", "sb3", "sbx")
    ),
    "td3": Case(
        "td3", "HalfCheetah-v5", 350, 80, WIDE, PEER_WIDE | {"policy_delay": 2}, ("sotarl", "sb3", "sbx")
    ),
    "ppo": Case(
        "ppo",
        "HalfCheetah-v5",
        2 * 2048 + 1,
        2048,
        [
            "collector.frames_per_batch=2048",
            "optim.epochs=10",
            "optim.batch_size=64",
            "optim.anneal_lr=false",
        ],
        PEER_NARROW | {"n_steps": 2048, "n_epochs": 10, "batch_size": 64},
        ("sotarl", "sb3", "sbx"),
    ),
    "dqn": Case(
        "dqn",
        "CartPole-v1",
        500,
        500,
        [
            *REPLAY,
            *(
                "network.hidden_sizes=[120,84]",
                "optim.batch_size=128",
                "optim.lr=2.5e-4",
                "optim.max_grad_norm=10",
            ),
            *("optim.target_update_interval=500", "loss.eps_end=0.05", "loss.annealing_frames=550"),
        ],
        PEER_REPLAY
        | {
            "policy_kwargs": {"net_arch": [120, 84]},
            "batch_size": 128,
            "learning_rate": 2.5e-4,
            "max_grad_norm": 10,
        }
        | {"target_update_interval": 500, "exploration_final_eps": 0.05, "exploration_fraction": 0.1},
        ("sotarl", "sb3"),
    ),
    "a2c": Case(
        "a2c",
        "CartPole-v1",
        2_001,
        4_000,
        ["collector.frames_per_batch=40", "loss.entropy_coeff=0.01", "optim.anneal_lr=false"],
        PEER_NARROW | {"n_steps": 5, "ent_coef": 0.01},
        ("sotarl", "sb3"),
        envs=8,
    ),
    "ppo-atari": Case(
        "ppo_atari",
        BREAKOUT,
        1024 + 1,
        1024,
        [
            "collector.frames_per_batch=1024",
            "optim.epochs=4",
            "optim.batch_size=256",
            "optim.anneal_lr=false",
        ],
        {
            "n_steps": 128,
            "n_epochs": 4,
            "batch_size": 256,
            "learning_rate": 2.5e-4,
            "clip_range": 0.1,
            "ent_coef": 0.01,
        },
        ("sotarl", "sb3"),
        envs=8,
        turns=3,
    ),
    "dqn-atari": Case(
        "dqn_atari",
        BREAKOUT,
        300,
        40,
        [
            *("collector.init_random_frames=256", "replay_buffer.size=100000", "optim.utd_ratio=0.25"),
            *("optim.optimizer=adam", "optim.lr=1e-4", "optim.batch_size=32", "optim.max_grad_norm=10"),
            *("optim.target_update_interval=250", "loss.eps_end=0.01", "loss.annealing_frames=70"),
        ],
        {"learning_starts": 256, "buffer_size": 100_000, "train_freq": 4, "gradient_steps": 1}
        | {"learning_rate": 1e-4, "batch_size": 32, "max_grad_norm": 10, "target_update_interval": 1000}
        | {"exploration_final_eps": 0.01, "exploration_fraction": 0.1},
        ("sotarl", "sb3"),
    ),
}

# The clock starts once the buffer is full, which then turns over ten times.
LONG_RUNS = {
    "dqn-states": Case(
        "dqn", "CartPole-v1", 10_000, 1_000, ["replay_buffer.size=10000"], {}, ("sotarl",), turns=100
    ),
    "dreamer-pixels": Case(
        "dreamer",
        "benchmarks.peers.flicker:Flicker-v0",
        2_000,
        200,
        [
            *("preset=dreamer/pendulum", "env.normalize_observation=false", "replay_buffer.size=2000"),
            *("network.conv_channels=[4,4,4,4]", "optim.batch_size=2", "optim.utd_ratio=0.005"),
        ],
        {},
        ("sotarl-eager",),
        turns=100,
    ),
}
