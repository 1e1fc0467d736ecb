"""Checks composed configs against their types, and words what is wrong."""

import functools
import types
import typing
from collections.abc import Mapping
from typing import Any, TypeVar

import pydantic
from pydantic.fields import FieldInfo

from sotarl.common.config import Config, Section
from sotarl.common.config.keys import COLUMNS, flatten
from sotarl.common.config.limits import check_limits, too_large
from sotarl.common.errors import UserError, did_you_mean

ConfigType = TypeVar("ConfigType", bound=Config)


@functools.cache
def keys_of(section: type[Section], prefix: str = "") -> dict[str, FieldInfo]:
    """Every dotted key of a config type. Callers share the result, and must not change it."""
    keys: dict[str, FieldInfo] = {}
    for name, field in section.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
            keys |= keys_of(field.annotation, f"{prefix}{name}.")
        else:
            keys[prefix + name] = field
    return keys


def types_of(field: FieldInfo) -> set[Any]:
    """The plain types that a key takes, such as {dict} or {float, NoneType}."""
    return _plain_types(field.annotation)


def _plain_types(annotation: Any) -> set[Any]:
    origin = typing.get_origin(annotation)
    arguments = typing.get_args(annotation)
    if origin is typing.Annotated:
        return _plain_types(arguments[0])
    if origin in (typing.Union, types.UnionType):
        return {kind for argument in arguments for kind in _plain_types(argument)}
    return {origin or annotation}


def unknown_key(key: str, config_type: type[Config]) -> str:
    from sotarl.common.config.spellings import SPELLINGS

    known = keys_of(config_type)
    if config_type.loop == "on_policy" and key.startswith("replay_buffer") and not config_type.takes_dataset:
        return (
            f"Unknown key '{key}'. An on-policy algorithm learns from fresh frames, and has no replay buffer."
        )
    if key.startswith("replay_buffer.her") and "replay_buffer.her" not in known:
        return (
            f"Unknown key '{key}'. Hindsight relabelling needs an algorithm that collects and replays single "
            "transitions, such as sac or dqn."
        )
    if key.split(".")[0] in ("teacher", "imitation") and "teacher" not in known:
        return f"Unknown key '{key}'. This script cannot learn from a teacher. Use ppo, sac or dagger."
    if any(key in theirs for theirs in SPELLINGS.values()) and key not in SPELLINGS:
        return f"Unknown key '{key}'. It is TorchRL's, and this script has nothing like it. Leave it out."
    same_name = [other for other in known if other.split(".")[-1] == key.split(".")[-1]]
    hint = f" Did you mean '{same_name[0]}'?" if same_name else did_you_mean(key, known)
    return f"Unknown key '{key}'.{hint or ' --help lists the keys.'}"


def validate(config_type: type[ConfigType], config: Mapping[str, Any]) -> ConfigType:
    _refuse_booleans_as_numbers(config_type, config)
    try:
        cfg = config_type.model_validate(config)
    except pydantic.ValidationError as error:
        problems: dict[str, str] = {}
        for problem in error.errors():
            key = ".".join(map(str, problem["loc"][:2]))
            if key == COLUMNS:
                key = ".".join(map(str, problem["loc"][:3]))
            problems.setdefault(key, _describe(key, problem, config_type))
        raise UserError("\n".join(problems.values())) from None
    check_limits(cfg)
    return cfg


def _refuse_booleans_as_numbers(config_type: type[Config], config: Mapping[str, Any]) -> None:
    """Pydantic would read true as 1."""
    keys = keys_of(config_type)
    for key, value in flatten(config).items():
        if isinstance(value, bool) and key in keys and types_of(keys[key]) <= {int, float, type(None)}:
            raise UserError(f"{key}={str(value).lower()} is not allowed. It should be a number.")


def _describe(key: str, problem: Mapping[str, Any], config_type: type[Config]) -> str:
    if problem["type"] == "extra_forbidden":
        if isinstance(problem["input"], dict) and problem["input"] and "." not in key:
            key += f".{next(iter(problem['input']))}"
        return unknown_key(key, config_type)
    if problem["type"] == "missing":
        return f"{key} has no value. Set it, or give it a default in its config class."
    if problem["type"] == "value_error":
        return f"{problem['ctx']['error']}."
    is_number = isinstance(problem["input"], int | float)
    if problem["type"] == "less_than_equal" and is_number and problem["ctx"]["le"] > 1:  # Not a share.
        return too_large(key, problem["input"], problem["ctx"]["le"])
    value = "null" if problem["input"] is None else repr(problem["input"])
    return f"{key}={value} is not allowed. {problem['msg'].replace('Input', 'It', 1)}."
