"""An env's arguments: those that tell one object from another, and those that a run must not store.

A text may be a token or a password. So `${oc.env:NAME}` stays as it is until an env is built, and a text
that came from Python is stored as a digest, unless the user's source files hold it.
"""

import contextlib
import functools
import hashlib
import inspect
import json
import linecache
import math
import os
import sys
from typing import Any

import numpy as np
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from sotarl.common.config import EnvConfig
from sotarl.common.errors import UserError
from sotarl.common.imports import is_own_file

# A longer list or array is data, and no setting.
MAX_ITEMS = 16
VARIABLE = "${oc.env:"
NOT_STORED = "not-stored-"
# The values that this process has replaced, by the text that stands for each.
private_values: dict[str, Any] = {}


def digest_of(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]


def constructor_arguments(layers: list[Any]) -> tuple[dict[str, Any], dict[str, str]]:
    """The arguments that an env and its wrappers keep under their own names, as `Class.argument`.

    Plain ones come first, and then digests of arrays, lists and dicts. Other attributes are state, which
    changes as the env is stepped. A seed names no other task.
    """
    plain = {}
    contents = {}
    for layer in layers:
        # Gymnasium's own envs and wrappers record what they were given.
        attributes = getattr(layer, "__dict__", {})
        recorded = attributes.get("_saved_kwargs") or attributes.get("_ezpickle_kwargs") or {}
        for name in inspect.signature(type(layer).__init__).parameters:
            value = recorded.get(name, attributes.get(name, attributes.get(f"_{name}")))
            if value is None or "seed" in name:
                continue
            if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and value.size <= MAX_ITEMS):
                value = value.tolist()
            if isinstance(value, tuple):
                value = list(value)
            if _is_setting(value):
                plain[f"{type(layer).__name__}.{name}"] = value
            else:
                with contextlib.suppress(TypeError, ValueError, RuntimeError):  # It is not made of data.
                    contents[f"{type(layer).__name__}.{name}"] = digest_of(
                        json.dumps(value, default=_as_text)
                    )
    return storable(plain, layers), contents


def _is_setting(value: Any) -> bool:
    items = value if type(value) is list and len(value) <= MAX_ITEMS else [value]
    return all(type(x) in (bool, int, str) or (type(x) is float and math.isfinite(x)) for x in items)


def _as_text(data: Any) -> str:
    """For a path, an array or a table."""
    if isinstance(data, os.PathLike):
        return os.fspath(data)
    if not hasattr(data, "__array__"):
        raise TypeError
    array = np.asarray(data)
    if array.dtype.hasobject:
        return json.dumps(array.tolist(), default=lambda cell: getattr(cell, "isoformat", str)())
    return hashlib.sha256(np.ascontiguousarray(array).view(np.uint8).data).hexdigest()


def storable(arguments: dict[str, Any], layers: list[Any]) -> dict[str, Any]:
    """With a digest in place of each argument that may be private. `layers` has the env, if it is built."""
    source = functools.cache(lambda: _known_source(layers))

    def is_public(value: Any, is_data: bool = False) -> bool:
        if isinstance(value, dict):
            return is_public([*value, *value.values()], is_data)
        if isinstance(value, list):
            return all(is_public(item, is_data or len(value) > MAX_ITEMS) for item in value)
        if isinstance(value, str):
            stands_for_one = VARIABLE in value or value.startswith(NOT_STORED)
            return stands_for_one or os.path.exists(value) or value in source()  # noqa: PTH110
        is_suspect = is_data or str(value) in os.environ.values()
        return value is None or isinstance(value, bool) or not is_suspect or str(value) in source()

    replaced = {name: _placeholder(value) for name, value in arguments.items() if not is_public(value)}
    private_values.update({text: arguments[name] for name, text in replaced.items()})
    return arguments | replaced


def _known_source(layers: list[Any]) -> str:
    """The text of the user's modules and notebook cells, and of the env's own modules."""
    of_env = {type(layer).__module__ for layer in layers}
    texts = list(getattr(sys.modules["__main__"], "In", []))
    if sys.argv[:1] == ["-c"]:
        texts += sys.orig_argv[-len(sys.argv) :][:1]
    for name, module in list(sys.modules.items()):
        file = inspect.getattr_static(module, "__file__", None)
        if isinstance(file, str) and (
            name in of_env or (is_own_file(file) and not name.startswith("sotarl."))
        ):
            linecache.checkcache(file)
            texts += linecache.getlines(file)
    return "".join(texts)


def _placeholder(value: Any) -> str:
    return NOT_STORED + digest_of(value)


def is_same_value(first: Any, second: Any) -> bool:
    """A value also equals its digest, and the variable that holds it."""
    if first == second:
        return True
    if isinstance(first, dict) and isinstance(second, dict) and first.keys() == second.keys():
        return all(is_same_value(first[key], second[key]) for key in first)
    with contextlib.suppress(UserError):
        first, second = with_variables(first), with_variables(second)
    return first in (second, _placeholder(second)) or _placeholder(first) == second


def with_variables(value: Any) -> Any:
    """With each `${oc.env:NAME}` read from the environment, and each digest that this process made undone."""
    if isinstance(value, dict):
        return {key: with_variables(item) for key, item in value.items()}
    if isinstance(value, list):
        return [with_variables(item) for item in value]
    if not isinstance(value, str):
        return value
    if VARIABLE not in value:
        return private_values.get(value, value)
    try:
        return OmegaConf.to_container(OmegaConf.create([value]), resolve=True)[0]  # type: ignore[index]
    except OmegaConfBaseException as error:
        problem = str(error).splitlines()[0]
        raise UserError(f"The env's argument {value} cannot be resolved: {problem}. Set it.") from None


def resolved(cfg: EnvConfig) -> EnvConfig:
    """To build an env from, and never to store."""
    return cfg.model_copy(update=with_variables({"kwargs": cfg.kwargs, "wrappers": cfg.wrappers}))


def missing_arguments(cfg: EnvConfig) -> list[str]:
    """The keys that hold only a digest."""
    values = {f"env.kwargs.{name}": value for name, value in cfg.kwargs.items()} | {
        "env.wrappers": cfg.wrappers
    }
    return [key for key, value in values.items() if NOT_STORED in str(value)]
