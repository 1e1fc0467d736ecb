"""`checkpoint/<number>/`: written under another name, then renamed, so that one is always whole."""

import json
import shutil
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sotarl.common.errors import UserError
from sotarl.common.storage.files import load_tensors, save_tensors, sync, writing

CHECKSUMS = "checksums.json"
STATE = "state.pt"
PARTIAL = "partial"
# A replay buffer checks this file of its own while it loads it, so that the largest file is read only once.
CHECKED_BY_ITS_READER = "replay/tensors.bin"
FIX = "Restore it from a copy, or start again in a new run folder. policy.pt does not depend on it."


class Checkpoints:
    def __init__(self, run_folder: Path) -> None:
        self.root = run_folder / "checkpoint"

    def latest(self) -> Path | None:
        complete = [path for path in self.root.glob("*") if path.name.isdigit()]
        return max(complete, key=lambda path: int(path.name), default=None)

    def unknown_entries(self) -> list[Path]:
        """What a save would replace, if nothing here shows that a run wrote it."""
        if self.root.is_file():
            return [self.root]
        replaced = sorted(path for path in self.root.glob("*") if path.name.isdigit() or path.name == PARTIAL)
        return [] if any((path / CHECKSUMS).exists() for path in replaced) else replaced

    def save(self, make_state: Callable[[Path], dict[str, Any]]) -> None:
        """`make_state` may write files of its own into the folder it is given."""
        previous = self.latest()
        number = int(previous.name) + 1 if previous else 1
        partial = self.root / PARTIAL
        with writing(self.root):
            shutil.rmtree(partial, ignore_errors=True)
            try:
                partial.mkdir(parents=True)
                save_tensors(partial / STATE, make_state(partial))
                (partial / CHECKSUMS).write_text(json.dumps(_checksums(partial)))
                for path in [*partial.rglob("*"), partial]:
                    sync(path)
                current = partial.rename(self.root / str(number))
            finally:
                shutil.rmtree(partial, ignore_errors=True)
            sync(self.root)
            for path in self.root.iterdir():
                if path.name.isdigit() and path != current:
                    shutil.rmtree(path)

    def load(self, folder: Path) -> dict[str, Any]:
        try:
            expected = json.loads((folder / CHECKSUMS).read_bytes())
        except (OSError, ValueError):
            expected = None
        if not isinstance(expected, dict) or STATE not in expected:
            raise damaged_checkpoint(folder / CHECKSUMS)
        found = _checksums(folder)
        for name, checksum in expected.items():
            if not name.endswith(CHECKED_BY_ITS_READER) and found.get(name) != checksum:
                raise damaged_checkpoint(folder / name)
        return load_tensors(folder / STATE, FIX, verified=True)


def damaged_checkpoint(file: Path) -> UserError:
    return UserError(f"The checkpoint is damaged: {file} is missing or changed. {FIX}")


def _checksums(folder: Path) -> dict[str, int]:
    checksums = {}
    for path in folder.rglob("*"):
        name = path.relative_to(folder).as_posix()
        if path.is_file() and not name.endswith(CHECKED_BY_ITS_READER):
            checksums[name] = _crc32(path)
    return checksums


def _crc32(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(2**20):
            checksum = zlib.crc32(block, checksum)
    return checksum
