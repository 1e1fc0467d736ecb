"""From the values in a Python dict to those that a YAML file can hold."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from sotarl.common.config.yaml_files import MAX_DEPTH, MAX_VALUES
from sotarl.common.errors import UserError
from sotarl.common.imports import name_of
from sotarl.settings.overrides import without_interpolation


def is_code(value: Any, key: str) -> bool:
    """Whether the config keeps the object itself, and its files only the name."""
    return isinstance(value, type) or (key == "network.encoder" and callable(value))


def plain(value: Any, key: str, depth: int = 0) -> Any:
    """A class becomes its `module:Class`."""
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
