"""The settings that every library runs with, in each library's own words."""

from dataclasses import dataclass, field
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
    peer: dict[str, Any] = field(default_factory=dict)
    peers: tuple[str, ...] = ()
    title: str = ""
    contrib_class: str | None = None  # SB3-contrib's, where SB3 itself has none.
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
HAS_BF16 = "bf16" in Path("/proc/cpuinfo").read_text()

CASES = {
    "sac": Case(
        title="SAC",
        script="sac",
        env="HalfCheetah-v5",
        warm=350,
        turn=60,
        sotarl=WIDE,
        peer=PEER_WIDE,
        peers=("sb3", "sbx"),
    ),
    "sac-small": Case(
        title="SAC, small",
        script="sac",
        env="Pendulum-v1",
        warm=1_000,
        turn=500,
        sotarl=[*REPLAY, "network.hidden_sizes=[64,64]", "optim.batch_size=100", "optim.lr=1e-3"],
        # Its defaults have two hidden layers of 64 with ReLU, two critics, and a learnt temperature.
        peer={
            "N_WARMUP_STEPS": 256,
            "ACTOR_BATCH_SIZE": 100,
            "CRITIC_BATCH_SIZE": 100,
            "OPTIMIZER_ALPHA": 1e-3,
        },
        peers=("rltools",),
        turns=20,
    ),
    "sac-her": Case(
        title="SAC, HER",
        script="sac",
        env="gymnasium_robotics:PointMaze_UMaze-v3",
        warm=700,
        turn=150,
        # SB3 samples only from finished episodes, and scans its buffer for them, so a small one suits it.
        sotarl=[
            "replay_buffer.her=true",
            "replay_buffer.size=100000",
            "collector.init_random_frames=600",
            "network.hidden_sizes=[64,64]",
            "optim.batch_size=256",
            "optim.lr=1e-3",
        ],
        peer=PEER_REPLAY
        | PEER_NARROW
        | {"learning_starts": 600, "buffer_size": 100_000, "batch_size": 256, "learning_rate": 1e-3}
        | {"replay_buffer_kwargs": {"n_sampled_goal": 4, "goal_selection_strategy": "future"}},
        peers=("sb3",),
    ),
    "tqc": Case(
        title="TQC",
        script="tqc",
        contrib_class="TQC",
        env="HalfCheetah-v5",
        warm=350,
        turn=60,
        # The peers' defaults are two critics of 25 quantiles, which drop two each.
        sotarl=[*WIDE, "network.critic_hidden_sizes=[256,256]", "loss.num_critics=2"],
        peer=PEER_WIDE,
        peers=("sb3", "sbx"),
    ),
    "td3": Case(
        title="TD3",
        script="td3",
        env="HalfCheetah-v5",
        warm=350,
        turn=80,
        sotarl=WIDE,
        peer=PEER_WIDE | {"policy_delay": 2},
        peers=("sb3", "sbx"),
    ),
    "ppo": Case(
        title="PPO",
        script="ppo",
        env="HalfCheetah-v5",
        warm=2 * 2048 + 1,
        turn=2048,
        sotarl=[
            "collector.frames_per_batch=2048",
            "optim.epochs=10",
            "optim.batch_size=64",
            "optim.anneal_lr=false",
        ],
        peer=PEER_NARROW | {"n_steps": 2048, "n_epochs": 10, "batch_size": 64},
        peers=("sb3", "sbx"),
    ),
    # RL Baselines3 Zoo's settings for CartPole with its velocities hidden.
    "ppo-lstm": Case(
        title="PPO, LSTM",
        script="ppo",
        contrib_class="RecurrentPPO",
        env="CartPole-v1",
        warm=4 * 256 + 1,
        turn=2 * 256,
        sotarl=[
            "collector.frames_per_batch=256",
            "optim.epochs=20",
            "optim.batch_size=256",
            "optim.anneal_lr=false",
            "network.recurrent=lstm",
            "network.recurrent_size=64",
            "network.hidden_sizes=[64]",
        ],
        peer={"n_steps": 32, "n_epochs": 20, "batch_size": 256}
        | {"policy_kwargs": {"net_arch": [64], "lstm_hidden_size": 64}},
        peers=("sb3",),
        envs=8,
    ),
    "ppo-masked": Case(
        title="PPO, masked",
        script="ppo",
        contrib_class="MaskablePPO",
        env="Taxi-v4",
        warm=2048 + 1,
        turn=2048,
        sotarl=["env.action_mask=true", "optim.anneal_lr=false"],
        peer=PEER_NARROW | {"n_steps": 2048, "n_epochs": 10, "batch_size": 64},
        peers=("sb3",),
        turns=5,
    ),
    "dqn": Case(
        title="DQN",
        script="dqn",
        env="CartPole-v1",
        warm=500,
        turn=500,
        sotarl=[
            *REPLAY,
            "network.hidden_sizes=[120,84]",
            "optim.batch_size=128",
            "optim.lr=2.5e-4",
            "optim.max_grad_norm=10",
            "optim.target_update_interval=500",
            "loss.eps_end=0.05",
            "loss.annealing_frames=550",
        ],
        peer=PEER_REPLAY
        | {
            "policy_kwargs": {"net_arch": [120, 84]},
            "batch_size": 128,
            "learning_rate": 2.5e-4,
            "max_grad_norm": 10,
        }
        | {"target_update_interval": 500, "exploration_final_eps": 0.05, "exploration_fraction": 0.1},
        peers=("sb3",),
    ),
    "a2c": Case(
        title="A2C",
        script="a2c",
        env="CartPole-v1",
        warm=2_001,
        turn=4_000,
        sotarl=["collector.frames_per_batch=40", "loss.entropy_coeff=0.01", "optim.anneal_lr=false"],
        peer=PEER_NARROW | {"n_steps": 5, "ent_coef": 0.01},
        peers=("sb3",),
        envs=8,
    ),
    "ppo-atari": Case(
        title="PPO, Atari",
        script="ppo_atari",
        env=BREAKOUT,
        warm=1024 + 1,
        turn=1024,
        sotarl=[
            "collector.frames_per_batch=1024",
            "optim.epochs=4",
            "optim.batch_size=256",
            "optim.anneal_lr=false",
        ],
        peer={
            "n_steps": 128,
            "n_epochs": 4,
            "batch_size": 256,
            "learning_rate": 2.5e-4,
            "clip_range": 0.1,
            "ent_coef": 0.01,
        },
        peers=("sb3",),
        envs=8,
        turns=3,
    ),
    "dqn-atari": Case(
        title="DQN, Atari",
        script="dqn_atari",
        env=BREAKOUT,
        warm=300,
        turn=40,
        sotarl=[
            "collector.init_random_frames=256",
            "replay_buffer.size=100000",
            "optim.utd_ratio=0.25",
            "optim.optimizer=adam",
            "optim.lr=1e-4",
            "optim.batch_size=32",
            "optim.max_grad_norm=10",
            "optim.target_update_interval=250",
            "loss.eps_end=0.01",
            "loss.annealing_frames=70",
        ],
        peer={"learning_starts": 256, "buffer_size": 100_000, "train_freq": 4, "gradient_steps": 1}
        | {"learning_rate": 1e-4, "batch_size": 32, "max_grad_norm": 10, "target_update_interval": 1000}
        | {"exploration_final_eps": 0.01, "exploration_fraction": 0.1},
        peers=("sb3",),
    ),
}

