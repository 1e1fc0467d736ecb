"""Saves and loads what an env's own `state_dict` gives, as tensors and plain values."""

import collections
import sys
from typing import Any

import numpy as np

from sotarl.common.envs.notices import Notices
from sotarl.common.errors import UserError

CONTAINERS = {"list": list, "tuple": tuple, "set": set}


class SavedState:
    """Covers each of `layers`, an env and its wrappers, that has `state_dict` and `load_state_dict`."""

    def __init__(self, layers: list[Any], notices: Notices) -> None:
        self.notices = notices
        self.has_saved = False
        self.layers = [layer for layer in layers if _has_own_state(layer)]

    def save(self) -> list[Any] | None:
        """A copy, which later steps do not change."""
        states = [layer.state_dict() for layer in self.layers]
        self.has_saved = True
        try:
            return [to_plain(state) for state in states] or None
        except TypeError as error:
            self.notices.show(
                f"The env's state_dict() is not saved, because it holds {error}. Return only numbers, text, "
                "arrays and tensors, in dicts, lists and tuples."
            )
            self.layers = []
            return None

    def save_if_ready(self) -> list[Any] | None:
        """Before the env's first reset, its `state_dict` may fail on what only a reset sets."""
        try:
            return self.save()
        except Exception:
            if self.has_saved:
                raise
            return None

    def load(self, states: list[Any] | None) -> None:
        if states is None:
            return
        if len(states) != len(self.layers):
            raise UserError(
                "The checkpoint holds the env's own state, but the env or its wrappers no longer have the "
                "same state_dict and load_state_dict methods. Put them back, or start a new run."
            )
        for layer, state in zip(self.layers, states, strict=True):
            layer.load_state_dict(from_plain(state))


def _has_own_state(layer: Any) -> bool:
    """Every TorchRL env inherits the two methods, so those from torch and TorchRL do not count."""
    methods = [getattr(type(layer), name, None) for name in ("state_dict", "load_state_dict")]
    if not all(callable(method) for method in methods):
        return False
    return not methods[0].__module__.startswith(("torch.", "torchrl."))


def to_plain(value: Any) -> Any:
    """Anything but a number, text or a tensor becomes a list that starts with the name of its type."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufcUS":
        kind = "array" if isinstance(value, np.ndarray) else "scalar"
        # Text, and not a tensor, so that a worker has no need to import torch.
        return [kind, value.dtype.str, list(value.shape), value.tobytes().hex()]
    if isinstance(value, bytes):
        return ["bytes", value.hex()]
    if isinstance(value, dict):
        return ["dict", [[to_plain(key), to_plain(item)] for key, item in value.items()]]
    if isinstance(value, collections.deque):
        return ["deque", [to_plain(item) for item in value], value.maxlen]
    for name, container in CONTAINERS.items():
        if isinstance(value, container):
            return [name, [to_plain(item) for item in value]]
    if "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor):
        return value.detach().to("cpu", copy=True)
    raise TypeError(f"a {type(value).__name__}")


def from_plain(value: Any) -> Any:
    match value:
        case ["array" | "scalar" as kind, dtype, shape, data]:
            array = np.frombuffer(bytearray.fromhex(data), dtype).reshape(shape)
            return array if kind == "array" else array[()]
        case ["bytes", data]:
            return bytes.fromhex(data)
        case ["dict", pairs]:
            return {from_plain(key): from_plain(item) for key, item in pairs}
        case ["deque", items, longest]:
            return collections.deque(map(from_plain, items), longest)
        case [name, items]:
            return CONTAINERS[name](map(from_plain, items))
    return value.clone() if hasattr(value, "clone") else value
