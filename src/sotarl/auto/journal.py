"""`auto.json`: what was typed, the candidates with their scores, and the time that is spent."""

import time
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, Field

from sotarl.auto.plan import Plan
from sotarl.common.storage.files import write_json
from sotarl.common.storage.migrations import reading_json

FILE = "auto.json"
CANDIDATES = "candidates"


class Journal(BaseModel):
    typed: dict[str, Any]
    # The budget, and what has been used of it.
    seconds: float
    spent: float = 0.0
    # The cores that the plan was made for.
    cores: int
    plan: Plan
    # The candidate whose files are the folder's own, and its keys for the rest of the time.
    winner: int | None = None
    final_keys: dict[str, Any] = {}
    folder: Path = Field(exclude=True)
    # What `time.monotonic` would have given at the start, had there been no break.
    start: float = Field(exclude=True)

    @classmethod
    def read(cls, folder: Path, start: float) -> Self | None:
        path = folder / FILE
        if not path.is_file():
            return None
        with reading_json(path, "Restore it, or use a new folder.") as content:
            return cls(**content, folder=folder, start=start - content["spent"])

    def save(self) -> None:
        self.spent = time.monotonic() - self.start
        write_json(self.folder / FILE, self.model_dump())

    def left(self) -> float:
        return self.seconds - (time.monotonic() - self.start)

    def folder_of(self, index: int) -> Path:
        return self.folder / CANDIDATES / str(index)
