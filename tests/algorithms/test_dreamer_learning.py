"""Tasks that take a world model's image, continue head, memory or indifference to the rewards' scale."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from helpers import train
from test_learning import settings
from tiny_envs import Cue

import sotarl

pytestmark = pytest.mark.slow


class Recall(gymnasium.Env):
    """One of two columns of an image is lit, anew at each step. Action 1 bets on the step before: it wins 1
    if the second column was lit, and otherwise loses 1. A vector marks the first step, which takes no bet.

    Without the image or a memory, the mean return is 0. The best is 4.
    """

    observation_space = spaces.Dict(camera=spaces.Box(0, 255, (4, 4, 1), np.uint8), first=spaces.Discrete(2))
    action_space = spaces.Discrete(2)

    def show(self):
        self.sides.append(self.np_random.integers(2))
        image = np.zeros((4, 4, 1), np.uint8)
        image[:, self.sides[-1]] = 255
        return {"camera": image, "first": int(len(self.sides) == 1)}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sides = []
        return self.show(), {}

    def step(self, action):
        reward = 0.0 if len(self.sides) == 1 else float(action * (2 * self.sides[-2] - 1))
        return self.show(), reward, False, len(self.sides) > 9, {}


class FirstCue(gymnasium.Env):
    """The eighth action must name the cue that only the first step showed. A flag says when that is."""

    observation_space = spaces.Box(0, 1, (4,), np.float32)
    action_space = spaces.Discrete(3)

    def show(self):
        shown = [self.time == 0 and self.cue == cue for cue in range(3)]
        return np.array([*shown, self.time == 7], np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        self.cue = self.np_random.integers(3)
        return self.show(), {}

    def step(self, action):
        self.time += 1
        ends = self.time == 8
        return self.show(), float(ends and action == self.cue), ends, False, {}


class ScaledCue(Cue):
    def __init__(self, scale):
        super().__init__()
        self.scale = scale

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, self.scale * reward, *rest


LONGER = "collector.total_frames=700"
RECALL = [
    "env.name=test_dreamer_learning:Recall",
    "optim.sequence_length=6",
    "optim.batch_size=16",
    "loss.entropy_coeff=0.03",
    LONGER,
]
LEDGE = ["env.name=tiny_envs:Ledge-v0", "env.kwargs.pixels=false", "optim.gamma=0.8", "loss.horizon=4"]
CUE = ["env.name=test_dreamer_learning:ScaledCue", LONGER, "optim.gamma=0.9"]
# The script, its keys, and the best return.
CASES = {
    "memory": ("dreamer_v3", RECALL, 4),
    "end": ("dreamer_v3", LEDGE, 1),
    "end-v1": ("dreamer", [*LEDGE, "env.kwargs.discrete=true", "loss.continue_coeff=10"], 1),
    "large-rewards": ("dreamer_v3", [*CUE, "env.kwargs.scale=1000"], 1000),
    "small-rewards": ("dreamer_v3", [*CUE, "env.kwargs.scale=0.001"], 0.001),
}


def share_of_the_best(case, folder, *overrides):
    name, keys, best = CASES[case]
    return train(name, folder, *settings(name), "network.conv_channels=[8]", *keys, *overrides) / best


@pytest.mark.parametrize("case", CASES)
def test_learns(case, tmp_path):
    assert share_of_the_best(case, tmp_path) > 0.85


@pytest.mark.parametrize("case", CASES)
def test_does_not_learn_with_a_rate_of_zero(case, tmp_path):
    assert share_of_the_best(case, tmp_path, "optim.lr=0") < 0.7


def test_the_small_preset_names_a_cue_from_the_first_step(tmp_path):
    keys = {"preset": "dreamer_v3/small", "collector.total_frames": 20_000, "stop.reward": 1}
    keys |= {"logger.eval_iter": 500, "logger.num_test_episodes": 60, "seed": 1}
    sotarl.train("dreamer_v3", keys, env=FirstCue, folder=tmp_path)
    assert sotarl.evaluate(sotarl.load_policy(tmp_path), FirstCue, 200, seed=100)["eval/reward"] > 0.95


def test_without_its_continue_head_dreamer_goes_over_the_ledge(tmp_path):
    assert share_of_the_best("end-v1", tmp_path, "loss.continue_coeff=0") < 0.7
