"""Tries a tensor env once, so that a mistake in it is one clear error before training."""

from typing import Any

import torch
from gymnasium import Space
from torch import Tensor

from sotarl.common.envs.tensor.protocol import TensorEnv
from sotarl.common.errors import UserError
from sotarl.common.spec import ObservationSpec
from sotarl.common.spec.paths import value_at


def check_attributes(env: TensorEnv) -> None:
    for name in ("observation_space", "action_space"):
        if not isinstance(getattr(env, name, None), Space):
            raise _mistake(env, f"needs an {name}: the Gymnasium space of one env")
    limit = env.max_episode_steps
    if limit is not None and (not isinstance(limit, int) or limit < 1):
        raise _mistake(env, f"has max_episode_steps={limit!r}. Make it a positive whole number, or None")


def check_state(env: TensorEnv, state: Any, count: int) -> None:
    if not env.traceable:
        return
    tensors = state.values() if isinstance(state, dict) else [state]
    if not all(isinstance(tensor, Tensor) and tensor.shape[:1] == (count,) for tensor in tensors):
        raise _mistake(
            env,
            f"gave the state {_describe(state)} for {count} envs. Make reset() return a tensor, or a dict of "
            "tensors, with one row for each env",
        )


def check_observation(env: TensorEnv, spec: ObservationSpec, observation: Any, count: int) -> None:
    if problem := misfit(spec, observation, count, "observe()"):
        raise _mistake(env, problem)


def misfit(spec: ObservationSpec, observation: Any, count: int, method: str = "the env") -> str | None:
    """What is wrong with a batch of tensors as observations, if anything."""
    for part in spec.parts:
        try:
            value = value_at(observation, part.path)
        except (LookupError, TypeError):
            return f"gave no {part.name}, but its space has it. Make {method} return it"
        shape = [count, *part.shape]
        if not isinstance(value, Tensor) or list(value.shape) != shape:
            return f"gave {part.name} as {_describe(value)}. Make {method} return a tensor of shape {shape}"
        if part.is_image and value.dtype != torch.uint8:
            return f"gave {part.name} as {value.dtype}. Make {method} return uint8 pixels"
    return None


def check_step(env: TensorEnv, state: Any, result: Any, count: int) -> None:
    """`result` is what `step` gave for `state`."""
    if not isinstance(result, tuple) or len(result) not in (3, 4):
        raise _mistake(env, "must return (state, reward, terminated) from step(), or those and an info dict")
    next_state, reward, terminated, *rest = result
    if env.traceable and _describe(next_state) != _describe(state):
        raise _mistake(
            env,
            f"gave the state {_describe(state)} from reset(), but {_describe(next_state)} from step(). "
            "Keep its keys, shapes and dtypes",
        )
    for name, value in (("reward", reward), ("terminated", terminated)):
        if not isinstance(value, Tensor) or value.shape[:1] != (count,) or value.numel() != count:
            raise _mistake(env, f"gave {name} as {_describe(value)}. Make it a tensor of shape [{count}]")
    if terminated.dtype != torch.bool:
        raise _mistake(env, f"gave terminated as {terminated.dtype}. Make it torch.bool")
    if rest and not isinstance(rest[0], dict):
        raise _mistake(env, f"gave info as {_describe(rest[0])}. Make it a dict of tensors")


def check_unchanged(env: TensorEnv, attributes_before: dict[str, Any]) -> None:
    for name, value in vars(env).items():
        if value is not attributes_before.get(name):
            raise _mistake(
                env,
                f"changes self.{name} as it runs, which neither a graph nor a resume would repeat. Keep that "
                "value in the state, or set traceable = False",
            )


def check_device(env: TensorEnv, found: torch.device, wanted: torch.device) -> None:
    if env.traceable and found.type != wanted.type:
        raise _mistake(
            env,
            f"gave observations on {found}, not on {wanted}. Make reset() use the device that it is given",
        )


def check_not_seeding(env: TensorEnv, seed: int) -> None:
    """`seed` is what torch was given before the env ran."""
    if torch.initial_seed() != seed:
        raise _mistake(
            env, "seeds torch, so every episode and every action would get the same noise. Leave that out"
        )


def check_repeatable(env: TensorEnv, first: list[Tensor], second: list[Tensor]) -> None:
    """Both came from one state, one action and one state of torch's generator."""
    for left, right in zip(first, second, strict=True):
        # A GPU may round a sum differently each time.
        if (~torch.isclose(left, right, rtol=1e-4, atol=1e-6, equal_nan=True)).any():
            raise _mistake(
                env,
                "gave two results for the same state, action and seed, so neither a graph nor a resume would "
                "repeat it. Draw with torch.rand or torch.randn, and keep whatever changes in the state, "
                "or set traceable = False",
            )


def _describe(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name}: {_describe(value[name])}" for name in sorted(value)) + "}"
    if isinstance(value, Tensor):
        return f"{str(value.dtype).removeprefix('torch.')} {list(value.shape)}"
    return f"a {type(value).__name__}"


def _mistake(env: TensorEnv, problem: str) -> UserError:
    return UserError(f"The tensor env {type(env).__name__} {problem}.")
