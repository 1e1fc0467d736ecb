"""Writing and reading a run's files: atomic, versioned, and without pickled code."""

import contextlib
import errno
import io
import json
import os
import pickle
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from sotarl.common.errors import UserError
from sotarl.common.storage import migrations

# What Windows, and some network drives, answer when asked to sync a folder.
FOLDER_SYNC_UNSUPPORTED = (errno.EACCES, errno.EBADF, errno.EINVAL, errno.ENOTSUP)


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
    is_folder = path.is_dir()
    try:
        # Windows syncs only a file that is open for writing.
        descriptor = os.open(path, os.O_RDONLY if is_folder else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if not is_folder or error.errno not in FOLDER_SYNC_UNSUPPORTED:
            raise


def write_atomically(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{path.name}.partial")
    with writing(path):
        try:
            partial.write_bytes(content)
            sync(partial)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def write_json(path: Path, content: dict[str, Any], indent: int | None = 2) -> None:
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    text = json.dumps({"format_version": migrations.FORMAT_VERSION} | content, indent=indent)
    write_atomically(path, f"{text}\n".encode())


def save_tensors(path: Path, content: dict[str, Any]) -> None:
    stream = io.BytesIO()
    torch.save({"format_version": migrations.FORMAT_VERSION} | content, stream)
    write_atomically(path, stream.getvalue())


def load_tensors(path: Path, fix: str, verified: bool = False) -> dict[str, Any]:
    """`verified` says that the caller has compared the file with a checksum of its own."""
    try:
        if not verified:
            _test_archive(path)
        content = torch.load(path, map_location="cpu", weights_only=True)
    except (OSError, RuntimeError, ValueError, EOFError, zipfile.BadZipFile, pickle.UnpicklingError):
        raise UserError(f"{path} is damaged, or was not written by sotarl. {fix}") from None
    return migrations.as_current(content, path, migrations.tensor_file)


def _test_archive(path: Path) -> None:
    """A .pt file is a zip archive with checksums, but torch.load does not look at them."""
    with zipfile.ZipFile(path) as archive:
        if archive.testzip() is not None:
            raise zipfile.BadZipFile
