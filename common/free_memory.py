"""How much more memory this process can take. Every check of a size asks here."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

if TYPE_CHECKING:
    import torch

OWN_CGROUPS = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")


def free_host_memory() -> int:
    """In bytes: the least of the machine's free memory, and what `ulimit -v` and the cgroups leave."""
    amounts = [psutil.virtual_memory().available]
    if sys.platform == "linux":
        amounts += _left_by_address_limit()
        amounts += _left_by_cgroups()
    return max(min(amounts), 0)


def free_gpu_memory(device: "torch.device") -> int:
    """In bytes, with what PyTorch has cached and can use again."""
    import torch  # Not at the top: env workers import this module, and start faster without it.

    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached


def gigabytes(size: float) -> str:
    return f"{size / 1e9:,.2f} GB"


def _left_by_address_limit() -> list[int]:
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
