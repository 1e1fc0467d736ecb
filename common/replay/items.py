"""What a buffer with storage="list" holds: items of uneven shape, which share only their keys."""

from collections.abc import Iterable
from typing import Any

import torch
from tensordict import LazyStackedTensorDict, TensorDictBase
from torch import Tensor

from sotarl.common.errors import UserError
from sotarl.common.replay.arrays import Array
from sotarl.common.replay.layout import Layout, LeafType, Rows, check_keys, dtype_of, flatten, nest, path_of
from sotarl.common.replay.ring import Ring
from sotarl.common.replay.samplers import Sampler


class ItemList:
    """It has the methods of `TransitionTable` that such items allow."""

    def __init__(self, ring: Ring, sampler: Sampler) -> None:
        self._ring = ring
        self._sampler = sampler
        self._items: dict[int, Rows] = {}  # By slot.

    def add(self, batch: Iterable[Any]) -> int:
        items = [self._copy(item) for item in batch]
        for item in items:
            check_keys(item, self._items.get(0, items[0]))
        for position, item in enumerate(items, int(self._ring.written())):
            self._items[position % self._ring.size] = item
        self._ring.advance(len(items))
        if items:
            self._sampler.added(min(len(items), self._ring.size))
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
            leaves = {key: leaf.clone() for key, leaf in self._items[slot].items()}
            leaves |= {key: extra[place] for key, extra in extras.items()}
            items.append(nest(leaves, (), self._ring.device, {}))
        return LazyStackedTensorDict(*items)

    def describe(self) -> dict[str, Any]:
        layouts = []
        for _, item in sorted(self._items.items()):
            fields = {key: LeafType(tuple(leaf.shape), leaf.dtype) for key, leaf in item.items()}
            layouts.append(Layout(fields, {}).to_json())
        return {"items": layouts}

    def allocate(self, saved_layouts: list[dict[str, Any]]) -> None:
        for slot, saved in enumerate(saved_layouts):
            layout = Layout.from_json(saved)
            self._items[slot] = {
                key: torch.empty(shape, dtype=dtype, device=self._ring.device)
                for key, (shape, dtype) in layout.fields.items()
            }

    def state(self, header: dict[str, Any]) -> list[Tensor]:
        tensors = []
        for _, item in sorted(self._items.items()):
            # In the order of a saved layout, whatever the order in which the keys came.
            tensors += [item[key] for key in sorted(item, key=path_of)]
        return tensors
