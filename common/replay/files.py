"""A saved buffer: `buffer.json`, which describes it, and `tensors.bin`, its tensors' bytes end to end.

Bytes move in chunks straight between the file and the buffer's own tensors, so there is no second copy.
One CRC-32 covers both files.
"""

import json
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from sotarl.common.errors import UserError

FORMAT_VERSION = 1
CHUNK_BYTES = 2**23
HEADER = "buffer.json"
TENSORS = "tensors.bin"


class DamagedSaveError(UserError):
    """A file of a saved buffer is missing, cut short or changed."""


def write(folder: Path, header: dict[str, Any], tensors: Iterable[Tensor]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    partial_files = {name: folder / f"{name}.partial" for name in (TENSORS, HEADER)}
    header = {"format_version": FORMAT_VERSION, **header}
    checksum = _header_checksum(header)
    try:
        with partial_files[TENSORS].open("wb") as file:
            for chunk in _chunks(tensors):
                data = chunk.cpu().numpy().data
                checksum = zlib.crc32(data, checksum)
                file.write(data)
        partial_files[HEADER].write_text(json.dumps({**header, "crc32": checksum}))
        # Only now, so that a full disk leaves an earlier save as it was.
        for name, partial in partial_files.items():
            partial.replace(folder / name)
    finally:
        for partial in partial_files.values():
            partial.unlink(missing_ok=True)


class SavedBuffer:
    """Until `verify` or `read_into` has returned, the header may be damaged."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            self.header = json.loads((folder / HEADER).read_text())
            version = self.header["format_version"]
            self._checksum = self.header.pop("crc32", None)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise self._damaged(f"{HEADER} is unreadable ({error})") from error
        if version != FORMAT_VERSION:
            raise UserError(
                f"The replay buffer in {folder} has format_version {version}, but this sotarl reads "
                f"{FORMAT_VERSION}. Load it with the version that saved it."
            )

    def verify(self) -> None:
        self.read_into([])

    def read_into(self, tensors: Iterable[Tensor]) -> None:
        """Fills the tensors, and checks the whole file in the same pass."""
        checksum = _header_checksum(self.header)
        staging = torch.empty(CHUNK_BYTES, dtype=torch.uint8)
        try:
            with (self.folder / TENSORS).open("rb") as file:
                for chunk in _chunks(tensors):
                    data = staging[: len(chunk)]
                    if file.readinto(data.numpy().data) != len(chunk):
                        raise self._damaged(f"{TENSORS} is cut short, or {HEADER} is damaged")
                    checksum = zlib.crc32(data.numpy().data, checksum)
                    chunk.copy_(data)
                while rest := file.read(CHUNK_BYTES):
                    checksum = zlib.crc32(rest, checksum)
        except OSError as error:
            raise self._damaged(f"{TENSORS} is unreadable ({error})") from error
        if checksum != self._checksum:
            raise self._damaged(f"{TENSORS} or {HEADER} is damaged or cut short")

    def _damaged(self, cause: str) -> DamagedSaveError:
        return DamagedSaveError(
            f"Cannot load the replay buffer in {self.folder}: {cause}. Use another save, or start empty."
        )


def _chunks(tensors: Iterable[Tensor]) -> Iterator[Tensor]:
    for tensor in tensors:
        if tensor.numel():
            yield from tensor.view(-1).view(torch.uint8).split(CHUNK_BYTES)


def _header_checksum(header: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(header).encode())
