"""Tensor storage: transitions of one layout, in a table that is allocated when the layout is first seen."""

from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor

from sotarl.common.errors import UserError
from sotarl.common.replay.arrays import Array
from sotarl.common.replay.contents import Contents
from sotarl.common.replay.layout import Batch, Layout, Rows, flatten, nest
from sotarl.common.replay.options import BufferOptions
from sotarl.common.replay.ring import Ring
from sotarl.common.replay.samplers import Sampler
from sotarl.common.replay.transitions import TransitionTable


class TensorContents(Contents):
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

    def add(self, batch: Batch) -> int:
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
        if self._table is None or header["layout"] is None:
            return []
        return self._table.state(header["filled"], header["frame_count"])

    def release(self) -> None:
        self._table = None
