"""Runs a `TensorEnv`: its state, time limit, resets and scores."""

import copy
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from sotarl.common.config.limits import check_spaces
from sotarl.common.envs.base import EnvOptions, Envs, EnvSeeding, EnvStep, Episode
from sotarl.common.envs.info import SUCCESS_KEYS
from sotarl.common.envs.masks import with_mask_in_observation
from sotarl.common.envs.own_state import OwnState
from sotarl.common.envs.randomness import PrivateRandomness
from sotarl.common.envs.spaces import read_spaces
from sotarl.common.envs.tensor import checks
from sotarl.common.envs.tensor.coding import ActionDecoder, ObservationEncoder, find_part
from sotarl.common.envs.tensor.protocol import TensorEnv
from sotarl.common.errors import UserError

# Not one that an env would choose, so that an env which seeds torch is noticed.
TRIAL_SEED = 1_234_567_891
# The ids of the open envs that may hold a state of their own.
_simulators_in_use: set[int] = set()


class TensorStep(NamedTuple):
    """One step of every env. All but the observation and the extras are [envs]."""

    next_observation: Tensor  # Where the action led, even if the episode ended there.
    reward: Tensor
    terminated: Tensor
    done: Tensor
    # The episode's return, its length, and then each of `info_keys`. They are final where `done`.
    statistics: list[Tensor]
    extras: dict[str, Tensor]


