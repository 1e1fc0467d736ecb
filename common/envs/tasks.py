"""Small tasks that the presets for memory, masks and several agents use."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from sotarl.common.errors import require_extra


def simple_spread(**kwargs: Any) -> Any:
    """MPE's simple_spread_v4, without PettingZoo's checking wrappers, which take a third of each step."""
    require_extra("mpe2", "pettingzoo", "simple_spread")
    from mpe2 import simple_spread_v4
    from pettingzoo.utils import aec_to_parallel

    return aec_to_parallel(simple_spread_v4.raw_env(**kwargs))


class HideVelocities(gymnasium.ObservationWrapper):
    """CartPole with only the cart's position and the pole's angle."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        space: Any = env.observation_space
        self.observation_space = spaces.Box(space.low[::2], space.high[::2])

    def observation(self, observation: np.ndarray) -> np.ndarray:
        return observation[::2]


class Doors(gymnasium.Env):
    """A walk through `rooms` rooms, which needs both a memory and the action mask.

    The first room shows a sign. In each room but the last, half of the doors are locked at random, and only
    the mask says which. A locked door ends the episode. In the last room, the sign's door pays 1.
    """

    def __init__(self, doors: int = 4, rooms: int = 6) -> None:
        self.doors = doors
        self.rooms = rooms
        # The sign, and whether this is the last room.
        self.observation_space = spaces.Box(0, 1, (doors + 1,))
        self.action_space = spaces.Discrete(doors)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.sign = int(self.np_random.integers(self.doors))
        self.room = 0
        return self._enter()

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        in_last_room = self.room == self.rooms - 1
        ended = in_last_room or not self.unlocked[action]
        self.room += not ended
        observation, info = self._enter()
        return observation, float(in_last_room and action == self.sign), ended, False, info

    def _enter(self) -> tuple[np.ndarray, dict]:
        observation = np.zeros(self.doors + 1, np.float32)
        observation[self.sign] = self.room == 0
        observation[-1] = self.room == self.rooms - 1
        self.unlocked = (self.np_random.permutation(self.doors) < self.doors / 2) | bool(observation[-1])
        return observation, {"action_mask": self.unlocked}
