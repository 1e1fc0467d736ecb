"""Writing and reading a run's files: atomic, versioned, and without pickled code."""

import contextlib
import io
import os
import pickle
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from sotarl.common.errors import UserError
from sotarl.common.storage.versions import FORMAT_VERSION, check_version


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(
            f"Could not write {path}: {error.strerror or error}. Free some space or fix the folder's "
            "permissions, then run the same command again."
        ) from None


def sync(path: Path) -> None:
    """Puts a file, or a folder's list of files, on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_atomically(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{path.name}.partial")
    with writing(path):
        try:
            partial.write_bytes(content)
            sync(partial)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def save_tensors(path: Path, content: dict[str, Any]) -> None:
    stream = io.BytesIO()
    torch.save({"format_version": FORMAT_VERSION} | content, stream)
    write_atomically(path, stream.getvalue())


def load_tensors(path: Path, fix: str) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip() is not None:  # torch.load does not look at the checksums.
                raise zipfile.BadZipFile
        content = torch.load(path, map_location="cpu", weights_only=True)
    except (OSError, RuntimeError, ValueError, EOFError, zipfile.BadZipFile, pickle.UnpicklingError):
        raise UserError(f"{path} is damaged, or was not written by sotarl. {fix}") from None
    check_version(content, path)
    return content
