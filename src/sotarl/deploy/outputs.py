"""The file that a user names for a command's result."""

import mmap
from pathlib import Path

from sotarl.common.errors import UserError
from sotarl.common.storage.files import writing


def check_output(path: Path, suffixes: tuple[str, ...], kind: str, mark: str) -> None:
    """A file is replaced only if the same command wrote it, which leaves the text `mark` in it."""
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise UserError(f"Cannot write {path}. Give a file whose name ends in {' or '.join(suffixes)}.")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists() or not path.stat().st_size:
            return
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            if content.find(mark.encode()) < 0:
                raise UserError(
                    f"{path} is not {kind} from sotarl, and would be replaced. Give another name, or "
                    "delete that file."
                )
