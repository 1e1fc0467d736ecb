"""Frame skipping and stacking for one Gymnasium env."""

import copy
from typing import Any

import gymnasium
from gymnasium.wrappers import FrameStackObservation, TransformObservation

from sotarl.common.envs.contract import read_reward
from sotarl.common.spec import ObservationSpec


class SkipFrames(gymnasium.Wrapper):
    """Repeats each action, and sums the rewards. The repeats stop where the episode does."""

    def __init__(self, env: gymnasium.Env, repeats: int) -> None:
        super().__init__(env)
        self.repeats = repeats

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        total = 0.0
        for _ in range(self.repeats):
            observation, reward, terminated, truncated, info = self.env.step(action)
            total += read_reward(reward)
            if terminated or truncated:
                break
        return observation, total, terminated, truncated, info


def stack_frames(env: gymnasium.Env, depth: int, frame: ObservationSpec) -> gymnasium.Env:
    def checked_copy(observation: Any) -> Any:
        for part in frame.parts:
            if part.find(observation).dtype != part.dtype:
                part.encode(observation)  # It names a misfit, which the stack would not.
        # The stack holds references, and some envs write every observation into one array.
        return copy.deepcopy(observation)

    return FrameStackObservation(TransformObservation(env, checked_copy, env.observation_space), depth)
