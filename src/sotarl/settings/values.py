"""What a value means, given its key's type. That is the same in a file, on the command line and in Python."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pydantic
import torch
from pydantic.fields import FieldInfo

from sotarl.common.config import Config
from sotarl.common.config.keys import get_key, set_key
from sotarl.common.config.validation import keys_of, types_of
from sotarl.common.config.yaml_files import MAX_DEPTH, MAX_VALUES
from sotarl.common.errors import UserError
from sotarl.common.imports import name_of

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


def without_interpolation(text: str) -> str:
    return text.replace("${", r"\${")


def is_code(value: Any, key: str) -> bool:
    """Whether the config keeps the object itself, and its files only the name."""
    return isinstance(value, type) or (key == "network.encoder" and callable(value))


def plain(value: Any, key: str, depth: int = 0) -> Any:
    """A value from Python, as a YAML file can hold it. A class becomes its `module:Class`."""
    if depth > MAX_DEPTH:
        raise UserError(f"{key} is nested more than {MAX_DEPTH} levels deep, which is the limit.")
    if isinstance(value, np.generic | np.ndarray | torch.Tensor):
        value = value.tolist()
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, os.PathLike | torch.device):
        return without_interpolation(str(value))
    # An env would get the name, where it expects the class.
    if is_code(value, key) and "kwargs" not in key.split("."):
        return name_of(value)
    if isinstance(value, Mapping | Sequence) and len(value) > MAX_VALUES:
        raise UserError(f"{key} holds more than {MAX_VALUES:,} values, which is the limit.")
    if isinstance(value, Mapping):
        prefix = f"{key}." if key else ""
        return {name: plain(item, f"{prefix}{name}", depth + 1) for name, item in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        return [plain(item, key, depth + 1) for item in value]
    raise UserError(
        f"{key} is of type {type(value).__name__}, which a run's config.yaml cannot hold. Give numbers, "
        "text, lists or dicts. Give an env that needs other objects as env=."
    )
