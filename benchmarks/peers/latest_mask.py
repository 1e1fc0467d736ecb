"""Gives SB3-contrib the mask that is in an env's `info`, at no further cost."""

from typing import Any

import gymnasium


class LatestMask(gymnasium.Wrapper):
    def reset(self, **arguments: Any) -> Any:
        observation, self.info = self.env.reset(**arguments)
        return observation, self.info

    def step(self, action: Any) -> Any:
        *result, self.info = self.env.step(action)
        return *result, self.info

    def action_masks(self) -> Any:
        return self.info["action_mask"]
