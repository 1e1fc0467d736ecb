"""Adds up the tensors of ranks that share one machine, through memory. gloo takes a millisecond for that."""

import contextlib
import os
import platform
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from sotarl.common.ranks import LostRankError, Ranks
from sotarl.common.run.heartbeat import Heartbeat

# A larger tensor goes through gloo, whose delay then matters less.
LARGEST_BYTES = 2**20
CACHE_LINE = 64  # Bytes.
# Waking a sleeping core is slow, so a wait begins awake.
SECONDS_AWAKE = 0.05
SECONDS_ASLEEP = 0.001


class SharedSums:
    """Each rank writes its values, and then the exchange's number, which the others wait for.

    Exchanges take two sets of slots in turn, since one rank may begin the next while another still reads.
    """

    def __init__(self, path: str, ranks: Ranks, heartbeat: Heartbeat) -> None:
        memory = np.memmap(path, np.uint8, "r+").view(np.ndarray)
        header = ranks.count * CACHE_LINE
        self.numbers = memory[:header].view(np.int64).reshape(ranks.count, -1)[:, 0]
        self.slots = torch.from_numpy(memory[header:]).view(2, ranks.count, LARGEST_BYTES)
        self.index = ranks.index
        self.heartbeat = heartbeat
        self.number = 0

    def __call__(self, values: Tensor) -> Tensor | None:
        """The sum over the ranks, or None for a tensor that this cannot take."""
        if not values.is_cpu or values.nbytes > LARGEST_BYTES:
            return None
        self.number += 1
        rows = self.slots[self.number % 2, :, : values.nbytes].view(values.dtype)
        rows[self.index] = values.flatten()
        self.numbers[self.index] = self.number
        awake_until = time.perf_counter() + SECONDS_AWAKE
        while self.numbers.min() < self.number:
            if self.heartbeat.loss:
                raise LostRankError(self.heartbeat.loss)
            if time.perf_counter() < awake_until:
                os.sched_yield()
            else:
                time.sleep(SECONDS_ASLEEP)
        return rows.sum(0).view(values.shape)


def open_shared_sums(ranks: Ranks, heartbeat: Heartbeat) -> SharedSums | None:
    """None unless all ranks are on one machine. It must be an x86, which keeps writes in order."""
    if not all(ranks.gather(ranks.local_index == ranks.index and platform.machine() == "x86_64")):
        return None
    with tempfile.NamedTemporaryFile(prefix="sotarl-sums-") as file:
        if ranks.is_first:
            Path(file.name).write_bytes(bytes(ranks.count * (CACHE_LINE + 2 * LARGEST_BYTES)))
        path = ranks.from_first(file.name)
        sums = None
        with contextlib.suppress(FileNotFoundError):  # Each may have its own container.
            sums = SharedSums(path, ranks, heartbeat)
        return sums if all(ranks.gather(sums is not None)) else None
