"""Reads a TorchRL env's specs as Gymnasium spaces, and carries values between the two."""

from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from tensordict import TensorDictBase
from torchrl import data
from torchrl.envs import EnvBase

from sotarl.common.errors import UserError

# What StepCounter, InitTracker and RewardSum add to the observation spec.
BOOKKEEPING = ("step_count", "is_init", "episode_reward")


def check_single_agent(env: EnvBase) -> None:
    one_reward = len(env.reward_keys) == 1 and env.reward_spec.shape.numel() == env.batch_size.numel()
    if len(env.action_keys) != 1 or not one_reward or "done" not in env.done_keys:
        raise UserError(
            "A TorchRL env needs one action, one scalar reward and a top-level 'done'. This one has the "
            f"actions {env.action_keys}, rewards {env.reward_keys} and flags {env.done_keys}."
        )


def observation_space(env: EnvBase) -> Space:
    """Of one row of the batch."""
    space = _space(env.full_observation_spec_unbatched)
    assert isinstance(space, spaces.Dict)
    return spaces.Dict({name: part for name, part in space.items() if name not in BOOKKEEPING})


def action_space(spec: data.TensorSpec) -> Space:
    return _space(spec.to_categorical_spec() if isinstance(spec, data.OneHot) else spec)


def to_action(spec: data.TensorSpec, value: Any) -> torch.Tensor:
    action = torch.as_tensor(value, device=spec.device)
    if isinstance(spec, data.OneHot):
        choices = spec.to_categorical_spec()
        action = choices.to_one_hot(action.reshape(choices.shape))
    return action.reshape(spec.shape).to(spec.dtype)


def to_observation(values: TensorDictBase, space: Any, batch: tuple[int, ...] = ()) -> Any:
    if isinstance(space, spaces.Dict):
        return {name: to_observation(values[name], part, batch) for name, part in space.items()}
    return values.numpy(force=True).reshape(*batch, *space.shape, 1)[..., 0].astype(space.dtype)


def to_infos(values: TensorDictBase, names: tuple[str, ...], count: int) -> list[dict[str, Any]]:
    """For each row of the batch, those of the named entries that exist."""
    infos: list[dict[str, Any]] = [{} for _ in range(count)]
    for name in names:
        value = values.get(name, None)
        if value is None:
            continue
        rows = [value] * count
        if isinstance(value, torch.Tensor):
            rows = list(value.numpy(force=True).reshape(count, *value.shape[values.ndim :]))
        for info, row in zip(infos, rows, strict=True):
            info[name] = row
    return infos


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
