"""Keeps encoded observations on the disk and maps them, so that frames are decoded once and need not fit."""

import hashlib
import mmap
import os
import shutil
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path

import filelock
import numpy as np
from tqdm import tqdm

from sotarl.common.errors import UserError
from sotarl.common.free_memory import gigabytes
from sotarl.common.storage.files import sync

# Raise it when the same files would give other rows.
VERSION = 1
CHECKSUM_BYTES = 4
# Without it, Linux refuses a private map that is larger than the memory. Python 3.13 has the name.
MAP_NORESERVE = 0x4000
ELSEWHERE = "set SOTARL_DATASET_CACHE to a folder on another disk"


def cached_rows(
    blocks: Iterator[np.ndarray], shape: tuple[int, ...], reading: object, sources: list[Path]
) -> tuple[np.ndarray, int]:
    """The uint8 rows of `blocks`, and their checksum. The `repr` of `reading` tells them from other rows."""
    folder = Path(os.environ.get("SOTARL_DATASET_CACHE") or "~/.cache/sotarl/datasets").expanduser()
    name = _digest([sources[0], reading])
    # No copy or edit keeps a file's ctime.
    states = [(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in map(os.stat, sources)]
    path = folder / f"{name}-{_digest([VERSION, sources, states])}.rows"
    size = int(np.prod(shape))

    def is_whole() -> bool:
        return path.is_file() and path.stat().st_size == size + CHECKSUM_BYTES

    try:
        if not is_whole():  # No lock is needed otherwise, so the folder may be read-only.
            folder.mkdir(parents=True, exist_ok=True)
            with locked(folder / f"{name}.lock", f"Waiting for another run to decode it into {folder}."):
                if not is_whole():
                    for outdated in folder.glob(f"{name}-*"):
                        outdated.unlink()
                    _write(path, blocks, shape[0], size)
    except OSError as error:
        if error.errno is None:  # h5py's, for a damaged file.
            raise
        raise UserError(f"could not write in {folder}: {error.strerror}. Fix that, or {ELSEWHERE}.") from None
    with path.open("rb") as file:
        # Private, as torch wants a writable array, and no write may reach the file.
        if sys.platform == "linux":
            content = mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE | MAP_NORESERVE)
        else:
            content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    return np.frombuffer(content, np.uint8, size).reshape(shape), int.from_bytes(content[size:])


def locked(path: Path, while_waiting: str) -> filelock.AcquireReturnProxy:
    lock = filelock.FileLock(path)
    try:
        return lock.acquire(blocking=False)
    except filelock.Timeout:
        tqdm.write(while_waiting)
        return lock.acquire()


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


def _write(path: Path, blocks: Iterator[np.ndarray], rows: int, size: int) -> None:
    needs = f"its frames need {gigabytes(size)} in {path.parent}"
    if size > (free := shutil.disk_usage(path.parent).free):
        raise UserError(
            f"{needs}, but {gigabytes(free)} is free. Name fewer cameras in "
            f"replay_buffer.columns.observation, lower env.image_size, or {ELSEWHERE}."
        )
    tqdm.write(f"Decoding the dataset once: {needs}.")
    unfinished = path.with_suffix(".unfinished")
    checksum = 0
    try:
        with unfinished.open("wb") as file, tqdm(total=rows, unit="frame", leave=False) as bar:
            for block in blocks:
                file.write(block.data)
                checksum = zlib.crc32(block.data, checksum)
                bar.update(len(block))
            file.write(checksum.to_bytes(CHECKSUM_BYTES))
        sync(unfinished)
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)
