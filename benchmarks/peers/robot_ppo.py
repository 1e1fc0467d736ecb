"""PPO with rsl_rl's recipe on an env that costs nothing, in turns, with sotarl or with rsl_rl."""

import itertools
import sys
from typing import Any

import torch
from tensordict import TensorDict

from benchmarks.peers.robot_cases import ACTIONS, ENVS, EPOCHS, HIDDEN, INPUTS, MINIBATCHES, ROLLOUT, STEPS
from benchmarks.peers.tensor_cases import TURNS, TurnClock


class FreeEnv:
    """A VecEnv whose observations are drawn once, and shown in turn."""

    num_envs = ENVS
    num_actions = ACTIONS
    max_episode_length = 1_000
    device = "cpu"

    def __init__(self) -> None:
        self.cfg: dict = {}
        self.episode_length_buf = torch.zeros(ENVS, dtype=torch.long)
        drawn = [TensorDict(policy=x, critic=y, batch_size=ENVS) for x, y in torch.randn(31, 2, ENVS, INPUTS)]
        self.observations = itertools.cycle(drawn)

    def reset(self) -> None:
        self.episode_length_buf.zero_()

    def get_observations(self) -> TensorDict:
        return next(self.observations)

    def step(self, actions: torch.Tensor) -> tuple:
        self.episode_length_buf += 1
        ended = self.episode_length_buf >= self.max_episode_length
        self.episode_length_buf.masked_fill_(ended, 0)
        return self.get_observations(), -actions.square().mean(1), ended, {"time_outs": ended}


def train_sotarl(clock: TurnClock) -> None:
    import sotarl
    from sotarl.common.compile.machine import keep_freed_memory

    config = {
        "preset": "ppo/robot",
        "collector.total_frames": (TURNS + 1) * ROLLOUT,
        "compile.compile": True,
        "device": "cpu",
        "logger.log_iter": ROLLOUT,
        "logger.num_test_episodes": 0,
    }
    keep_freed_memory()  # As the command line does.
    sotarl.train("ppo", config, env=FreeEnv(), folder="run", on_log=lambda row: clock.end_turn())


def train_rsl_rl(clock: TurnClock) -> None:
    """Its defaults are the preset's settings."""
    from rsl_rl.runners import OnPolicyRunner

    model = {"class_name": "MLPModel", "hidden_dims": HIDDEN, "obs_normalization": True}
    config = {
        "num_steps_per_env": STEPS,
        "obs_groups": {"actor": ["policy"], "critic": ["critic"]},
        "algorithm": {"class_name": "PPO", "num_learning_epochs": EPOCHS, "num_mini_batches": MINIBATCHES},
        "actor": model | {"distribution_cfg": {"class_name": "GaussianDistribution"}},
        "critic": model.copy(),
    }
    runner: Any = OnPolicyRunner(FreeEnv(), config)
    runner.iteration_callbacks.append(lambda *_: clock.end_turn())
    runner.learn(TURNS + 1)


if __name__ == "__main__":
    {"sotarl": train_sotarl, "rsl_rl": train_rsl_rl}[sys.argv[1]](TurnClock())
