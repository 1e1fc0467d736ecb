"""rsl_rl's `VecEnv`, which Isaac Lab, mjlab and Genesis offer. It is known by its members, not its class."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import Tensor

from sotarl.common.config import EnvConfig
from sotarl.common.envs.simulator import SimulatorBackend
from sotarl.common.errors import UserError


class VecEnvBackend(SimulatorBackend):
    """The observation is a Dict of its groups. Actions have no bounds, unless one env's are stated."""

    needs = "a VecEnv of rsl_rl, with num_envs, num_actions, get_observations() and step()"

    def __init__(self, env: Any, cfg: EnvConfig, count: int) -> None:
        super().__init__(env, cfg, count, owner=env)
        with self.mode():
            self.observation_space = _space_of(self._observe())
        stated: Any = getattr(env, "action_space", None)
        is_stated = isinstance(stated, spaces.Box) and stated.shape == (env.num_actions,)
        self.action_space = stated if is_stated else spaces.Box(-np.inf, np.inf, (int(env.num_actions),))

    @classmethod
    def accepts(cls, env: Any) -> bool:
        return all(hasattr(env, name) for name in ("get_observations", "num_actions", "num_envs", "step"))

    @classmethod
    def layers_of(cls, env: Any) -> list[Any]:
        return [env, *super().layers_of(env.env)] if hasattr(vars(env).get("env"), "step") else [env]

    def restart(self, seed: int) -> Any:
        if callable(getattr(self.env, "seed", None)):
            self.env.seed(seed)
        if hasattr(self.env, "reset"):
            self.env.reset()
            return self._observe()
        # The interface has no reset, so every episode is made to time out. Some envs take a step longer.
        for _ in range(2):
            if self.clock is not None:
                self.clock.copy_(self.clock.maximum(self.last_step))
            self.idle_step()
            if not self.partial.any():
                break
        return self.observation

    def _observe(self) -> Any:
        result = self.env.get_observations()
        return _groups(*result) if isinstance(result, tuple) else _groups(result, {})

    def simulate(self, actions: Tensor) -> tuple[Any, Tensor, Tensor, Tensor, Mapping]:
        result = self.env.step(actions)
        if len(result) != 4:
            raise UserError(
                f"The VecEnv's step() gave {len(result)} values. Make it return (observations, rewards, "
                "dones, extras), as rsl_rl has asked since its version 2."
            )
        observations, reward, dones, extras = result
        ended = dones.reshape(self.count).bool()
        # With no "time_outs", as in a task with a finite horizon, every end is a termination.
        timed_out = ended & extras.get("time_outs", torch.zeros_like(ended)).reshape(self.count).bool()
        return _groups(observations, extras), reward, ended & ~timed_out, timed_out, extras


def _groups(observations: Any, extras: Mapping) -> Any:
    """Before version 3, rsl_rl took the actor's tensor, and the other groups in the extras."""
    if isinstance(observations, Tensor):
        return {**extras.get("observations", {}), "policy": observations}
    return observations


def _space_of(values: Any) -> Space:
    if not isinstance(values, Tensor):
        return spaces.Dict({name: _space_of(value) for name, value in values.items()})
    if values.dtype == torch.uint8:
        return spaces.Box(0, 255, values.shape[1:], np.uint8)
    return spaces.Box(-np.inf, np.inf, values.shape[1:])
