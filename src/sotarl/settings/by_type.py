"""What a composed value means, given its key's type. It is the same wherever the value came from."""

import os
from typing import Any

import pydantic
from pydantic.fields import FieldInfo

from sotarl.common.config import Config
from sotarl.common.config.validation import keys_of, types_of
from sotarl.common.errors import UserError
from sotarl.settings.keys import get_key, set_key

PATH_KEYS = ("resume", "pretrained", "replay_buffer.dataset", "replay_buffer.scratch_dir")
# Each of these names one thing out of a known set.
NAME_KEYS = ("device", "env.name", "env.task", "budget")
NULL_WORDS = ("", "None", "null")


def check_sections(values: dict[str, Any], config_type: type[Config]) -> None:
    keys = keys_of(config_type)
    for name in config_type.model_fields:
        if name not in keys and not isinstance(value := values.get(name, {}), dict):
            example = f"env.name={value}" if name == "env" and value else f"{name}.KEY=VALUE"
            raise UserError(f"{name} is a section, which holds other keys. Write {example}.")


def read_nulls_and_paths(config: dict[str, Any], config_type: type[Config]) -> None:
    for key, field in keys_of(config_type).items():
        value = get_key(config, key)
        if key in PATH_KEYS and value is not None:
            set_key(config, key, read_path(key, value))
        elif type(None) in types_of(field) and _means_null(key, field, value):
            set_key(config, key, None)


def read_path(key: str, value: Any) -> Any:
    """None for a word that means no path, unless a path of that name exists."""
    word = str(value).lower()
    if value in NULL_WORDS:
        return None
    if word in ("none", "false", "true") and not (isinstance(value, str) and os.path.exists(value)):
        if word == "true":
            raise UserError(f"{key}={word} is not allowed. Give a path, or null for none.")
        return None
    return os.path.expanduser(value) if isinstance(value, str) else value


def _means_null(key: str, field: FieldInfo, value: Any) -> bool:
    """To a key that takes any text, or has it as a choice, a lower-case none is an ordinary word."""
    if value != "none":
        return value in NULL_WORDS
    try:
        pydantic.TypeAdapter(field.rebuild_annotation()).validate_python(value)
    except pydantic.ValidationError:
        return True
    return key in NAME_KEYS
