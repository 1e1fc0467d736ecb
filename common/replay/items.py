"""The contents of a buffer with list storage: items that share keys but not shapes."""

from collections.abc import Iterable
from typing import Any

import torch
from tensordict import LazyStackedTensorDict, TensorDictBase
from torch import Tensor

from sotarl.common.errors import UserError
from sotarl.common.replay.arrays import Array
from sotarl.common.replay.layout import Field, Layout, Rows, check_keys, dtype_of, flatten, nest, path_of
from sotarl.common.replay.ring import Ring


class Items:
    def __init__(self, ring: Ring) -> None:
        self._ring = ring
        self.slots: dict[int, Rows] = {}

    def add(self, batch: Iterable[TensorDictBase]) -> int:
        """Store copies of the items, and return their number. Nothing changes if one is refused."""
        items = [self._copy(item) for item in batch]
        for item in items:
            check_keys(item, self.slots.get(0, items[0]))
        for position, item in enumerate(items, int(self._ring.written())):
            self.slots[position % self._ring.size] = item
        self._ring.advance(len(items))
        return len(items)

    def _copy(self, item: TensorDictBase) -> Rows:
        if not isinstance(item, TensorDictBase):
            raise UserError(
                f"storage='list' takes a list of TensorDicts, but got a {type(item).__name__} in it."
            )
        leaves = flatten(item)[0]
        for key, leaf in leaves.items():
            dtype_of(key, leaf)
        return {
            key: leaf.detach().to(self._ring.device, copy=True, memory_format=torch.contiguous_format)
            for key, leaf in leaves.items()
        }

    def read(self, slots: Array, extras: Rows) -> TensorDictBase:
        items = []
        for place, slot in enumerate(slots.tolist()):
            leaves = {key: leaf.clone() for key, leaf in self.slots[slot].items()}
            leaves |= {key: extra[place] for key, extra in extras.items()}
            items.append(nest(leaves, (), self._ring.device, {}))
        return LazyStackedTensorDict(*items)

    def to_json(self) -> list[dict[str, Any]]:
        return [
            Layout({key: Field(tuple(leaf.shape), leaf.dtype) for key, leaf in item.items()}, {}).to_json()
            for _, item in sorted(self.slots.items())
        ]

    def reserve(self, saved: list[dict[str, Any]]) -> None:
        """Replace the items with empty ones of the saved shapes."""
        self.slots.clear()
        for slot, layout in enumerate(map(Layout.from_json, saved)):
            self.slots[slot] = {
                key: torch.empty(shape, dtype=dtype, device=self._ring.device)
                for key, (shape, dtype) in layout.fields.items()
            }

    def state(self) -> list[Tensor]:
        # In the order of a saved layout, whatever the order in which the keys came.
        return [item[key] for _, item in sorted(self.slots.items()) for key in sorted(item, key=path_of)]
