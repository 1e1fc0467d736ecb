"""How much more memory this process can take. Every check of a size asks here."""

import gc
import math
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import psutil

from sotarl.common.errors import UserError

if TYPE_CHECKING:
    import torch

Built = TypeVar("Built")

# Less growth than this may be the noise of the allocator, and says nothing about one object.
LEAST_MEASURED_GROWTH = 50_000_000
LEAST_STACK_BYTES = 2**21
OWN_CGROUPS = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")
# A full collection takes about half a second, and shorter runs than this leave little behind.
SECONDS_BETWEEN_COLLECTIONS = 10

_last_collection: float | None = None


def free_earlier_runs() -> None:
    """Only a full garbage collection frees a run's networks and buffer, and Python seldom makes one."""
    global _last_collection
    if _last_collection is None:  # This is the first run.
        _last_collection = time.monotonic()
    elif time.monotonic() - _last_collection >= SECONDS_BETWEEN_COLLECTIONS:
        gc.collect()
        _last_collection = time.monotonic()


def free_host_memory() -> int:
    """In bytes: the least of the machine's free memory, and what the cgroups and `ulimit -v` leave."""
    return max(min([free_memory_for_workers(), *_left_by_address_limit()]), 0)


def free_memory_for_workers() -> int:
    """In bytes, for new processes. `ulimit -v` does not count, as it limits each process by itself."""
    return max(min([psutil.virtual_memory().available, *_left_by_cgroups()]), 0)


def most_threads() -> float:
    """How many more threads fit under `ulimit -v`, which counts each one's stack in full."""
    left = _left_by_address_limit()
    if not left:
        return math.inf
    stack_bytes, _ = psutil.Process().rlimit(psutil.RLIMIT_STACK)
    return max(left[0], 0) // max(stack_bytes, LEAST_STACK_BYTES)


def free_gpu_memory(device: "torch.device") -> int:
    """In bytes, with what PyTorch has cached and can use again."""
    import torch  # Not at the top: env workers import this module, and start faster without it.

    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached


def build_within_memory(build: Callable[[int], Built], count: int, advice: str) -> Iterator[Built]:
    """Builds envs 0, 1 and so on. Raises UserError once the first ones show that the rest cannot fit."""
    process = psutil.Process()
    # The first ones also pay for imports and caches, so they are not measured.
    unmeasured = 2
    start = 0
    for index in range(count):
        if index == unmeasured:
            start = process.memory_info().rss
        elif index > unmeasured and index.bit_count() == 1:  # At each power of two.
            growth = process.memory_info().rss - start
            needed = growth / (index - unmeasured) * (count - index)
            if growth > LEAST_MEASURED_GROWTH:
                who_needs = f"Judging by the first {index:,} of {count:,} envs, the rest need about"
                require_host_memory(needed, who_needs, advice)
        yield build(index)


def require_host_memory(size: float, who_needs: str, advice: str) -> None:
    if size > (free := free_host_memory()):
        raise UserError(f"{who_needs} {gigabytes(size)} of memory, but {gigabytes(free)} is free. {advice}")


def gigabytes(size: float) -> str:
    return f"{size / 1e9:,.2f} GB"


def _left_by_address_limit() -> list[int]:
    if sys.platform != "linux":  # Other systems do not enforce it.
        return []
    process = psutil.Process()
    limit, _ = process.rlimit(psutil.RLIMIT_AS)
    return [] if limit == psutil.RLIM_INFINITY else [limit - process.memory_info().vms]


def _left_by_cgroups() -> list[int]:
    """Docker, Kubernetes and Slurm limit memory in this way. A limit on a parent group applies too."""
    amounts = []
    lines = OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else []
    for line in lines:
        _, controllers, name = line.split(":", 2)
        if controllers == "":  # Version 2.
            root = CGROUP_ROOT
            files = ("memory.max", "memory.current", "")
        elif "memory" in controllers.split(","):
            root = CGROUP_ROOT / "memory"
            files = ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_")
        else:
            continue
        group = Path(name.lstrip("/"))
        for folder in (group, *group.parents):
            amounts += _left_in_cgroup(root / folder, *files)
    return amounts


def _left_in_cgroup(folder: Path, limit_file: str, usage_file: str, prefix: str) -> list[int]:
    try:
        limit = int((folder / limit_file).read_text())
        usage = int((folder / usage_file).read_text())
        statistics = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
    except (OSError, ValueError):  # The group is hidden from this process, or its limit is "max".
        return []
    # The usage counts cached files, which the kernel drops when it needs the room.
    cached = sum(int(statistics.get(prefix + name, 0)) for name in ("active_file", "inactive_file"))
    return [limit - usage + cached]
