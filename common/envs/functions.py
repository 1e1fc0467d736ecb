"""Calls a function or a class that makes an env."""

import inspect
from collections.abc import Callable
from typing import Any

from sotarl.common.errors import UserError


def count_parameter(function: Any) -> inspect.Parameter | None:
    """`num_envs`, by which a function that makes a vector env is told its size."""
    try:
        return inspect.signature(function).parameters.get("num_envs")
    except (TypeError, ValueError):
        return None


def call_env_function(function: Callable, kwargs: dict[str, Any], name: str) -> Any:
    if not callable(function):
        raise UserError(f"env.name={name} must be an env class, or a function that returns an env.")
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
