"""Dotted keys and nested dicts, which say the same in two ways."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from sotarl.common.config.yaml_files import MAX_DEPTH
from sotarl.common.errors import UserError

# The names inside these are not ours, so a dot there is part of the name.
FREE_NAMES = ("kwargs", "hydra")
# The one section that is inside another.
COLUMNS = "replay_buffer.columns"


def _is_section(key: str, value: dict) -> bool:
    return "." not in key or key == COLUMNS


def flatten(
    values: Mapping[str, Any], opens: Callable[[str, dict], bool] = _is_section, prefix: str = ""
) -> dict[str, Any]:
    """`{"env": {"name": x}}` as `{"env.name": x}`.

    `opens` says which dicts to go into. By default those are the sections, so `env.kwargs` stays one value.
    """
    flat: dict[str, Any] = {}
    for name, value in values.items():
        key = f"{prefix}{name}"
        is_opened = isinstance(value, dict) and opens(key, value)
        flat |= flatten(value, opens, f"{key}.") if is_opened else {key: value}
    return flat


def dotted(values: Mapping[str, Any]) -> dict[str, Any]:
    """A user's keys, dotted or nested or both, as they would be typed: `env.kwargs.g` is one."""
    return flatten(nested(values), lambda _, value: _holds_keys(value))


def nested(values: Mapping[str, Any]) -> dict[str, Any]:
    """`{"env.name": x}` as `{"env": {"name": x}}`. The two forms may be mixed."""
    if not isinstance(values, Mapping):
        raise UserError(f"config must be a dict, such as {{'optim.lr': 1e-3}}, not {values!r}.")
    result: dict[str, Any] = {}
    _nest_into(result, values, ())
    return result


def _nest_into(result: dict[str, Any], values: Mapping[str, Any], parents: tuple[str, ...]) -> None:
    if len(parents) > MAX_DEPTH:
        raise UserError(f"{parents[0]} is nested more than {MAX_DEPTH} levels deep, which is the limit.")
    is_free = any(name in FREE_NAMES for name in parents)
    for key, value in values.items():
        if not isinstance(key, str):
            raise UserError(f"The key {key!r} is not text. Give a name such as optim.lr.")
        path = (*parents, key) if is_free else (*parents, *key.split("."))
        if _holds_keys(value):
            _nest_into(result, value, path)
            continue
        holder: Any = result
        for name in path[:-1]:
            holder = holder.setdefault(name, {}) if isinstance(holder, dict) else None
        is_empty = isinstance(value, Mapping) and not value
        if not isinstance(holder, dict) or (path[-1] in holder and not is_empty):
            raise UserError(f"{'.'.join(path)} is given twice. Keep one of them.")
        holder.setdefault(path[-1], dict(value) if isinstance(value, Mapping) else value)


def _holds_keys(value: Any) -> bool:
    return isinstance(value, Mapping) and bool(value) and all(isinstance(name, str) for name in value)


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
