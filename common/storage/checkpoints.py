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


class Checkpoints:
    def __init__(self, run_folder: Path) -> None:
        self.root = run_folder / "checkpoint"

    def latest(self) -> Path | None:
        whole = (path for path in self.root.glob("*") if path.name.isdigit())
        return max(whole, key=lambda path: int(path.name), default=None)

    def save(self, make_state: Callable[[Path], dict[str, Any]]) -> None:
        """`make_state` may write files of its own into the folder it is given."""
        previous = self.latest()
        partial = self.root / "partial"
        with writing(self.root):
            shutil.rmtree(partial, ignore_errors=True)
            try:
                partial.mkdir(parents=True)
                save_tensors(partial / "state.pt", make_state(partial))
                (partial / CHECKSUMS).write_text(json.dumps(_checksums(partial)))
                for path in [*partial.rglob("*"), partial]:
                    sync(path)
                current = partial.rename(self.root / str(int(previous.name) + 1 if previous else 1))
            finally:
                shutil.rmtree(partial, ignore_errors=True)
            sync(self.root)
            for path in self.root.iterdir():
                if path.name.isdigit() and path != current:
                    shutil.rmtree(path)

    def load(self, folder: Path) -> dict[str, Any]:
        fix = (
            "Restore it from a copy, or start again in a new hydra.run.dir. policy.pt does not depend on it."
        )
        try:
            expected = json.loads((folder / CHECKSUMS).read_bytes())
        except (OSError, ValueError):
            raise UserError(f"The checkpoint is damaged: {folder / CHECKSUMS} is unreadable. {fix}") from None
        found = _checksums(folder)
        for name, checksum in expected.items():
            if found.get(name) != checksum:
                raise UserError(f"The checkpoint is damaged: {folder / name} is missing or changed. {fix}")
        return load_tensors(folder / "state.pt", fix)


def _checksums(folder: Path) -> dict[str, int]:
    checksums = {}
    for path in filter(Path.is_file, folder.rglob("*")):
        checksum = 0
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                checksum = zlib.crc32(block, checksum)
        checksums[path.relative_to(folder).as_posix()] = checksum
    return checksums
