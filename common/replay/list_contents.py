"""List storage: items that share keys but not shapes."""

from collections.abc import Iterable
from typing import Any

import torch
from tensordict import LazyStackedTensorDict, TensorDictBase
from torch import Tensor

from sotarl.common.errors import UserError
from sotarl.common.replay.arrays import Array
from sotarl.common.replay.contents import Contents
from sotarl.common.replay.layout import (
    Batch,
    Layout,
    LeafType,
    Rows,
    check_keys,
    dtype_of,
    flatten,
    nest,
    path_of,
)
from sotarl.common.replay.ring import Ring
from sotarl.common.replay.samplers import Sampler


class ListContents(Contents):
    def __init__(self, ring: Ring, sampler: Sampler) -> None:
        self._ring = ring
        self._sampler = sampler
        self._items: dict[int, Rows] = {}  # By slot.

    @property
    def is_allocated(self) -> bool:
        return bool(self._items)

    def allocate(self, example: Batch) -> None:
        """Each item takes its memory when it is added."""

    def add(self, batch: Iterable[TensorDictBase]) -> int:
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

    def end_episodes(self) -> None:
        """Items are not steps of an episode, so there is nothing to mark."""

    def describe(self) -> dict[str, Any]:
        layouts = []
        for _, item in sorted(self._items.items()):
            fields = {key: LeafType(tuple(leaf.shape), leaf.dtype) for key, leaf in item.items()}
            layouts.append(Layout(fields, {}).to_json())
        return {"frame_count": 0, "layout": None, "items": layouts}

    def prepare_to_load(self, header: dict[str, Any]) -> None:
        self._items.clear()
        for slot, saved in enumerate(header["items"]):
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

    def release(self) -> None:
        self._items.clear()
