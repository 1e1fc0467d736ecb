"""TorchRL's `EnvBase` envs: a single one as a Gymnasium env, and a batched one as it is."""

from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium import Space, spaces
from tensordict import TensorDictBase
from torch import Tensor
from torchrl import data
from torchrl.envs import AutoResetTransform, EnvBase, TransformedEnv, VecGymEnvTransform
from torchrl.envs.libs.isaac_lab import IsaacLabWrapper

from sotarl.common.config import EnvConfig
from sotarl.common.envs.backends.gymnasium import GymnasiumBackend
from sotarl.common.envs.base import Backend
from sotarl.common.envs.functions import call_env_function
from sotarl.common.errors import UserError
from sotarl.common.imports import resolve

# What StepCounter, InitTracker and RewardSum add to the observation spec.
BOOKKEEPING = ("step_count", "is_init", "episode_reward")


class TorchRLLayers:
    """What both backends know of a TorchRL env."""

    @classmethod
    def layers_of(cls, env: Any) -> list[Any]:
        return [env, env.base_env] if isinstance(env, TransformedEnv) else [env]

    @classmethod
    def close_env(cls, env: Any) -> None:
        env.close(raise_if_closed=False)


class BatchedBackend(TorchRLLayers, Backend):
    """Each row of the batch is one env. The rows share a random stream, so episodes are not replayed."""

    needs = "an EnvBase"
    key_advice = "name a function that returns a TransformedEnv, with uint8 pixels if you want those"

    def __init__(self, env: EnvBase, cfg: EnvConfig, count: int) -> None:
        super().__init__(env, cfg, count)
        self.observation_space, self.action_space = _read_specs(env)
        self.resets_itself = _resets_itself(env)
        self.may_lose = self.trusted_resets = self.resets_itself or _blanks_lost_observations(env)
        if _is_isaac(env) and not self.may_lose:
            raise UserError("TorchRL cannot reset this env's rows. Wrap it with native_autoreset=True.")
        self.device = env.device or torch.device("cpu")
        self.exists_once = _is_isaac(env)

    @classmethod
    def accepts(cls, env: Any) -> bool:
        return isinstance(env, EnvBase) and (
            env.batch_size.numel() > 1 or _resets_itself(env) or _is_isaac(env)
        )

    @classmethod
    def build(cls, cfg: EnvConfig, count: int, seed: int) -> Any:
        return call_env_function(resolve(cfg.name, "env.name"), cfg.kwargs, cfg.name)

    @classmethod
    def count_of(cls, env: Any) -> int:
        return env.batch_size.numel()

    def offers(self, attribute: str) -> bool:
        return attribute == "obs_rms" and _keeps_statistics(self.env)

    @torch.no_grad()
    def reset(self, rows: Any, seeds: list[int] | None) -> tuple[Any, Any]:
        if seeds is not None:
            self.env.set_seed(seeds[0])
            self.current = self.env.reset()
        else:
            done = self.current["done"]
            rows = torch.as_tensor(rows).to(done, copy=True).view_as(done)
            # An env that resets itself is left to reset only the rows that we have cut.
            self.current["done"] = rows & ~self.ended.view_as(done) if self.resets_itself else rows
            self.current = self.env.maybe_reset(self.current)
        return _observation(self.current, self.observation_space, (self.count,)), {}

    @torch.no_grad()
    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, Any]:
        env = self.env
        self.current[env.action_key] = _action(env, actions)
        if self.resets_itself:  # Only this call also restarts the transforms, such as a StepCounter.
            stepped, self.current = env.step_and_maybe_reset(self.current)
        else:
            stepped = env.step(self.current)
            self.current = env.step_mdp(stepped)
        after = stepped["next"]
        self.ended = after["done"].reshape(self.count)
        observation = _observation(after, self.observation_space, (self.count,))
        if self.may_lose:
            self.lost = self._lost_rows(after)
        info = _info(after, self.info_keys, (self.count,))
        return observation, after[env.reward_key], after["terminated"], self.ended, info

    def _lost_rows(self, after: TensorDictBase) -> Tensor:
        if self.resets_itself:
            return self.ended
        values = after.select(*self.observation_space).values(include_nested=True, leaves_only=True)  # type: ignore[misc]
        blank = [x.isnan() if x.is_floating_point() else x == 0 for x in values]  # Whole numbers get zeros.
        return self.ended & torch.cat([x.reshape(self.count, -1) for x in blank], 1).all(1)


class SingleBackend(TorchRLLayers, GymnasiumBackend):
    env_keys = ("wrappers", "frame_skip", "frame_stack")
    key_advice = "give the env a uint8 image, as env.kwargs.from_pixels=true does for TorchRL's own wrappers"

    @classmethod
    def accepts(cls, env: Any) -> bool:
        return isinstance(env, EnvBase) and env.batch_size.numel() == 1

    def as_gymnasium(self, env: Any) -> gymnasium.Env:
        return SingleEnv(env, self)

    def offers(self, attribute: str) -> bool:
        return super().offers(attribute) or (attribute == "obs_rms" and _keeps_statistics(self.env))


