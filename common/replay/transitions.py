"""What a buffer with storage="tensor" holds: rows of one layout, and the frames that they share."""

import math
from typing import Any

import numpy as np
import torch
from tensordict import TensorDictBase
from torch import Tensor

from sotarl.common.errors import UserError
from sotarl.common.replay.arrays import Array, arange, library, to_tensor
from sotarl.common.replay.frames import FrameStore
from sotarl.common.replay.layout import (
    DONE,
    NUMPY_DTYPES,
    REWARD,
    TERMINATED,
    TRUNCATED,
    Layout,
    Leaves,
    Rows,
    flatten,
    nest,
    path_of,
)
from sotarl.common.replay.options import BufferOptions
from sotarl.common.replay.ring import Ring
from sotarl.common.replay.samplers import Sampler, WeightedSampler
from sotarl.common.replay.storage import PackedRows, allocate_blocks


class TransitionTable:
    def __init__(
        self, layout: Layout, options: BufferOptions, ring: Ring, sampler: Sampler, batch_device: torch.device
    ) -> None:
        self.layout = layout
        self._options = options
        self._ring = ring
        self._sampler = sampler
        self._batch_device = batch_device
        if options.n_step > 1:
            layout.require(REWARD, "n_step")
        if options.n_step > 1 or options.slice_length or options.lookahead:
            other = "slice_length" if options.slice_length else "lookahead"
            shape, dtype = layout.require(DONE, "n_step" if options.n_step > 1 else other)
            if math.prod(shape) != 1 or dtype != torch.bool:
                raise UserError(
                    f"Key {DONE!r} is {dtype} of shape {list(shape)}. Give each step one boolean."
                )
        self._frames = None
        fields = layout.fields
        if options.share_frames:
            self._frames = FrameStore(layout, options.frame_key, options.frame_stack, ring)
            fields = fields | self._frames.stored_fields()
        self._storage = PackedRows(fields, ring)
        plan = list(self._storage.plan)
        if self._frames:
            plan.append(self._frames.plan())
        blocks = allocate_blocks(plan, ring.device, options.scratch_dir)
        if self._frames:
            self._frames.attach(blocks.pop())
        self._storage.attach(blocks)
        # The shape and dtype of the arrays that hold one step of every env.
        self._one_step = {
            key: ((ring.num_envs, 1, *shape), NUMPY_DTYPES.get(dtype))
            for key, (shape, dtype) in layout.fields.items()
        }
        self._has_quick_add = self._frames is None and not options.slice_length and self._storage.has_arrays

    def add(self, batch: Any) -> int:
        """Store a batch, and return its number of rows. Nothing changes until it has passed every check."""
        ring = self._ring
        sampler = self._sampler
        leaves, batch_shape = flatten(batch)
        if self._add_one_step(leaves):
            return ring.num_envs
        self.layout.check(leaves, batch_shape)
        count = math.prod(batch_shape)
        if count == 0:
            return 0
        rows = self._in_time_order(leaves, batch_shape, count)
        if self._frames is not None:
            rows = self._frames.encode(rows, count)
        kept = min(count, ring.size)
        if kept < count:
            rows = {key: leaf[-kept:] for key, leaf in rows.items()}
        ring.advance(count)
        self._storage.write_newest(rows, kept)

        if self._options.slice_length and isinstance(sampler, WeightedSampler):
            sampler.added_to_slices(kept, self._storage.ends_episode, self._options.slice_length)
        else:
            sampler.added(kept)
        if self._frames is not None:
            next_frame_numbers = self._storage.column(self._frames.keys[1])
            slots, stale = self._frames.drop_stale_rows(next_frame_numbers, count)
            if isinstance(sampler, WeightedSampler) and (not ring.on_host() or stale.any()):
                sampler.dropped(slots, stale)
        return count

    def _add_one_step(self, leaves: Leaves) -> bool:
        """A quick way to store one step of every env. False, with nothing done, for another batch."""
        if not self._has_quick_add or type(leaves) is not dict or len(leaves) != len(self._one_step):
            return False
        for key, (shape, dtype) in self._one_step.items():
            leaf = leaves.get(key)
            if type(leaf) is not np.ndarray or leaf.shape != shape or leaf.dtype is not dtype:
                return False
        count = self._ring.num_envs
        span = self._ring.span(count)
        if span is None:
            return False
        self._storage.write_step(leaves, span)
        self._ring.advance(count)
        self._sampler.added(count)
        return True

    def _in_time_order(self, leaves: Leaves, batch_shape: tuple[int, ...], count: int) -> Leaves:
        envs = self._ring.num_envs
        by_env = len(batch_shape) == 2 and batch_shape[0] == envs
        if not by_env and self._options.sequential and (envs > 1 or len(batch_shape) > 1):
            raise UserError(
                f"The batch has shape {list(batch_shape)}, but n_step, slice_length, lookahead and "
                f"frame_stack need [num_envs={envs}, steps] to tell the envs apart. Set num_envs, or reshape "
                "the batch."
            )
        if len(batch_shape) == 1:
            return leaves
        if by_env and batch_shape[1] == 1:
            return {key: leaf[:, 0] for key, leaf in leaves.items()}
        return {
            key: (leaf.swapaxes(0, 1) if by_env else leaf).reshape(count, *leaf.shape[len(batch_shape) :])
            for key, leaf in leaves.items()
        }

    def read(self, slots: Array, extras: Rows, single_steps: bool = False) -> TensorDictBase:
        """Copies of what is in `slots`, together with `extras`, which has a value for each slot.

        With `single_steps`, the rows are as they were added, whatever `n_step` is.
        """
        flat = slots.flatten() if slots.ndim > 1 else slots
        if self._options.n_step > 1 and not single_steps:
            rows = self._read_n_step(flat)
        else:
            rows = self._storage.read(flat)
        if self._frames is not None:
            self._frames.decode(rows)
        if slots.ndim > 1:
            rows = {key: leaf.unflatten(0, slots.shape) for key, leaf in rows.items()}
        rows |= extras
        if self._batch_device != self._ring.device:
            rows = {key: leaf.to(self._batch_device) for key, leaf in rows.items()}
        return nest(rows, tuple(slots.shape), self._batch_device, self.layout.group_shapes)

    def read_ahead(self, slots: Array, length: int) -> TensorDictBase:
        """[len(slots), length]: each row and its episode's next ones. Repeats of the last are not "valid"."""
        ring = self._ring
        last = self._last_offsets(ring.following(slots, length))[:, None]
        offsets = arange(0, length, slots)
        ahead = (slots[:, None] + ring.num_envs * library(slots).minimum(offsets, last)) % ring.size
        return self.read(ahead, {"valid": to_tensor(offsets <= last).unsqueeze(-1)}, single_steps=True)

    def _read_n_step(self, slots: Array) -> Rows:
        """The rows in `slots`. "next" is `n_step` steps later, or fewer where the episode or the data ends.

        They are put together here, when they are sampled, so that each step is stored once.
        """
        storage, ring, gamma = self._storage, self._ring, self._options.gamma
        window = ring.following(slots, self._options.n_step)
        offsets = arange(0, self._options.n_step, slots)
        last = self._last_offsets(window)

        next_keys = [key for key in storage.fields if path_of(key)[0] == "next"]
        rows = storage.read(slots, [key for key in storage.fields if key not in next_keys])
        rows.update(storage.read((slots + last * ring.num_envs) % ring.size, next_keys))

        rewards = storage.column(REWARD)[to_tensor(window)].reshape(*window.shape, -1)
        dtype = torch.promote_types(rewards.dtype, torch.float32)
        discounted = rewards * gamma ** to_tensor(offsets[:, None]).to(dtype)
        taken = to_tensor(offsets[:, None] <= last[:, None, None])
        rows[REWARD] = torch.where(taken, discounted, 0).sum(1).view_as(rows[REWARD])
        rows["steps_to_next_obs"] = to_tensor(last + 1)
        rows["gamma"] = gamma ** rows["steps_to_next_obs"][:, None].to(dtype)
        return rows

    def _last_offsets(self, window: Array) -> Array:
        """For each row of consecutive slots, the place of the last one that is written and in its episode."""
        xp = library(window)
        length = window.shape[1]
        ends = xp.where(self._storage.ends_episode(window), arange(0, length, window), length - 1)
        return xp.minimum(xp.amin(ends, 1), self._ring.steps_after(window[:, 0]))

    def end_episodes(self) -> None:
        self.layout.require(DONE, "end_episodes")
        ring = self._ring
        slots = to_tensor(ring.newest(min(ring.num_envs, int(ring.length()))) % ring.size)
        column = self._storage.column
        if TRUNCATED in self.layout.fields:
            ended = column(TERMINATED if TERMINATED in self.layout.fields else DONE)[slots]
            column(TRUNCATED)[slots] |= ended.logical_not()
        column(DONE)[slots] = True

    def describe(self) -> dict[str, Any]:
        """Its part of a saved buffer's header."""
        frame_count = int(self._frames.count()) if self._frames else 0
        return {"frame_count": frame_count, "layout": self.layout.to_json()}

    def state(self, header: dict[str, Any]) -> list[Tensor]:
        """Views of the tensors that a save with this header holds, in the order of its file."""
        if header["layout"] is None:  # It was saved before its first batch.
            return []
        state = [block[: header["filled"]] for block in self._storage.blocks]
        if self._frames is not None:
            state += self._frames.state(header["frame_count"])
        return state
