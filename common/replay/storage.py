"""Rows of fixed shape, packed so that sampling one touches few cache lines."""

import math
from collections.abc import Container

import numpy as np
import torch
from torch import Tensor

from sotarl.common.replay.layout import NUMPY_DTYPES, Field, Key, Leaves, Rows, as_tensor
from sotarl.common.replay.memory import Block
from sotarl.common.replay.ring import Ring

# A wider key gains nothing from sharing a block, and would be copied again to be split from it.
MAX_PACKED_BYTES = 1024


class TensorStorage:
    """One [size, width] block per dtype, with the keys of that dtype side by side."""

    def __init__(self, fields: dict[Key, Field], ring: Ring) -> None:
        self.fields = fields
        self._ring = ring
        groups: dict[object, dict[Key, int]] = {}
        for key, (shape, dtype) in fields.items():
            width = math.prod(shape)
            group = dtype if width * dtype.itemsize <= MAX_PACKED_BYTES else key
            groups.setdefault(group, {})[key] = width
        self._keys = [list(group) for group in groups.values()]
        self._widths = [list(group.values()) for group in groups.values()]
        self.blocks: list[Tensor] = []
        self._host_columns: dict[Key, np.ndarray] = {}

    def plan(self) -> list[Block]:
        return [
            Block(self._ring.size, sum(widths), self.fields[keys[0]].dtype)
            for keys, widths in zip(self._keys, self._widths, strict=True)
        ]

    def attach(self, blocks: list[Tensor]) -> None:
        """Take the memory that `plan` asked for."""
        self.blocks = blocks
        if all(block.is_cpu and block.dtype in NUMPY_DTYPES for block in blocks):
            self._host_columns = {key: self.column(key).numpy() for key in self.fields}

    def column(self, key: Key) -> Tensor:
        """A view of one key in every slot."""
        for block, keys, widths in zip(self.blocks, self._keys, self._widths, strict=True):
            if key in keys:
                place = keys.index(key)
                column = block.narrow(1, sum(widths[:place]), widths[place])
                return column.view(self._ring.size, *self.fields[key].shape)
        raise KeyError(key)

    def write_newest(self, rows: Leaves, count: int) -> None:
        """Fill the slots of the `count` rows that the ring has just advanced over."""
        span = self._ring.newest_span(count)
        if span is not None and self._host_columns:
            for key, column in self._host_columns.items():
                leaf = rows[key]
                column[span] = leaf if isinstance(leaf, np.ndarray) else leaf.numpy(force=True)
            return
        slots = self._ring.newest(count) % self._ring.size
        for block, keys, widths in zip(self.blocks, self._keys, self._widths, strict=True):
            parts = [
                as_tensor(rows[key], block.device).reshape(count, width)
                for key, width in zip(keys, widths, strict=True)
            ]
            block[slots] = torch.cat(parts, 1)

    def read(self, slots: Tensor, wanted: Container[Key] | None = None) -> Rows:
        """Contiguous copies of the rows in `slots`: all keys, or those wanted."""
        rows = {}
        for block, keys, widths in zip(self.blocks, self._keys, self._widths, strict=True):
            if wanted is not None and not any(key in wanted for key in keys):
                continue
            packed = block.index_select(0, slots)
            parts = torch.split_with_sizes_copy(packed, widths, 1) if len(keys) > 1 else [packed]
            for key, part in zip(keys, parts, strict=True):
                if wanted is None or key in wanted:
                    shape = self.fields[key].shape
                    rows[key] = part if len(shape) == 1 else part.view(slots.shape[0], *shape)
        return rows
