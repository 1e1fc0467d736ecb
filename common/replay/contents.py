"""What a replay buffer holds: transitions of one layout, or a list of items that share only their keys."""

from collections.abc import Iterable
from typing import Any

import torch
from tensordict import LazyStackedTensorDict, TensorDictBase
from torch import Tensor

from sotarl.common.errors import UserError
from sotarl.common.replay.arrays import Array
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
from sotarl.common.replay.options import BufferOptions
from sotarl.common.replay.ring import Ring
from sotarl.common.replay.samplers import Sampler
from sotarl.common.replay.transitions import TransitionTable


class TensorContents:
    """A table that is allocated when the transitions' layout is first seen."""

    def __init__(
        self, options: BufferOptions, ring: Ring, sampler: Sampler, batch_device: torch.device
    ) -> None:
        self._options = options
        self._ring = ring
        self._sampler = sampler
        self._batch_device = batch_device
        self._table: TransitionTable | None = None

    @property
    def is_allocated(self) -> bool:
        return self._table is not None

    def allocate(self, example: Batch) -> None:
        self._allocate_for(Layout.of(example))

    def _allocate_for(self, layout: Layout) -> None:
        if self._table is None:
            self._table = TransitionTable(layout, self._options, self._ring, self._sampler)
        else:
            self._table.layout.check_same(layout)

    def add(self, batch: Any) -> int:
        """Stores copies, tells the sampler, and returns their number. A refused batch changes nothing."""
        if self._table is not None:
            return self._table.add(*flatten(batch))
        if torch.compiler.is_compiling():
            raise UserError(
                "A compiled extend cannot allocate the replay buffer. Call allocate(example) first."
            )
        table = TransitionTable(Layout.of(batch), self._options, self._ring, self._sampler)
        count = table.add(*flatten(batch))
        self._table = table  # Only now, so that a refused batch does not fix the layout.
        return count

    def read(self, slots: Array, extras: Rows) -> TensorDictBase:
        """Copies of what is in `slots`, together with `extras`, which has a value for each slot."""
        assert self._table is not None
        return self._as_batch(self._table.read(slots) | extras, tuple(slots.shape))

    def read_ahead(self, slots: Array, length: int) -> TensorDictBase:
        assert self._table is not None
        return self._as_batch(self._table.read_ahead(slots, length), (len(slots), length))

    def read_steps(self, slots: Tensor) -> TensorDictBase:
        assert self._table is not None
        return self._as_batch(self._table.read_steps(slots), tuple(slots.shape))

    def _as_batch(self, rows: Rows, shape: tuple[int, ...]) -> TensorDictBase:
        assert self._table is not None
        if self._batch_device != self._ring.device:
            rows = {key: leaf.to(self._batch_device) for key, leaf in rows.items()}
        return nest(rows, shape, self._batch_device, self._table.layout.group_shapes)

    def end_episodes(self) -> None:
        if self._table is not None:
            self._table.end_episodes()

    def describe(self) -> dict[str, Any]:
        """This storage's part of a saved buffer's header."""
        if self._table is None:
            return {"frame_count": 0, "layout": None, "items": None}
        return {
            "frame_count": self._table.frame_count(),
            "layout": self._table.layout.to_json(),
            "items": None,
        }

    def prepare_to_load(self, header: dict[str, Any]) -> None:
        if header["layout"] is not None:
            self._allocate_for(Layout.from_json(header["layout"]))

    def state(self, header: dict[str, Any]) -> list[Tensor]:
        """Views of the tensors that a save with this header holds, in the order of its file."""
        if self._table is None or header["layout"] is None:
            return []
        return self._table.state(header["filled"], header["frame_count"])

    def release(self) -> None:
        self._table = None


class ListContents:
    """The same methods, for items of uneven shape."""

    def __init__(self, ring: Ring, sampler: Sampler) -> None:
        self._ring = ring
        self._sampler = sampler
        self._items: dict[int, Rows] = {}  # By slot.

    @property
    def is_allocated(self) -> bool:
        return bool(self._items)

    def allocate(self, example: Batch) -> None:
        """Each item takes its memory when it is added."""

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
