"""Stacked observations with each frame stored once.

Frames go into a ring of their own, and a row holds the numbers of its frames. Sharing is decided by
comparing pixels, never by flags, so any padding, lost life or restart comes back exactly.
"""

import math
import warnings

import torch
from torch import Tensor

from sotarl.common.errors import UserError
from sotarl.common.replay.layout import Field, Key, Layout, Leaves, Rows, as_tensor, path_of
from sotarl.common.replay.memory import Block
from sotarl.common.replay.ring import Ring

# An episode's first stack takes extra frames. The ring has 4% to spare for them, and at least this many.
MIN_SPARE_FRAMES = 4096


class FrameStore:
    def __init__(self, layout: Layout, key: Key, depth: int, ring: Ring) -> None:
        self.keys = (key, ("next", *path_of(key)))
        stack, next_stack = (layout.require(key, f"frame_stack={depth}") for key in self.keys)
        if stack != next_stack or not stack.shape or stack.shape[0] % depth:
            raise UserError(
                f"frame_stack={depth} needs {self.keys[0]!r} and {self.keys[1]!r} to share a dtype and a shape "
                f"[{depth} * channels, ...], but they are {stack} and {next_stack}. Correct frame_stack."
            )
        self._stack, self._depth, self._ring = stack, depth, ring
        most_per_step = 2 * depth * ring.num_envs
        spare = max(ring.size // 25, min(2 * depth * ring.size, MIN_SPARE_FRAMES), most_per_step)
        # A row stays while its last frame is among this many newest. Its others are at most `depth` steps older.
        self._kept = ring.size + spare
        self._capacity = self._kept + (depth + 1) * most_per_step
        # Frame 0 is blank, and stands for what each env showed before its first step.
        self.count = torch.ones((), dtype=torch.int64, device=ring.device)
        self.latest = torch.zeros(ring.num_envs, depth, dtype=torch.int64, device=ring.device)
        self.frames = torch.empty(0)
        self._warned = False

    def stored_fields(self) -> dict[Key, Field]:
        return dict.fromkeys(self.keys, Field((self._depth,), torch.int64))

    def plan(self) -> Block:
        # The extra slot takes the frames that compiled code, with its fixed shapes, writes but does not keep.
        return Block(self._capacity + 1, math.prod(self._stack.shape) // self._depth, self._stack.dtype)

    def encode(self, rows: Leaves, count: int) -> Leaves:
        """Store the frames that are new, and return the rows with frame numbers in place of stacks."""
        depth, envs = self._depth, self._ring.num_envs
        stack, next_stack = (
            as_tensor(rows[key], self._ring.device).reshape(count // envs, envs, depth, -1)
            for key in self.keys
        )
        shown = torch.cat([self._lookup(self.latest)[None], next_stack[:-1]])
        restarted = _differs(stack, shown).expand(-1, -1, depth)
        jumped = _differs(next_stack[:, :, :-1], stack[:, :, 1:]).expand(-1, -1, depth - 1)
        is_new = torch.cat([restarted, jumped, torch.ones_like(restarted[..., :1])], 2)
        numbers = self.count - 1 + is_new.flatten().cumsum(0).view_as(is_new)
        self.count.add_(is_new.sum())

        keep = is_new & (numbers >= self.count - self._capacity)
        slots = torch.where(keep, numbers % self._capacity, self._capacity)
        for frames, half in ((stack, slice(depth)), (next_stack, slice(depth, None))):
            if self._ring.on_host():
                wanted = keep[..., half].numpy()
                self.frames[slots[..., half][wanted]] = frames[wanted]
            else:
                self.frames[slots[..., half]] = frames

        stacks = self._number_stacks(is_new, numbers)
        self.latest.copy_(stacks[-1, :, 1])
        stacks = stacks.reshape(count, 2, depth)
        return {**rows, self.keys[0]: stacks[:, 0], self.keys[1]: stacks[:, 1]}

    def _number_stacks(self, is_new: Tensor, numbers: Tensor) -> Tensor:
        """[steps, envs, 2, depth]. A stack is always the last `depth` frames that its env stored."""
        steps, envs, depth = is_new.shape[0], is_new.shape[1], self._depth
        is_new, numbers = (x.transpose(0, 1).reshape(envs, -1) for x in (is_new, numbers))
        stored = is_new.cumsum(1)
        packed = numbers.new_zeros(envs, 1 + numbers.shape[1]).scatter(1, stored * is_new, numbers)
        history = torch.cat([self.latest, packed[:, 1:]], 1)
        windows = stored[:, depth - 1 :: depth, None] + torch.arange(depth, device=stored.device)
        return history.gather(1, windows.flatten(1)).view(envs, steps, 2, depth).transpose(0, 1)

    def drop_stale_rows(self, next_numbers: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """Drop the oldest rows if short episodes used up the spare frames. Returns slots, and which went."""
        ring = self._ring
        ages = torch.arange(min(2 * self._depth * count, ring.size), device=ring.device)
        slots = ring.slots_by_age(ages)
        stale = (ages < ring.length) & (next_numbers[slots, -1] < self.count - self._kept)
        ring.length.sub_(stale.sum())
        if ring.on_host() and not self._warned and stale.any():
            self._warned = True
            warnings.warn(
                f"The replay buffer is out of frames at {int(ring.length)} of {ring.size} transitions, and drops "
                f"its oldest early: episodes average under {25 * self._depth} steps, or observations are not "
                f"stacks of {self._depth} frames. Raise replay_buffer.size to hold more.",
                stacklevel=2,
            )
        return slots, stale

    def decode(self, rows: Rows) -> None:
        for key in self.keys:
            rows[key] = self._lookup(rows[key]).view(-1, *self._stack.shape)

    def _lookup(self, numbers: Tensor) -> Tensor:
        return self.frames.index_select(0, numbers.flatten() % self._capacity).view(*numbers.shape, -1)

    def state(self) -> dict[str, Tensor]:
        return {"frame_count": self.count, "latest_frames": self.latest}


def _differs(first: Tensor, second: Tensor) -> Tensor:
    """[steps, envs, 1]: whether two runs of frames differ anywhere."""
    if first.is_cpu and first.dtype in (torch.uint8, torch.float32) and not torch.compiler.is_compiling():
        # NumPy compares and reduces pixels several times faster than eager torch.
        return torch.from_numpy((first.numpy() != second.numpy()).any((2, 3)))[..., None]
    return (first != second).flatten(2).any(2, keepdim=True)
