"""What tells one env object from another of its class."""

import inspect
import math
from typing import Any

import numpy as np

from sotarl.common.envs.contract import is_envbase, layers
from sotarl.common.envs.instances import envbase_layers

# A longer list or array is data, and no setting.
MAX_ITEMS = 16


def constructor_arguments(env: Any) -> dict[str, Any]:
    """The plain arguments that the env and its wrappers keep under their own names, as `Class.argument`.

    Other attributes are state, which changes as the env is stepped. A seed names no other task.
    """
    found = {}
    for layer in envbase_layers(env) if is_envbase(env) else layers(env):
        # Gymnasium's own envs and wrappers record what they were given.
        attributes = getattr(layer, "__dict__", {})
        recorded = attributes.get("_saved_kwargs") or attributes.get("_ezpickle_kwargs") or {}
        for name in inspect.signature(type(layer).__init__).parameters:
            value = recorded.get(name, attributes.get(name, attributes.get(f"_{name}")))
            if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and value.size <= MAX_ITEMS):
                value = value.tolist()
            if isinstance(value, tuple):
                value = list(value)
            if _is_setting(value) and "seed" not in name:
                found[f"{type(layer).__name__}.{name}"] = value
    return found


def _is_setting(value: Any) -> bool:
    items = value if type(value) is list and len(value) <= MAX_ITEMS else [value]
    return all(type(x) in (bool, int, str) or (type(x) is float and math.isfinite(x)) for x in items)
