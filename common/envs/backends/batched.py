"""A `gymnasium.Env` that is a whole batch, and resets its rows inside `step`, as Isaac Lab's do."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode

from sotarl.common.config import EnvConfig
from sotarl.common.envs.backends.vector import VectorBackend
from sotarl.common.envs.functions import call_named_function
from sotarl.common.errors import UserError


class BatchedBackend(VectorBackend):
    """It has `num_envs`, `single_observation_space` and `single_action_space`."""

    def __init__(self, env: Any, cfg: EnvConfig, count: int) -> None:
        super().__init__(env, cfg, count)
        if any(kind.__module__.startswith("mani_skill.") for kind in type(self.inner).__mro__):
            raise UserError("A ManiSkill env does not reset itself. Wrap it in ManiSkillVectorEnv.")
        self.may_lose = True

    @classmethod
    def accepts(cls, env: Any) -> bool:
        return isinstance(env, gymnasium.Env) and hasattr(env.unwrapped, "single_action_space")

    @classmethod
    def build(cls, cfg: EnvConfig, count: int, seed: int) -> Any:
        return call_named_function(cfg, count)

    def autoreset_mode(self) -> AutoresetMode:
        return AutoresetMode(self.env.metadata.get("autoreset_mode") or AutoresetMode.SAME_STEP)

    def lose_last_observation(self, row: int) -> None:
        if self.lost is None:
            self.lost = np.zeros(self.count, bool)
        self.lost[row] = True
