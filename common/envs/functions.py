"""Calls a function or a class that makes an env."""

import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any

from sotarl.common.config import EnvConfig
from sotarl.common.errors import UserError, did_you_mean
from sotarl.common.imports import resolve


def count_parameter(function: Any) -> inspect.Parameter | None:
    """`num_envs`, by which a function that makes a vector env is told its size."""
    try:
        return inspect.signature(function).parameters.get("num_envs")
    except (TypeError, ValueError):
        return None


def call_named_function(cfg: EnvConfig, count: int) -> Any:
    """Calls `env.name`, which is `module:function`, with `env.kwargs`, and `num_envs` if it takes that."""
    if ":" not in cfg.name:  # The colon is how a file shows that it names code, which needs trust.
        raise UserError(f"env.library={cfg.library} needs env.name=module:function, not {cfg.name}.")
    function = resolve(cfg.name, "env.name")
    size = {"num_envs": count} if count_parameter(function) else {}
    return call_env_function(function, size | cfg.kwargs, cfg.name)


def check_kwargs(cfg: EnvConfig, known: Collection[str], keys_for: Mapping[str, str]) -> None:
    """For a library that lists its arguments. `keys_for` has those that other keys set."""
    for name in cfg.kwargs:
        if name in keys_for:
            raise UserError(f"Set {keys_for[name]} instead of env.kwargs.{name}.")
        if name not in known:
            raise UserError(
                f"{cfg.name} takes no env.kwargs.{name}.{did_you_mean(name, known)} It takes: "
                f"{', '.join(sorted(known))}."
            )


def call_env_function(function: Callable, kwargs: dict[str, Any], name: str) -> Any:
    if not callable(function):
        raise UserError(f"env.name={name} must be an env class, or a function that returns an env.")
    if inspect.isabstract(function):
        missing = " and ".join(sorted(function.__abstractmethods__))  # type: ignore[attr-defined]
        raise UserError(f"The env {function.__name__} must define {missing}.")
    try:
        if isinstance(function, type) and inspect.isfunction(function.__init__):  # type: ignore[misc]
            # A metaclass, such as that of TorchRL's envs, hides the signature.
            inspect.signature(function.__init__).bind(None, **kwargs)  # type: ignore[misc]
        else:
            inspect.signature(function).bind(**kwargs)
    except TypeError as error:
        raise UserError(f"env.kwargs does not fit {name}: {error}.") from None
    except ValueError:  # A function written in C has no signature to check.
        pass
    return function(**kwargs)
