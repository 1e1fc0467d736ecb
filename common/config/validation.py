"""Checks composed configs against their types, and words what is wrong."""

from collections.abc import Mapping
from typing import Any, TypeVar

import pydantic
from pydantic.fields import FieldInfo

from sotarl.common.config import Config, OnPolicyConfig, Section
from sotarl.common.config.spellings import our_spelling
from sotarl.common.errors import UserError, did_you_mean

ConfigType = TypeVar("ConfigType", bound=Config)


def keys_of(section: type[Section], prefix: str = "") -> dict[str, FieldInfo]:
    """Every dotted key of a config type."""
    keys: dict[str, FieldInfo] = {}
    for name, field in section.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
            keys |= keys_of(field.annotation, f"{prefix}{name}.")
        else:
            keys[prefix + name] = field
    return keys


def flatten(config: Mapping[str, Any]) -> dict[str, Any]:
    """`{"env": {"name": x}}` as `{"env.name": x}`."""
    flat: dict[str, Any] = {}
    for name, value in config.items():
        if isinstance(value, dict):
            flat |= {f"{name}.{key}": item for key, item in value.items()}
        else:
            flat[name] = value
    return flat


def unknown_key(key: str, config_type: type[Config]) -> str:
    known = keys_of(config_type)
    if hint := our_spelling(key, known):
        return f"Unknown key '{key}'.{hint}"
    if issubclass(config_type, OnPolicyConfig) and key.startswith("replay_buffer"):
        return (
            f"Unknown key '{key}'. An on-policy algorithm learns from fresh frames, and has no replay buffer."
        )
    same_name = [other for other in known if other.split(".")[-1] == key.split(".")[-1]]
    hint = f" Did you mean '{same_name[0]}'?" if same_name else did_you_mean(key, known)
    return f"Unknown key '{key}'.{hint or ' --help lists the keys.'}"


def validate(config_type: type[ConfigType], config: Mapping[str, Any]) -> ConfigType:
    try:
        return config_type.model_validate(config)
    except pydantic.ValidationError as error:
        problems: dict[str, str] = {}
        for problem in error.errors():
            key = ".".join(map(str, problem["loc"][:2]))
            problems.setdefault(key, _describe(key, problem, config_type))
        raise UserError("\n".join(problems.values())) from None


def _describe(key: str, problem: Mapping[str, Any], config_type: type[Config]) -> str:
    if problem["type"] == "extra_forbidden":
        if isinstance(problem["input"], dict) and problem["input"] and "." not in key:
            key += f".{next(iter(problem['input']))}"
        return unknown_key(key, config_type)
    if problem["type"] == "missing":
        return f"{key} has no value. Set it, or give it a default in its config class."
    if problem["type"] == "value_error":
        return f"{problem['ctx']['error']}."
    return f"{key}={problem['input']!r} is not allowed. {problem['msg'].replace('Input', 'It', 1)}."
