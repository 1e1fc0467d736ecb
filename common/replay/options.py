"""A buffer's options, checked together."""

import math
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any

from sotarl.common.errors import UserError
from sotarl.common.replay.layout import Key, path_of

MAX_SIZE = 2**31 - 1


@dataclass(frozen=True)
class BufferOptions:
    size: int
    batch_size: int | None
    num_envs: int
    storage: str
    scratch_dir: Path | None
    replacement: bool
    prioritized: bool
    alpha: float
    beta: float
    eps: float
    slice_length: int | None
    n_step: int
    gamma: float
    frame_stack: int
    frame_key: Key
    share_frames: bool
    lookahead: int | None

    def __post_init__(self) -> None:
        for name in ("size", "num_envs", "n_step", "frame_stack"):
            check_count(name, getattr(self, name))
        for name in ("batch_size", "slice_length", "lookahead"):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name))
        for name, top in (("alpha", 2), ("beta", 1), ("gamma", 1)):
            if not 0 <= getattr(self, name) <= top:
                raise UserError(
                    f"The replay buffer's {name} is {getattr(self, name)}. Set it from 0 to {top}."
                )
        if not 1e-30 <= self.eps < math.inf:
            raise UserError(f"The replay buffer's eps is {self.eps}. Set it to 1e-30 or more.")
        if self.storage not in ("tensor", "list"):
            raise UserError(f"The replay buffer's storage is {self.storage!r}. Set it to 'tensor' or 'list'.")
        least = self.num_envs * (self.slice_length or 1)
        if self.size < least:
            raise UserError(
                f"replay_buffer.size={self.size} cannot hold {self.slice_length or 1} step(s) of each of "
                f"{self.num_envs} env(s). Raise it to {least} or more."
            )
        if self.storage == "list" and (self.sequential or self.scratch_dir or self.num_envs > 1):
            raise UserError(
                "storage='list' holds unrelated items in memory. Drop n_step, slice_length, frame_stack, "
                "lookahead, num_envs and scratch_dir, or use storage='tensor'."
            )
        if self.lookahead and self.slice_length:
            raise UserError("lookahead starts from single rows. Drop slice_length.")
        if not self.replacement and (self.prioritized or self.slice_length):
            raise UserError(
                "replacement=False draws single rows uniformly. Drop prioritized and slice_length."
            )

    @property
    def sequential(self) -> bool:
        """Whether it matters which row follows which."""
        return self.n_step > 1 or self.share_frames or bool(self.slice_length or self.lookahead)

    def fixed_by_contents(self) -> dict[str, Any]:
        """The options that a saved buffer and the one that loads it must share."""
        names = ("size", "num_envs", "storage", "replacement", "prioritized", "slice_length", "frame_stack")
        fixed = {name: getattr(self, name) for name in names}
        fixed["alpha"] = self.alpha if self.prioritized else None
        fixed["frame_key"] = list(path_of(self.frame_key)) if self.share_frames else None
        return fixed


def check_count(name: str, value: Any) -> None:
    if not isinstance(value, int | Integral) or not 1 <= int(value) <= MAX_SIZE:
        raise UserError(
            f"The replay buffer's {name} is {value!r}. Set it to an integer from 1 to {MAX_SIZE}."
        )
