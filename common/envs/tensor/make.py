"""Builds the tensor envs that a config names or `sotarl.train` was given. Only that imports torch."""

import contextlib
from typing import TYPE_CHECKING, Any

from sotarl.common.config import EnvConfig
from sotarl.common.envs.base import EnvOptions, Envs, EnvSeeding
from sotarl.common.envs.contract import is_envbase
from sotarl.common.envs.functions import call_env_function
from sotarl.common.envs.naming import function_name
from sotarl.common.envs.randomness import PrivateRandomness
from sotarl.common.envs.tensor.protocol import TensorEnv
from sotarl.common.errors import UserError, did_you_mean
from sotarl.common.imports import resolve

if TYPE_CHECKING:
    from sotarl.common.envs.tensor.envs import TensorEnvs

# Each with the value that changes nothing, besides null.
PREPROCESSING_KEYS = {
    "wrappers": [],
    "frame_skip": 1,
    "frame_stack": 1,
    "from_pixels": False,
    "image_size": None,
}


def is_tensor_env(value: Any) -> bool:
    """An object or a class."""
    return isinstance(value, TensorEnv) or (isinstance(value, type) and issubclass(value, TensorEnv))


def uses_tensor_env(cfg: EnvConfig, options: EnvOptions) -> bool:
    return cfg.library == "tensor" if options.given is None else _given(options) is not None


def _given(options: EnvOptions) -> Any:
    return getattr(options.given, "tensor_env", None)


def refuse_workers(cfg: EnvConfig, options: EnvOptions, mode: str) -> None:
    if uses_tensor_env(cfg, options):
        raise UserError(
            f"Tensor envs step as one batch in the training process, so collector.mode={mode} cannot apply. "
            "Set collector.mode=inline."
        )


def tensor_env_keys(given: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """The `env` keys to record. Only a class that can be imported can be rebuilt from them."""
    from sotarl.common.envs.tensor.classic import BY_ID

    is_class = isinstance(given, type)
    ids = {env_type: name for name, env_type in BY_ID.items()}
    if is_class and (name := ids.get(given) or function_name(given)):
        return {"name": name, "library": "tensor", "kwargs": kwargs}
    return {"name": (given if is_class else type(given)).__name__, "library": "python", "kwargs": kwargs}


def make_tensor_envs(cfg: EnvConfig, count: int, seeding: EnvSeeding, options: EnvOptions) -> Envs:
    from sotarl.common.envs.tensor.envs import TensorEnvs

    for key, neutral in PREPROCESSING_KEYS.items():
        if getattr(cfg, key) not in (None, neutral):
            raise UserError(
                f"A tensor env takes no env.{key}. Remove it, and do that work in the env's step or observe."
            )
    given = _given(options)
    # What a constructor draws, such as a maze, is the same in every copy.
    with PrivateRandomness().active(seed=0):
        env = _build(_named(cfg.name) if given is None else given, cfg)
    return TensorEnvs(
        env,
        count,
        seeding,
        options,
        cfg.max_episode_steps,
        owned=env is not given,
        action_mask=cfg.action_mask,
    )


def as_tensor_envs(envs: Envs, cleanup: contextlib.ExitStack) -> "TensorEnvs | None":
    """None for envs that live on the host, as there is then no copy to save."""
    from sotarl.common.envs.tensor.envs import TensorEnvs

    if isinstance(envs, TensorEnvs):
        return envs
    if not _is_torchrl_env_off_the_host(getattr(envs, "env", None)):
        return None
    from sotarl.common.envs.tensor.from_torchrl import from_torchrl

    return cleanup.enter_context(contextlib.closing(from_torchrl(envs)))  # type: ignore[arg-type]


def _is_torchrl_env_off_the_host(env: Any) -> bool:
    return is_envbase(env) and env.device is not None and env.device.type != "cpu"


def _named(name: str) -> Any:
    from sotarl.common.envs.tensor.classic import BY_ID

    if ":" in name:
        return resolve(name, "env.name")
    if name not in BY_ID:
        raise UserError(
            f"env.library=tensor has no env '{name}'.{did_you_mean(name, BY_ID)} Choose from "
            f"{', '.join(BY_ID)}, name your own as module:Class, or set env.library=gymnasium."
        )
    return BY_ID[name]


def _build(source: Any, cfg: EnvConfig) -> TensorEnv:
    if isinstance(source, TensorEnv):
        if cfg.kwargs:
            raise UserError(
                f"env.kwargs.{next(iter(cfg.kwargs))} cannot reach an env object, which is already built. "
                "Pass it to the constructor yourself, or give the class."
            )
        return source
    if is_tensor_env(source) and (missing := sorted(source.__abstractmethods__)):
        raise UserError(f"The tensor env {source.__name__} must define {' and '.join(missing)}.")
    env = call_env_function(source, cfg.kwargs, cfg.name)
    if not isinstance(env, TensorEnv):
        raise UserError(
            f"env.name={cfg.name} gave a {type(env).__name__}, but env.library=tensor needs a subclass of "
            "sotarl.common.envs.tensor.TensorEnv. Derive it from that, or set another env.library."
        )
    return env
