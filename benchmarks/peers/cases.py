"""The settings that every library runs with, in each library's own words."""

from dataclasses import dataclass
from typing import Any

TURNS = 10


@dataclass(frozen=True)
class Case:
    """From frame `warm` on, when updates are running, each library has TURNS turns of `turn` frames."""

    env: str
    warm: int
    turn: int
    sotarl: list[str]
    peer: dict[str, Any]
    libraries: tuple[str, ...]
    envs: int = 1

    @property
    def end(self) -> int:
        return self.warm + TURNS * self.turn


REPLAY = ["collector.init_random_frames=256", "replay_buffer.size=1000000", "optim.utd_ratio=1"]
PEER_REPLAY = {"learning_starts": 256, "buffer_size": 1_000_000, "train_freq": 1, "gradient_steps": 1}
WIDE = [*REPLAY, "network.hidden_sizes=[256,256]", "optim.batch_size=256", "optim.lr=3e-4"]
PEER_WIDE = PEER_REPLAY | {
    "policy_kwargs": {"net_arch": [256, 256]},
    "batch_size": 256,
    "learning_rate": 3e-4,
}
PEER_NARROW = {"policy_kwargs": {"net_arch": [64, 64]}}

CASES = {
    "sac": Case("HalfCheetah-v5", 350, 60, WIDE, PEER_WIDE, ("sotarl", "sotarl-eager", "sb3", "sbx")),
    "td3": Case("HalfCheetah-v5", 350, 80, WIDE, PEER_WIDE | {"policy_delay": 2}, ("sotarl", "sb3", "sbx")),
    "ppo": Case(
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
        "CartPole-v1",
        2_001,
        4_000,
        ["collector.frames_per_batch=40", "loss.entropy_coeff=0.01", "optim.anneal_lr=false"],
        PEER_NARROW | {"n_steps": 5, "ent_coef": 0.01},
        ("sotarl", "sb3"),
        envs=8,
    ),
}