# The clock starts once the buffer is full, which is then overwritten ten times.
LONG_RUNS = {
    "dqn-states": Case(
        script="dqn",
        env="CartPole-v1",
        warm=10_000,
        turn=1_000,
        sotarl=["replay_buffer.size=10000"],
        turns=100,
    ),
    "dreamer-pixels": Case(
        script="dreamer",
        env="benchmarks.peers.flicker:Flicker-v0",
        warm=2_000,
        turn=200,
        sotarl=[
            "preset=dreamer/pendulum",
            "env.normalize_observation=false",
            "replay_buffer.size=2000",
            "network.conv_channels=[4,4,4,4]",
            "optim.batch_size=2",
            "optim.utd_ratio=0.005",
            "compile.compile=false",
        ],
        turns=100,
    ),
    "dreamer_v3-states": Case(
        script="dreamer_v3",
        env="Pendulum-v1",
        warm=1_200,
        turn=120,
        sotarl=["preset=dreamer_v3/small", "replay_buffer.size=1200"],
        turns=100,
    ),
    "mrq-states": Case(
        script="mrq",
        env="Pendulum-v1",
        warm=1_600,
        turn=160,
        sotarl=["preset=mrq/small", "replay_buffer.size=1600", "collector.init_random_frames=800"],
        turns=100,
    ),
}

# For release.py. Each turn is a whole number of the preset's batches.
RELEASE_CASES = {
    "sac-pendulum": Case(
        script="sac", env="Pendulum-v1", warm=1_000, turn=500, sotarl=["preset=sac/pendulum"], turns=20
    ),
    "ppo-cartpole": Case(
        script="ppo",
        env="CartPole-v1",
        warm=2 * 256 + 1,
        turn=10 * 256,
        sotarl=["preset=ppo/cartpole"],
        envs=8,
        turns=20,
    ),
    "ppo-gru": Case(
        script="ppo", env="CartPole-v1", warm=2048 + 1, turn=2048, sotarl=["network.recurrent=gru"], turns=3
    ),
    "dqn-cartpole": Case(
        script="dqn",
        env="CartPole-v1",
        warm=8 * 256 + 1,
        turn=4 * 256,
        sotarl=["preset=dqn/cartpole"],
        turns=20,
    ),
}