class SingleEnv(gymnasium.Env):
    """Its `info` holds the entries of the step's "next" that the backend is asked for."""

    def __init__(self, env: EnvBase, backend: Backend) -> None:
        self.env = env
        self.backend = backend
        self.observation_space, self.action_space = _read_specs(env)

    @torch.no_grad()
    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        if seed is not None:
            self.env.set_seed(seed)
        self.current = self.env.reset()
        return _observation(self.current, self.observation_space), {}

    @torch.no_grad()
    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        self.current[self.env.action_key] = _action(self.env, action)
        stepped = self.env.step(self.current)
        after = stepped["next"]
        self.current = self.env.step_mdp(stepped)
        terminated = bool(after["terminated"])
        truncated = bool(after["done"]) and not terminated
        info = _info(after, self.backend.info_keys, ())
        observation = _observation(after, self.observation_space)
        return observation, float(after[self.env.reward_key]), terminated, truncated, info

    def close(self) -> None:
        self.env.close(raise_if_closed=False)


def _resets_itself(env: EnvBase) -> bool:
    """Whether `step` shows the next episode's first observation in place of the last."""
    return any(vars(layer).get("_torchrl_native_autoreset") for layer in TorchRLLayers.layers_of(env))


def _is_isaac(env: EnvBase) -> bool:
    return isinstance(TorchRLLayers.layers_of(env)[-1], IsaacLabWrapper)


def _blanks_lost_observations(env: EnvBase) -> bool:
    """These transforms put NaN where the env gave no last observation."""
    return any(isinstance(module, VecGymEnvTransform | AutoResetTransform) for module in env.modules())


def _keeps_statistics(env: EnvBase) -> bool:
    """Of the observations, in a VecNorm that is not frozen."""
    norms = [x for x in env.modules() if type(x).__name__.startswith("VecNorm") and not x.frozen]
    return any("reward" not in key for norm in norms for key in norm.in_keys)


def _read_specs(env: EnvBase) -> tuple[Space, Space]:
    """The observation space and the action space of one row."""
    one_reward = len(env.reward_keys) == 1 and env.reward_spec.shape.numel() == env.batch_size.numel()
    if len(env.action_keys) != 1 or not one_reward or "done" not in env.done_keys:
        raise UserError(
            "A TorchRL env needs one action, one scalar reward and a top-level 'done'. This one has the "
            f"actions {env.action_keys}, rewards {env.reward_keys} and flags {env.done_keys}."
        )
    entries = env.full_observation_spec_unbatched.items()
    action = env.full_action_spec_unbatched[env.action_key]
    return (
        spaces.Dict({name: _space(part) for name, part in entries if name not in BOOKKEEPING}),
        _space(action.to_categorical_spec() if isinstance(action, data.OneHot) else action),
    )


def _action(env: EnvBase, value: Any) -> Tensor:
    spec = env.full_action_spec[env.action_key]
    action = torch.as_tensor(value, device=spec.device)
    if isinstance(spec, data.OneHot):
        choices = spec.to_categorical_spec()
        action = choices.to_one_hot(action.reshape(choices.shape))
    return action.reshape(spec.shape).to(spec.dtype)


def _observation(values: Any, space: Any, batch: tuple[int, ...] = ()) -> Any:
    """Tensors for a batch. A single env gives arrays, for Gymnasium's wrappers."""
    if isinstance(space, spaces.Dict):
        return {name: _observation(values[name], part, batch) for name, part in space.items()}
    values = values.reshape((*batch, *space.shape))
    return values if batch else values.numpy(force=True).astype(space.dtype)


def _info(values: TensorDictBase, names: tuple[str, ...], batch: tuple[int, ...]) -> dict[str, Any]:
    found = {name: values[name] for name in names if values.get(name, None) is not None}
    return {
        name: x.reshape((*batch, *x.shape[values.ndim :])) if isinstance(x, Tensor) else x
        for name, x in found.items()
    }


def _space(spec: data.TensorSpec) -> Space:
    if isinstance(spec, data.Composite):
        return spaces.Dict({name: _space(part) for name, part in spec.items()})
    shape = tuple(spec.shape)
    if isinstance(spec, data.OneHot | data.Binary):
        return spaces.MultiBinary(shape or 1)
    if isinstance(spec, data.MultiCategorical):
        return spaces.MultiDiscrete(np.broadcast_to(spec.nvec.cpu(), shape))
    if isinstance(spec, data.Categorical):
        single = spec.shape.numel() == 1
        return spaces.Discrete(int(spec.n)) if single else spaces.MultiDiscrete(np.full(shape, spec.n))
    if isinstance(spec, data.Bounded | data.Unbounded) and -1 not in shape:
        low, high = (bound.expand(shape).numpy(force=True) for bound in (spec.space.low, spec.space.high))
        return spaces.Box(low, high, shape, low.dtype.type)
    raise UserError(
        f"A TorchRL {type(spec).__name__} spec of shape {shape} is not supported. Give the env fixed-shape "
        "Bounded, Unbounded, Categorical, MultiCategorical, OneHot or Binary specs."
    )
