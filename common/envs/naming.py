"""Finds the name by which the command line can rebuild an env that was given from Python."""

import contextlib
import inspect
import json
import pickle
import sys
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from sotarl.common.envs.base import Backend
from sotarl.common.envs.contract import STANDARD_WRAPPERS
from sotarl.common.envs.definitions import is_importable


def registered_id(env: Any) -> str | None:
    """Here and in `label_of`, `env` has no wrappers."""
    spec = env.spec if isinstance(env, gymnasium.Env | gymnasium.vector.VectorEnv) else None
    return spec.id if isinstance(spec, EnvSpec) else None


def label_of(env: Any) -> str:
    """A name for tables and messages. It is never a registered id, because this may be another task."""
    if name := registered_id(env):
        return f"custom-{name}".replace("/", "-").replace(":", "-")
    return type(env).__name__


def function_name(function: Any) -> str | None:
    """`module:function`, if that finds this very function in another process."""
    module = getattr(function, "__module__", None)
    name = getattr(function, "__qualname__", "")
    if not module or not name.isidentifier() or not is_importable(module):
        return None
    if any(name in (spec.id, spec.name) for spec in gymnasium.registry.values()):
        return None  # It would be read as that id, which may add a time limit or arguments.
    return f"{module}:{name}" if getattr(sys.modules.get(module), name, None) is function else None


def registered_keys(env: Any, typed: dict[str, Any]) -> dict[str, Any] | None:
    """The id, arguments and time limit that make the same env, with the `typed` env keys on top."""
    if type(env) is gymnasium.vector.SyncVectorEnv:
        first, *others = (registered_keys(one, typed) for one in env.envs)
        return first if all(keys == first for keys in others) else None
    keys = (_vector_keys if isinstance(env, gymnasium.vector.VectorEnv) else _single_keys)(env, typed)
    # A YAML file must give them back unchanged.
    text = json.dumps(keys, skipkeys=True, default=id)
    return (
        keys if keys and keys["name"] and repr(json.loads(text)) == repr(keys) and "${" not in text else None
    )


def _single_keys(env: Any, typed: dict[str, Any]) -> dict[str, Any] | None:
    if not isinstance(env, gymnasium.Env) or hasattr(env.unwrapped, "single_action_space"):
        return None
    *wrappers, inner = Backend.layers_of(env)
    built = inner.spec
    if built is None or any(type(wrapper) not in STANDARD_WRAPPERS for wrapper in wrappers):
        return None
    registered = gymnasium.registry.get(built.id)
    if registered is None or registered.entry_point != built.entry_point or registered.additional_wrappers:
        return None
    # By its id, an Atari game gets our preprocessing, and a rendered env gets our camera.
    if type(inner).__module__.startswith("ale_py") or typed.get("from_pixels"):
        return None
    limit = _limit_keys(wrappers, registered, typed)
    if limit is None or vars(inner).keys() & {"reset", "step"} or _was_changed(inner):
        return None
    defaults = registered.kwargs
    kwargs = {key: x for key, x in built.kwargs.items() if key not in defaults or not _same(x, defaults[key])}
    return {"name": _name_with_module(registered), "library": "gymnasium", "kwargs": kwargs, **limit}


def _vector_keys(env: Any, typed: dict[str, Any]) -> dict[str, Any] | None:
    """For Gymnasium's own batched envs."""
    is_own = type(env).__module__.startswith("gymnasium.envs.") and env.spec is not None
    if not is_own or typed.get("max_episode_steps") or _was_changed(env):
        return None
    kwargs = {key: x for key, x in env.spec.kwargs.items() if key not in ("num_envs", "vectorization_mode")}
    limit = kwargs.pop("max_episode_steps", None)
    own_limit = {} if limit == env.spec.max_episode_steps else {"max_episode_steps": limit}
    return {"name": _name_with_module(env.spec), "library": "vector", "kwargs": kwargs, **own_limit}


def _name_with_module(registered: EnvSpec) -> str | None:
    """Gymnasium does not note who registered an id, so this reads the modules that the env comes from."""
    entry_point = registered.entry_point
    module = entry_point.partition(":")[0] if isinstance(entry_point, str) else entry_point.__module__
    if module.startswith("gymnasium."):
        return registered.id if f'"{registered.id}"' in inspect.getsource(gymnasium.envs) else None
    if not is_importable(module):
        return None
    while module:
        with contextlib.suppress(KeyError, OSError, TypeError):
            if "register(" in inspect.getsource(sys.modules[module]):
                return f"{module}:{registered.id}"
        module = module.rpartition(".")[0]
    return None


def _limit_keys(wrappers: list[Any], registered: EnvSpec, typed: dict[str, Any]) -> dict[str, int] | None:
    """`env.max_episode_steps` counts the agent's steps, and by name it replaces the registered limit."""
    skip = 1 if typed.get("self_contained") else typed.get("frame_skip") or 1
    timed: list[Any] = [each.spec for each in wrappers if isinstance(each, gymnasium.wrappers.TimeLimit)]
    if None in timed:
        return None
    limits = [spec.max_episode_steps for spec in timed]
    if typed.get("max_episode_steps"):
        limits.append(typed["max_episode_steps"] * skip)
    elif min(limits, default=None) == registered.max_episode_steps:
        return {}
    if not limits or min(limits) % skip:
        return None
    return {"max_episode_steps": min(limits) // skip}


def _was_changed(env: Any) -> bool:
    """Whether a setting was changed after the env was made, as in `env.unwrapped.gravity = 5`.

    That takes a second copy to compare with, which is safe to build only for Gymnasium's own envs.
    """
    if not type(env).__module__.startswith("gymnasium."):
        return False
    is_single = isinstance(env, gymnasium.Env)
    # A vector env's arrays are its state. `model` is MuJoCo's.
    kinds = int | float | str | tuple | np.ndarray | np.generic if is_single else int | float | str
    with contextlib.closing((gymnasium.make if is_single else gymnasium.make_vec)(env.spec)) as fresh:
        return any(
            not _same(value, getattr(env, name, None))
            for name, value in vars(fresh.unwrapped).items()
            if isinstance(value, kinds) or name in ("model", "observation_space", "action_space")
        )


def _same(first: Any, second: Any) -> bool:
    if isinstance(first, gymnasium.Space | bool | int | float | str):
        return type(first) is type(second) and first == second
    try:
        return pickle.dumps(first) == pickle.dumps(second)
    except (pickle.PicklingError, TypeError, AttributeError):
        return first is second
