"""Lets the same code run on NumPy arrays and on tensors.

Choosing rows takes many operations on a few numbers each, where eager torch spends several times as long
as NumPy. So that code uses only what the two share. It runs on NumPy when eager on a CPU, and otherwise on
torch. As in the array API standard, `xp` names whichever library is in use.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.compiler import is_compiling

Array = Any  # A tensor, or a NumPy array.


class InPlaceTensor:
    """A tensor that only ever changes in place. Calling it gives the tensor or a NumPy view of it."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor
        self._on_cpu = tensor.is_cpu
        self._view = tensor.numpy() if self._on_cpu else None

    def __call__(self) -> Array:
        return self._view if self._on_cpu and not is_compiling() else self.tensor

    def fill(self, value: float) -> None:
        if self._view is None:
            self.tensor.fill_(value)
        else:
            self._view.fill(value)


def library(array: Array) -> Any:
    return torch if isinstance(array, Tensor) else np


def arange(start: int, stop: int, like: Array) -> Array:
    if isinstance(like, Tensor):
        return torch.arange(start, stop, device=like.device)
    return np.arange(start, stop)


def take(array: Array, rows: Array) -> Array:
    """`array[rows]`, in the way that is fastest for its library."""
    return array.index_select(0, rows) if isinstance(array, Tensor) else array.take(rows, 0)


def cast(array: Array, dtype: str) -> Array:
    return array.to(getattr(torch, dtype)) if isinstance(array, Tensor) else array.astype(dtype)


def to_tensor(array: Array) -> Tensor:
    return array if isinstance(array, Tensor) else torch.from_numpy(array)


def in_library_of(tensor: Tensor, like: Array) -> Array:
    return tensor if isinstance(like, Tensor) else tensor.numpy()
