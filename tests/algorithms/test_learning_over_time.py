"""A continuous task that takes the observation, and values that reach back over a whole episode."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import sotarl

STEPS = 8
SLOW = pytest.mark.slow


class Homing(gymnasium.Env):
    """A point starts 0.5 to 1 away from 0, on either side, and moves up to 0.2 a step.

    The last step pays minus its distance, and its action does nothing. Each move costs a little, so an
    agent that looks only at the next reward stays where it is, for -0.75. The best return is about -0.01.
    """

    observation_space = spaces.Box(-3, 3, (2,))
    action_space = spaces.Box(-1, 1, (1,))

    def observe(self):
        return np.float32([self.position, self.time / STEPS])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.choice([-1, 1]) * self.np_random.uniform(0.5, 1)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        self.time += 1
        if self.time == STEPS:
            return self.observe(), -abs(self.position), True, False, {}
        self.position += 0.2 * action.item()
        return self.observe(), -0.005 * action.item() ** 2, False, False, {}


SHARED = {
    "budget": "smoke",
    "device": "cpu",
    "compile.compile": False,
    "optim.lr": 3e-3,
    "optim.anneal_lr": True,
    "logger.num_test_episodes": 40,
    **dict.fromkeys(["logger.eval_iter", "logger.log_iter", "checkpoint.interval"], 1_000_000),
}
OFF_POLICY = {
    "collector.total_frames": 2000,
    "collector.init_random_frames": 800,
    "replay_buffer.size": 2000,
    "optim.utd_ratio": 1,
    "optim.batch_size": 64,
    "optim.target_update_polyak": 0.9,
}
SETTINGS = {
    "sac": OFF_POLICY | {"loss.alpha_init": 0.01},
    "td3": OFF_POLICY,
    "ppo": {
        "collector.total_frames": 10_240,
        "collector.env_per_collector": 16,
        "collector.frames_per_batch": 512,
        "optim.batch_size": 128,
        "optim.epochs": 4,
        "network.log_std_init": -1,
    },
}
SOLVED = -0.15
UNSOLVED = -0.4


def score(name, folder, changes):
    return sotarl.train(name, SHARED | SETTINGS[name] | changes, env=Homing, folder=folder).objective


@pytest.mark.parametrize("name", ["ppo", pytest.param("sac", marks=SLOW), pytest.param("td3", marks=SLOW)])
def test_learns(name, tmp_path):
    assert score(name, tmp_path, {}) > SOLVED


@SLOW
@pytest.mark.parametrize("zero", ["optim.lr", "optim.gamma"])
@pytest.mark.parametrize("name", SETTINGS)
def test_does_not_learn_without_a_rate_or_without_bootstrapping(name, zero, tmp_path):
    assert score(name, tmp_path, {zero: 0}) < UNSOLVED


@SLOW
@pytest.mark.parametrize("name", ["sac", "ppo"])
def test_learns_when_compiled(name, tmp_path):
    """The rate is an input of the graphs, so the control compiles nothing new."""
    assert score(name, tmp_path / "run", {"compile.compile": True}) > SOLVED
    assert score(name, tmp_path / "control", {"compile.compile": True, "optim.lr": 0}) < UNSOLVED
