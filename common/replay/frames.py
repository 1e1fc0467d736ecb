"""Stacked observations with each frame stored once.

Frames go into a ring of their own, and a row holds the numbers of its frames. Shared frames are found by
comparing pixels, not from the episode's flags. So every stack is returned exactly, however it was padded.
"""

import math
import warnings

import torch
from torch import Tensor

from sotarl.common.errors import UserError
from sotarl.common.replay.arrays import Array, InPlaceTensor, arange, in_library_of, library, take, to_tensor
from sotarl.common.replay.layout import NUMPY_DTYPES, Key, Layout, LeafType, Leaves, Rows, as_tensor, path_of
from sotarl.common.replay.ring import Ring
from sotarl.common.replay.storage import BlockPlan

# An episode's first stack takes extra frames. The ring has 4% to spare for them, and at least this many.
MIN_SPARE_FRAMES = 4096


class FrameStore:
    def __init__(self, layout: Layout, key: Key, depth: int, ring: Ring) -> None:
        self.keys = (key, ("next", *path_of(key)))
        stack = layout.require(self.keys[0], f"frame_stack={depth}")
        next_stack = layout.require(self.keys[1], f"frame_stack={depth}")
        if stack != next_stack or not stack.shape or stack.shape[0] % depth:
            raise UserError(
                f"frame_stack={depth} needs {self.keys[0]!r} and {self.keys[1]!r} of one dtype and shape "
                f"[{depth} * channels, ...], but they are {stack} and {next_stack}. Correct frame_stack."
            )
        if stack.dtype not in NUMPY_DTYPES:
            raise UserError(f"frame_stack cannot hold {key!r} as {stack.dtype}. Use uint8 or float32 frames.")
        self._stack = stack
        self._depth = depth
        self._ring = ring
        most_per_step = 2 * depth * ring.num_envs
        spare = max(ring.size // 25, min(2 * depth * ring.size, MIN_SPARE_FRAMES), most_per_step)
        # A row stays while its last frame is in the newest `_kept`. Its others are up to `depth` steps older.
        self._kept = ring.size + spare
        self._capacity = self._kept + (depth + 1) * most_per_step
        # Frame 0 is blank, and stands for what each env showed before its first step.
        self.count = InPlaceTensor(torch.ones((), dtype=torch.int64, device=ring.device))
        self._latest = InPlaceTensor(torch.zeros(ring.num_envs, depth, dtype=torch.int64, device=ring.device))
        self._warned = False

    def stored_fields(self) -> dict[Key, LeafType]:
        return dict.fromkeys(self.keys, LeafType((self._depth,), torch.int64))

    def plan(self) -> BlockPlan:
        # The extra slot takes the frames that compiled code, with its fixed shapes, writes but does not keep.
        return BlockPlan(self._capacity + 1, math.prod(self._stack.shape) // self._depth, self._stack.dtype)

    def attach(self, frames: Tensor) -> None:
        """Take the memory that `plan` asks for."""
        self._frames = InPlaceTensor(frames)

    def encode(self, rows: Leaves, count: int) -> Leaves:
        """Store the frames that are new, and return the rows with frame numbers in place of stacks."""
        depth = self._depth
        envs = self._ring.num_envs
        frames = self._frames()
        total = self.count()
        latest = self._latest()
        xp = library(frames)
        shape = (count // envs, envs, depth, -1)
        stack = in_library_of(as_tensor(rows[self.keys[0]], self._ring.device), frames).reshape(shape)
        next_stack = in_library_of(as_tensor(rows[self.keys[1]], self._ring.device), frames).reshape(shape)
        # Within an episode, a stack equals the step before's next stack, and moves on by one frame.
        restarted = _differs(stack, xp.concatenate([self._lookup(latest)[None], next_stack[:-1]]))
        jumped = _differs(next_stack[:, :, :-1], stack[:, :, 1:])
        # [steps, envs, 2 * depth]: which frames of the stack, then of the next stack, need storing.
        is_new = xp.stack([restarted] * depth + [jumped] * (depth - 1) + [xp.ones_like(jumped)], 2)
        numbers = total - 1 + is_new.flatten().cumsum(0).reshape(is_new.shape)
        total[...] = numbers[-1, -1, -1] + 1

        keep = is_new & (numbers >= total - self._capacity)
        slots = xp.where(keep, numbers % self._capacity, self._capacity)
        for pixels, half in ((stack, slice(depth)), (next_stack, slice(depth, None))):
            # Compiled code needs fixed shapes, so it writes every frame.
            wanted = keep[..., half] if self._ring.on_host() else ...
            frames[slots[..., half][wanted]] = pixels[wanted]

        stacks = self._number_stacks(is_new, numbers)
        latest[...] = stacks[-1, :, 1]
        stacks = stacks.reshape(count, 2, depth)
        return {**rows, self.keys[0]: stacks[:, 0], self.keys[1]: stacks[:, 1]}

    def _number_stacks(self, is_new: Array, numbers: Array) -> Array:
        """[steps, envs, 2, depth]. A stack is always the last `depth` frames that its env stored."""
        steps = is_new.shape[0]
        envs = is_new.shape[1]
        depth = self._depth
        xp = library(numbers)
        is_new = is_new.swapaxes(0, 1).reshape(envs, -1)
        numbers = numbers.swapaxes(0, 1).reshape(envs, -1)
        env = arange(0, envs, numbers)[:, None]
        stored = is_new.cumsum(1)
        packed = xp.zeros_like(numbers)
        # Moves each env's new frames to the front. An old frame writes the same value as the next new one.
        packed[env, xp.where(is_new, stored - 1, stored)] = xp.where(is_new, numbers, numbers + 1)
        history = xp.concatenate([self._latest(), packed], 1)
        windows = stored[:, depth - 1 :: depth, None] + arange(0, depth, numbers)
        return history[env[..., None], windows].reshape(envs, steps, 2, depth).swapaxes(0, 1)

    def drop_stale_rows(self, next_numbers: Tensor, count: int) -> tuple[Array, Array]:
        """Drop the oldest rows if their frames are overwritten. Returns slots, and which were dropped."""
        ring = self._ring
        length = self._ring.length()
        ages = arange(0, min(2 * self._depth * count, ring.size), length)
        slots = ring.slots_by_age(ages)
        last_frames = in_library_of(next_numbers, slots)[slots, -1]
        stale = (ages < length) & (last_frames < self.count() - self._kept)
        length -= stale.sum()
        if ring.on_host() and not self._warned and stale.any():
            self._warned = True
            warnings.warn(
                f"The replay buffer is out of frames at {length} of {ring.size} transitions, and drops "
                f"its oldest early: episodes average under {25 * self._depth} steps, or observations are not "
                f"stacks of {self._depth} frames. Raise replay_buffer.size to hold more.",
                stacklevel=2,
            )
        return slots, stale

    def decode(self, rows: Rows) -> None:
        for key in self.keys:
            numbers = in_library_of(rows[key], self._frames())
            rows[key] = to_tensor(self._lookup(numbers)).view(-1, *self._stack.shape)

    def _lookup(self, numbers: Array) -> Array:
        return take(self._frames(), numbers.flatten() % self._capacity).reshape(*numbers.shape, -1)

    def state(self, frame_count: int) -> list[Tensor]:
        return [self._frames.tensor[:-1][:frame_count], self.count.tensor, self._latest.tensor]


def _differs(first: Array, second: Array) -> Array:
    """[steps, envs]: whether two runs of frames differ anywhere."""
    return (first != second).any(3).any(2)
