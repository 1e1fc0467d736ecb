"""A `gymnasium.Env` that is a whole batch, with `num_envs` and `single_` spaces: Isaac Lab's, ManiSkill's."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.vector import AutoresetMode
from torch import Tensor

from sotarl.common.config import EnvConfig
from sotarl.common.envs.backends.vector import VectorBackend, is_batch_with_device
from sotarl.common.envs.contract import check_has_spaces
from sotarl.common.envs.logged import LoggedValues
from sotarl.common.envs.simulator import SimulatorBackend


class BatchedBackend(SimulatorBackend):
    """It has a `device`, where its tensors stay. ManiSkill's own vector env around one is read here too."""

    needs = "a gymnasium.Env with num_envs, single_observation_space and single_action_space"

    def __init__(self, env: Any, cfg: EnvConfig, count: int) -> None:
        inner = env.unwrapped
        self.is_maniskill = any(kind.__module__.startswith("mani_skill.") for kind in type(inner).__mro__)
        # ManiSkill's envs leave their resets to us, unless its vector env does them.
        self.may_lose = not self.is_maniskill or any(getattr(x, "auto_reset", 0) for x in self.layers_of(env))
        super().__init__(env, cfg, count, owner=inner)
        check_has_spaces(inner, cfg.name, "single_")
        self.observation_space, self.action_space = (  # A wrapper may state its own.
            next(getattr(layer, name) for layer in (*self.layers, inner) if hasattr(layer, name))
            for name in ("single_observation_space", "single_action_space")
        )
        # Isaac Lab calls the end of such a task a truncation, though no value follows it.
        self.has_finite_horizon = getattr(getattr(inner, "cfg", None), "is_finite_horizon", False)

    @classmethod
    def accepts(cls, env: Any) -> bool:
        return is_batch_with_device(env)

    @classmethod
    def count_of(cls, env: Any) -> int:
        return int(env.unwrapped.num_envs)

    def restart(self, seed: int) -> Any:
        return self.env.reset(seed=seed)[0]

    def reset(self, rows: Tensor, seeds: list[int] | None) -> tuple[Any, Any]:
        if seeds is not None or self.may_lose:
            return super().reset(rows, seeds)
        if len(chosen := rows.nonzero()[:, 0]):  # This waits for the device, as ManiSkill's vector env does.
            with self.mode():
                self.observation = self.env.reset(options={"env_idx": chosen})[0]
        return self.observation, {}

    def simulate(self, actions: Any) -> tuple[Any, Tensor, Tensor, Tensor, Mapping]:
        observations, reward, *flags, info = self.env.step(actions)
        terminated, truncated = (flag.reshape(self.count).bool() for flag in flags)
        ended = terminated | truncated
        if self.is_maniskill:  # Its "episode" holds running values, which count only as an episode ends.
            running = info.get("final_info", info).get("episode", {})
            at_ends = {name: x.float().where(ended, torch.nan) for name, x in running.items()}
            info = info | {"episode": at_ends}
        return observations, reward, ended if self.has_finite_horizon else terminated, truncated, info


class HostBatchedBackend(VectorBackend):
    """One that names no `device`, or another autoreset mode. Its arrays or tensors pass through the host."""

    may_lose = True

    def __init__(self, env: Any, cfg: EnvConfig, count: int) -> None:
        super().__init__(env, cfg, count)
        self.logged = LoggedValues()

    @classmethod
    def accepts(cls, env: Any) -> bool:
        return isinstance(env, gymnasium.Env) and hasattr(env.unwrapped, "single_action_space")

    def autoreset_mode(self) -> AutoresetMode:
        return AutoresetMode(self.env.metadata.get("autoreset_mode") or AutoresetMode.SAME_STEP)

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, Any]:
        result = super().step(actions)
        if self.is_training and isinstance(info := self.latest[1], Mapping):
            self.logged.add(info)
        return result

    def lose_last_observation(self, row: int) -> None:
        if self.lost is None:
            self.lost = np.zeros(self.count, bool)
        self.lost[row] = True
