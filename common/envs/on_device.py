"""The episodes of a backend that gives tensors. `advance` reads nothing on the host, and can be traced."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sotarl.common.envs.episodes import Episodes
from sotarl.common.envs.info import COST_KEY, SUCCESS_KEYS
from sotarl.common.envs.seeding import EnvSeeding
from sotarl.common.envs.steps import EnvStep, Episode, TensorStep
from sotarl.common.envs.tensor.encoding import ActionDecoder, ObservationEncoder
from sotarl.common.envs.tensor.protocol import where_rows
from sotarl.common.errors import UserError, did_you_mean


def episodes_of(ended: list[int], names: list[str], table: np.ndarray) -> list[Episode]:
    """`table` has a row for each env, and a column for each of a `TensorStep`'s statistics."""
    episodes = []
    for env in ended:
        score, length, *numbers = table[env].tolist()
        episodes.append(Episode(env, score, int(length), dict(zip(names[2:], numbers, strict=True))))
    return episodes


class DeviceEpisodes(Episodes):
    """`step` and `reset` are for callers with NumPy arrays. Without `place_on`, it runs on the CPU."""

    device: torch.device | None = None
    observation: Any

    def place_on(self, device: torch.device) -> None:
        self.device = device
        self.backend.to(device)
        self.encode = ObservationEncoder(self.spec.observation, device)
        self.decode = ActionDecoder(self.spec.action, self.backend.device)
        self.observation = torch.from_numpy(self.spec.observation.zeros(self.count)).to(device)
        self.returns = torch.zeros(self.count, dtype=torch.float64, device=device)
        self.lengths = torch.zeros(self.count, dtype=torch.int64, device=device)
        self.costs = torch.zeros_like(self.returns)
        self.no_cost = torch.zeros_like(self.returns)

    def _all_rows(self) -> Tensor:
        return torch.ones(self.count, dtype=torch.bool, device=self.backend.device)

    @torch.no_grad()
    def reset(self, first_episode: int = 0, seeding: EnvSeeding | None = None) -> np.ndarray:
        if self.device is None:
            self.place_on(torch.device("cpu"))
        self.observation.copy_(self.encode(self._reset_all(first_episode, seeding)[0]))
        return self.observation.numpy(force=True).copy()

    @torch.no_grad()
    def advance(self, action: Tensor) -> TensorStep:
        """Draws from the global generators, unless it is reached through `call`."""
        backend = self.backend
        # precision=bf16 is for the networks, and not for the physics.
        with torch.autocast(backend.device.type, enabled=False):
            observed, reward, terminated, truncated, info = backend.step(
                self.decode(action.to(backend.device))
            )
            next_observation = self.encode(observed)
            if backend.lost is not None:
                lost = self._copy(backend.lost, torch.bool)
                next_observation = where_rows(lost, self.observation, next_observation)
            reward = self._copy(reward, torch.float32)
            terminated = self._copy(terminated, torch.bool)
            returns, lengths, done = self.count_step(reward, terminated, self._copy(truncated, torch.bool))
            scored = done
            if backend.partial is not None:
                scored = done & (~self._copy(backend.partial, torch.bool) | (lengths >= self.limit))
            statistics = {"reward": returns, "episode_length": lengths} | self._episode_numbers(info)
            extras = {
                name: self._entry(info, name, torch.float32, shape) for name, shape in self.extras.items()
            }
            cost = self._step_cost(info)
            if self.has_cost:
                statistics[COST_KEY] = self.costs + cost
                self.costs.copy_(statistics[COST_KEY].masked_fill(done, 0))
            if self.cost_shape is not None:
                extras[COST_KEY] = self._copy(cost, torch.float32, self.cost_shape)
            self.observation.copy_(self.encode(backend.reset(done.to(backend.device), None)[0]))
            self.returns.copy_(returns.masked_fill(done, 0))
            self.lengths.copy_(lengths.masked_fill(done, 0))
        return TensorStep(next_observation, reward, terminated, done, scored, statistics, extras)

    def _step_cost(self, info: dict[str, Any]) -> Tensor:
        if COST_KEY in info:
            cost = info[COST_KEY]
            if isinstance(cost, Tensor) and cost.numel() == self.count:
                self.has_cost = True
                return self._copy(cost, torch.float64)
            self.name_bad_cost(cost.shape if isinstance(cost, Tensor) else cost)
        return self.no_cost

    def _episode_numbers(self, info: dict[str, Any]) -> dict[str, Tensor]:
        keys = [key for key in self.options.info_keys if key in info and key != COST_KEY]
        numbers = {key: self._entry(info, key, torch.float64) for key in keys}
        for key in SUCCESS_KEYS:  # Nobody asked for it, so another kind of value is no error.
            if isinstance(info.get(key), Tensor) and info[key].numel() == self.count:
                numbers.setdefault("success", self._copy(info[key], torch.float64))
        return numbers

    def _entry(self, info: dict[str, Any], name: str, dtype: torch.dtype, shape: tuple = ()) -> Tensor:
        value = info.get(name)
        if not isinstance(value, Tensor) or value.numel() != self.count * math.prod(shape):
            found = f"has the shape {list(value.shape)}" if isinstance(value, Tensor) else f"is {value!r:.60}"
            advice = "" if name in info else did_you_mean(name, map(str, info))
            raise UserError(
                f"The run needs info['{name}'] as a tensor of shape {[self.count, *shape]}, but it {found}."
                f"{advice} Change the env's step(), or env_extras or logger.info_keys."
            )
        return self._copy(value, dtype, shape)

    def _copy(self, value: Tensor, dtype: torch.dtype, shape: tuple[int, ...] = ()) -> Tensor:
        """A simulator may write to its tensors again as it resets."""
        return value.reshape(self.count, *shape).to(self.device, dtype, copy=True)

    def step(self, actions: np.ndarray) -> EnvStep:
        step = self.call(self.advance, torch.tensor(actions, device=self.device))
        reward, terminated, done = (
            x.numpy(force=True)[:, None] for x in (step.reward, step.terminated, step.done)
        )
        episodes = []
        if ended := np.flatnonzero(step.scored.numpy(force=True)).tolist():
            table = torch.stack(list(step.statistics.values()), 1).numpy(force=True)
            episodes = episodes_of(ended, list(step.statistics), table)
        next_observation = step.next_observation.numpy(force=True)
        observation = self.observation.numpy(force=True).copy()
        extras = {name: value.numpy(force=True) for name, value in step.extras.items()}
        return EnvStep(next_observation, reward, terminated, done, observation, episodes, extras)

    def running_tensors(self) -> list[Tensor]:
        return [self.observation, self.returns, self.lengths, *self.backend.state_tensors(), self.costs]

    def state_dict(self) -> dict[str, Any]:
        if not self.backend.traceable:
            return self.state_between_episodes()
        *tensors, costs = (tensor.clone() for tensor in self.running_tensors())
        generator = self.call(torch.get_rng_state, swap_all=True)
        return {"tensors": tensors, "costs": costs, "generator": generator}

    def restore(self, state: dict[str, Any]) -> np.ndarray | None:
        self.saved_state.load(state.get("own_state"))
        if "tensors" not in state or not self.backend.traceable:
            return None
        tensors = self.running_tensors()
        stored = [*state["tensors"], state.get("costs", self.no_cost)]
        if [(x.shape, x.dtype) for x in tensors] != [(x.shape, x.dtype) for x in stored]:
            return None
        for tensor, saved in zip(tensors, stored, strict=True):
            tensor.copy_(saved)
        self.call(torch.set_rng_state, state["generator"], swap_all=True)
        return self.observation.numpy(force=True).copy()