class TensorEnvs(Envs):
    """`advance` stays on the device, and can be traced. `step` is the same for callers with NumPy arrays."""

    def __init__(
        self,
        env: TensorEnv,
        count: int,
        seeding: EnvSeeding,
        options: EnvOptions,
        max_episode_steps: int | None = None,
        owned: bool = True,
        action_mask: bool = False,
    ) -> None:
        checks.check_attributes(env)
        if id(env) in _simulators_in_use:
            raise UserError(
                f"The env object {type(env).__name__} is not traceable, so it is never shared. Give its "
                "class, or a second object as test_env=, or set logger.num_test_envs=0."
            )
        self.env = env
        self.count = count
        self.seeding = seeding
        self.options = options
        self.owned = owned
        self.max_episode_steps = max_episode_steps or env.max_episode_steps
        spec = read_spaces(env.observation_space, env.action_space)
        self.spec = with_mask_in_observation(spec, action_mask).read_as(options.spec)
        check_spaces(self.spec)
        self.randomness = PrivateRandomness()
        self.own_state = OwnState([] if env.traceable else [env], options.notices)
        # The logged numbers that the env's info has, each with its key there.
        self.info_keys: dict[str, str] = {}
        self.device: torch.device | None = None
        if not env.traceable:
            _simulators_in_use.add(id(env))

    @property
    def step_limit(self) -> int | None:
        return self.max_episode_steps

    @torch.no_grad()
    def place_on(self, device: torch.device) -> None:
        """Checks the env, and makes the tensors that `advance` writes to. Without it, they are on the CPU."""
        self.device = device
        if self.env.traceable and device.type != "cpu":
            self.env = _with_constants_on(self.env, device)
        self.encode = ObservationEncoder(self.spec.observation, device)
        # What to act on next.
        self.observation = torch.from_numpy(self.spec.observation.zeros(self.count)).to(device)
        self.scores = torch.zeros(self.count, dtype=torch.float64, device=device)
        self.lengths = torch.zeros(self.count, dtype=torch.int64, device=device)
        with self.randomness.active(TRIAL_SEED):
            self._try_env(device)

    def _try_env(self, device: torch.device) -> None:
        env = self.env
        attributes = dict(vars(env))
        state = env.reset(self.count, device)
        checks.check_state(env, state, self.count)
        observed = env.observe(state)
        checks.check_observation(env, self.spec.observation, observed, self.count)
        # A simulator may have a device of its own, whatever `reset` was told.
        self.env_device = find_part(self.spec.observation.parts[0], observed).device
        checks.check_device(env, self.env_device, device)
        self.decode = ActionDecoder(self.spec.action, self.env_device)
        self.state = state
        self.has_checked_step = False
        if env.traceable:  # A simulator's first real step is checked instead, as a trial would change it.
            self.state = _copy_of(state)
            action = self.spec.action.random(self.count, device)
            self._step_env(action)
            checks.check_unchanged(env, attributes)
            checks.check_not_seeding(env, TRIAL_SEED)
            checks.check_repeatable(env, self._trial_results(action), self._trial_results(action))

    def _trial_results(self, action: Tensor) -> list[Tensor]:
        """Of a step and a reset, which leave torch's generators as they were."""
        with torch.random.fork_rng(devices=[action.device] if action.is_cuda else []):
            state, reward, _, _ = self._step_env(action)
            observation = self.encode(self.env.observe(state))
            first_state = self.env.reset(self.count, action.device)
        return [reward, observation, *_tensors_of(state), *_tensors_of(first_state)]

    def _step_env(self, action: Tensor) -> tuple[Any, Tensor, Tensor, dict[str, Any]]:
        # An env may change its argument in place, and a step that fails must leave the state as it was.
        state = _copy_of(self.state) if self.env.traceable else self.state
        result = self.env.step(state, self.decode(action.to(self.env_device)))
        if not self.has_checked_step:
            checks.check_step(self.env, self.state, result, self.count, self.options)
        state, reward, terminated, *rest = result
        info = rest[0] if rest else {}
        if not self.has_checked_step:
            self.info_keys = {key: key for key in self.options.info_keys if key in info}
            for key in SUCCESS_KEYS:
                if isinstance(info.get(key), Tensor) and info[key].numel() == self.count:
                    self.info_keys.setdefault("success", key)
            self.has_checked_step = True
        return state, reward, terminated, info

    @torch.no_grad()
    def start(self, first_episode: int = 0, seeding: EnvSeeding | None = None) -> None:
        """`reset`, with no copy to the host."""
        if self.device is None:
            self.place_on(torch.device("cpu"))
        self.seeding = seeding or self.seeding
        with self.randomness.active(self.seeding.episode_seed(0, first_episode)):
            self._enter(self.env.reset(self.count, self.observation.device))
        self.scores.zero_()
        self.lengths.zero_()

    def _enter(self, state: Any) -> None:
        self.observation.copy_(self.encode(self.env.observe(state)))
        if self.env.traceable:
            for kept, new in zip(_tensors_of(self.state), _tensors_of(state), strict=True):
                kept.copy_(new)
        else:
            self.state = state

    @torch.no_grad()
    def advance(self, action: Tensor) -> TensorStep:
        """Draws from torch's global generator."""
        # precision=bf16 is for the networks, and not for the physics.
        with torch.autocast(self.env_device.type, enabled=False):
            return self._advance(action)

    def _advance(self, action: Tensor) -> TensorStep:
        state, reward, terminated, info = self._step_env(action)
        observed = self.env.observe(state)
        next_observation = self.encode(observed)
        reward = self._own_copy(reward, torch.float32)
        terminated = self._own_copy(terminated, torch.bool)
        scores = self.scores + reward
        lengths = self.lengths + 1
        done = terminated
        if isinstance(info.get("truncated"), Tensor):
            done = done | self._own_copy(info["truncated"], torch.bool)
        if limits := [limit for limit in (self.max_episode_steps, self.seeding.step_limit) if limit]:
            done = done | (lengths >= min(limits))
        numbers = [self._own_copy(info[key], torch.float64) for key in self.info_keys.values()]
        extras = {
            name: self._own_copy(info[name], torch.float32, shape)
            for name, shape in self.options.extras.items()
        }
        self._enter(self.env.reset_where(state, done.to(self.env_device)))
        self.scores.copy_(scores.masked_fill(done, 0))
        self.lengths.copy_(lengths.masked_fill(done, 0))
        return TensorStep(next_observation, reward, terminated, done, [scores, lengths, *numbers], extras)

    def _own_copy(self, value: Tensor, dtype: torch.dtype, shape: tuple[int, ...] = ()) -> Tensor:
        """A simulator may write to its tensors again as it resets."""
        return value.reshape(self.count, *shape).to(self.device, dtype, copy=True)

    def reset(self, first_episode: int = 0, seeding: EnvSeeding | None = None) -> np.ndarray:
        self.start(first_episode, seeding)
        return self.observation.numpy(force=True).copy()

    def step(self, actions: np.ndarray) -> EnvStep:
        with self.randomness.active():
            step = self.advance(torch.tensor(actions, device=self.device))
        reward, terminated, done = (
            x.numpy(force=True)[:, None] for x in (step.reward, step.terminated, step.done)
        )
        episodes = []
        if ended := np.flatnonzero(done).tolist():
            rows = torch.stack(step.statistics, 1)[ended].tolist()
            for env, (score, length, *numbers) in zip(ended, rows, strict=True):
                episodes.append(
                    Episode(env, score, int(length), dict(zip(self.info_keys, numbers, strict=True)))
                )
        next_observation = step.next_observation.numpy(force=True)
        observation = self.observation.numpy(force=True).copy()
        extras = {name: value.numpy(force=True) for name, value in step.extras.items()}
        return EnvStep(next_observation, reward, terminated, done, observation, episodes, extras)

    def _running_tensors(self) -> list[Tensor]:
        return [self.observation, self.scores, self.lengths, *_tensors_of(self.state)]

    def state_dict(self) -> dict[str, Any]:
        if not self.env.traceable:
            return self.state_between_episodes()
        with self.randomness.active():
            generator = torch.get_rng_state()
        return {"tensors": [tensor.clone() for tensor in self._running_tensors()], "generator": generator}

    def state_between_episodes(self) -> dict[str, Any]:
        own = self.own_state.save()
        return {"own_state": own} if own else {}

    def restore(self, state: dict[str, Any]) -> np.ndarray | None:
        self.own_state.load(state.get("own_state"))
        if "tensors" not in state or not self.env.traceable:
            return None
        tensors = self._running_tensors()
        if [(x.shape, x.dtype) for x in tensors] != [(x.shape, x.dtype) for x in state["tensors"]]:
            return None
        for tensor, saved in zip(tensors, state["tensors"], strict=True):
            tensor.copy_(saved)
        with self.randomness.active():
            torch.set_rng_state(state["generator"])
        return self.observation.numpy(force=True).copy()

    def close(self) -> None:
        _simulators_in_use.discard(id(self.env))
        if self.owned:
            self.env.close()


def _tensors_of(state: Any) -> list[Tensor]:
    return [state[name] for name in sorted(state)] if isinstance(state, dict) else [state]


def _copy_of(state: Any) -> Any:
    if isinstance(state, dict):
        return {name: _copy_of(tensor) for name, tensor in state.items()}
    return state.clone(memory_format=torch.contiguous_format)


def _with_constants_on(env: TensorEnv, device: torch.device) -> TensorEnv:
    """A copy, since evaluation may use the same object on the CPU."""
    moved = copy.copy(env)
    for name in {*vars(env), *(name for base in type(env).__mro__ for name in vars(base))}:
        value = vars(env).get(name, getattr(type(env), name, None))
        if isinstance(value, Tensor | nn.Module):
            setattr(moved, name, copy.deepcopy(value).to(device))
    return moved
