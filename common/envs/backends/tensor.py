"""A user's `TensorEnv`, whose rules are functions on a batch of tensors."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from sotarl.common.config import EnvConfig
from sotarl.common.envs.base import Backend
from sotarl.common.envs.functions import call_env_function
from sotarl.common.envs.randomness import PrivateRandomness
from sotarl.common.envs.spaces import read_spaces
from sotarl.common.envs.tensor import TensorEnv, checks
from sotarl.common.envs.tensor.classic import BY_ID
from sotarl.common.envs.tensor.encoding import ActionDecoder
from sotarl.common.errors import UserError, did_you_mean
from sotarl.common.imports import resolve
from sotarl.common.spec.paths import map_leaves, value_at

# Not one that an env would choose, so that an env which seeds torch is noticed.
TRIAL_SEED = 1_234_567_891


class TensorBackend(Backend):
    needs = "a subclass of sotarl.common.envs.tensor.TensorEnv"
    key_advice = "do that work in the env's step or observe"
    ids = BY_ID

    def __init__(self, env: TensorEnv, cfg: EnvConfig, count: int) -> None:
        super().__init__(env, cfg, count)
        checks.check_attributes(env)
        self.observation_space = env.observation_space
        self.action_space = env.action_space
        self.step_limit = self.max_episode_steps = cfg.max_episode_steps or env.max_episode_steps
        self.traceable = env.traceable
        self.trusted_resets = type(env).reset_where is TensorEnv.reset_where
        self.device = torch.device("cpu")
        self.has_checked_step = False

    @classmethod
    def accepts(cls, env: Any) -> bool:
        return isinstance(env, TensorEnv)

    @classmethod
    def build(cls, cfg: EnvConfig, count: int, seed: int) -> Any:
        if ":" not in cfg.name and cfg.name not in BY_ID:
            raise UserError(
                f"env.library=tensor has no env '{cfg.name}'.{did_you_mean(cfg.name, BY_ID)} Choose from "
                f"{', '.join(BY_ID)}, name your own as module:Class, or set env.library=gymnasium."
            )
        source = BY_ID.get(cfg.name) or resolve(cfg.name, "env.name")
        return source if isinstance(source, TensorEnv) else call_env_function(source, cfg.kwargs, cfg.name)

    @classmethod
    def count_of(cls, env: Any) -> None:
        return None

    @classmethod
    def is_shareable(cls, env: Any) -> bool:
        return env.traceable

    @torch.no_grad()
    def to(self, device: torch.device) -> None:
        """Also tries the env, so that a mistake in it is one clear error before training."""
        self.training_device = device
        if self.traceable and device.type != "cpu":
            self.env = _with_constants_on(self.env, device)
        env = self.env
        spec = read_spaces(self.observation_space, self.action_space)
        attributes = dict(vars(env))
        with PrivateRandomness().active(TRIAL_SEED):
            state = env.reset(self.count, device)
            checks.check_state(env, state, self.count)
            observed = env.observe(state)
            checks.check_observation(env, spec.observation, observed, self.count)
            # A simulator may have a device of its own, whatever `reset` was told.
            self.device = value_at(observed, spec.observation.parts[0].path).device
            checks.check_device(env, self.device, device)
            if not self.traceable:  # Its first real step is checked instead, as a trial would change it.
                return
            # The tensors at fixed addresses that hold the state between two steps.
            self.kept = self.state = _copy_of(state)
            action = ActionDecoder(spec.action, device)(spec.action.random(self.count, device))
            self.step(_copy_of(action))
            checks.check_unchanged(env, attributes)
            checks.check_not_seeding(env, TRIAL_SEED)
            checks.check_repeatable(env, self._trial(action), self._trial(action))

    def _trial(self, action: Any) -> list[Tensor]:
        """The results of a step and a reset, which leave the state and torch's generators as they were."""
        with torch.random.fork_rng(devices=[self.device] if self.device.type == "cuda" else []):
            observed, reward, *_ = self.step(_copy_of(action))
            results = _tensors_of([reward, observed, self.state, self.env.reset(self.count, self.device)])
        self.state = self.kept
        return results

    def reset(self, rows: Tensor, seeds: list[int] | None) -> tuple[Any, Any]:
        if seeds is None:
            state = self.env.reset_where(self.state, rows)
        else:
            state = self.env.reset(self.count, self.training_device)
        self.state = state
        if self.traceable:
            for kept, new in zip(self.state_tensors(), _tensors_of(state), strict=True):
                kept.copy_(new)
            self.state = self.kept
        return self.env.observe(state), {}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, Any]:
        # An env may change its argument in place, and a step that fails must leave the state as it was.
        result = self.env.step(_copy_of(self.kept) if self.traceable else self.state, actions)
        if not self.has_checked_step:
            checks.check_step(self.env, self.state, result, self.count)
            self.has_checked_step = True
        self.state, reward, terminated, *rest = result
        info = rest[0] if rest else {}
        truncated = info["truncated"] if isinstance(info.get("truncated"), Tensor) else terminated
        return self.env.observe(self.state), reward, terminated, truncated, info

    def state_tensors(self) -> list[Tensor]:
        return _tensors_of(self.kept)


def _tensors_of(values: Any) -> list[Tensor]:
    if isinstance(values, dict):
        values = [values[name] for name in sorted(values)]
    if isinstance(values, list | tuple):
        return [tensor for value in values for tensor in _tensors_of(value)]
    return [values] if isinstance(values, Tensor) else []


def _copy_of(values: Any) -> Any:
    return map_leaves(lambda tensor: tensor.clone(memory_format=torch.contiguous_format), values)


def _with_constants_on(env: TensorEnv, device: torch.device) -> TensorEnv:
    """A copy, since evaluation may use the same object on the CPU."""
    moved = copy.copy(env)
    for name in {*vars(env), *(name for base in type(env).__mro__ for name in vars(base))}:
        value = vars(env).get(name, getattr(type(env), name, None))
        if isinstance(value, Tensor | nn.Module):
            setattr(moved, name, copy.deepcopy(value).to(device))
    return moved
