"""Dotted keys and nested dicts, which say the same in two ways."""

from collections.abc import Collection, Mapping
from typing import Any

from sotarl.common.config.yaml_files import MAX_DEPTH
from sotarl.common.errors import UserError

# The names inside these are not ours, so a dot there is part of the name.
FREE_NAMES = ("kwargs", "hydra")


def nested(values: Mapping[str, Any]) -> dict[str, Any]:
    """`{"env.name": x}` as `{"env": {"name": x}}`. The two forms may be mixed."""
    result: dict[str, Any] = {}
    for path, value in _leaves(values, ()):
        holder = result
        for name in path[:-1]:
            holder = holder.setdefault(name, {})
            if not isinstance(holder, dict):
                raise UserError(f"{'.'.join(path)} is given twice. Keep one of them.")
        if path[-1] in holder:
            if isinstance(value, Mapping) and not value:
                continue
            raise UserError(f"{'.'.join(path)} is given twice. Keep one of them.")
        holder[path[-1]] = dict(value) if isinstance(value, Mapping) else value
    return result


def dotted(values: Mapping[str, Any]) -> dict[str, Any]:
    """`{"env": {"name": x}}` as `{"env.name": x}`. The two forms may be mixed."""
    return {".".join(path): value for path, value in _leaves(nested(values), ())}


def _leaves(values: Mapping[str, Any], parents: tuple[str, ...]) -> list[tuple[tuple[str, ...], Any]]:
    if len(parents) > MAX_DEPTH:
        raise UserError(f"{parents[0]} is nested more than {MAX_DEPTH} levels deep, which is the limit.")
    is_free = any(name in FREE_NAMES for name in parents)
    leaves = []
    for key, value in values.items():
        if not isinstance(key, str):
            raise UserError(f"The key {key!r} is not text. Give a name such as optim.lr.")
        path = (*parents, key) if is_free else (*parents, *key.split("."))
        if isinstance(value, Mapping) and value and all(isinstance(name, str) for name in value):
            leaves += _leaves(value, path)
        else:
            leaves.append((path, value))
    return leaves


def get_key(config: Mapping[str, Any], key: str, default: Any = None) -> Any:
    value: Any = config
    for name in key.split("."):
        if not isinstance(value, Mapping) or name not in value:
            return default
        value = value[name]
    return value


def set_key(config: dict[str, Any], key: str, value: Any) -> None:
    *parents, last = key.split(".")
    for name in parents:
        if not isinstance(config.get(name), dict):
            config[name] = {}
        config = config[name]
    config[last] = value


def remove_key(config: dict[str, Any], key: str) -> None:
    """Also removes the sections that this leaves empty."""
    name, _, rest = key.partition(".")
    if rest:
        remove_key(config[name], rest)
    if not rest or not config[name]:
        del config[name]


def is_within(key: str, others: Collection[str]) -> bool:
    """Whether `key` is one of `others`, or a part of one, as `env.kwargs.g` is of `env.kwargs`."""
    return any(key == other or key.startswith(f"{other}.") for other in others)
