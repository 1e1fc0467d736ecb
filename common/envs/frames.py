"""Frame skipping and stacking for one Gymnasium env."""

import copy
from typing import Any

import gymnasium
import numpy as np
from gymnasium.wrappers import FrameStackObservation, TransformObservation


class SkipFrames(gymnasium.Wrapper):
    """Repeats each action, and sums the rewards. The repeats stop where the episode does."""

    def __init__(self, env: gymnasium.Env, repeats: int) -> None:
        super().__init__(env)
        self.repeats = repeats

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        total = 0.0
        for _ in range(self.repeats):
            observation, reward, terminated, truncated, info = self.env.step(action)
            total += np.asarray(reward, float).item()
            if terminated or truncated:
                break
        return observation, total, terminated, truncated, info


def stack_frames(env: gymnasium.Env, depth: int) -> gymnasium.Env:
    # The stack holds references, and some envs write every observation into one array.
    copying: gymnasium.Env = TransformObservation(env, copy.deepcopy, env.observation_space)
    return FrameStackObservation(copying, depth)
