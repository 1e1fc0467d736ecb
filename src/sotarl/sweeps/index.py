"""`sweep.json`: which job each folder of a sweep belongs to, and how it ended."""

import contextlib
import hashlib
import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from sotarl.common.errors import UserError
from sotarl.common.run.folder import MAY_CHANGE_ON_RESUME
from sotarl.common.storage.files import write_atomically, writing
from sotarl.common.storage.versions import FORMAT_VERSION, check_version


class Index:
    def __init__(self, sweep_folder: Path) -> None:
        self.folder = sweep_folder
        self.path = sweep_folder / "sweep.json"

    def read(self) -> dict[str, dict[str, Any]]:
        """The jobs, by the name of their folder."""
        if not self.path.exists():
            return {}
        try:
            index = json.loads(self.path.read_bytes())
            jobs = index["jobs"]
        except (ValueError, KeyError, TypeError):
            raise UserError(f"{self.path} is damaged. Restore it, or use a new hydra.sweep.dir.") from None
        check_version(index, self.path)
        return jobs

    def claim(self, number: int, settings: dict[str, Any], groups: dict[str, str], swept: list[str]) -> str:
        """The folder that has these settings already or, failing that, a free one: `number` if possible.

        What a resume may change, and the choice of a config group, tell two jobs apart only if it is swept.
        So raising every job's budget continues them, but a sweep over budgets has a folder for each.
        """
        loose = {key: x for key, x in settings.items() if {key, key.split(".")[0]} & MAY_CHANGE_ON_RESUME}
        firm = {key: value for key, value in settings.items() if key not in loose}
        digest = hashlib.sha256(json.dumps(firm, sort_keys=True, default=str).encode()).hexdigest()[:16]
        loose = json.loads(json.dumps(loose | groups, default=str))

        def is_this_job(job: dict[str, Any]) -> bool:
            return job.get("digest") == digest and all(
                job["loose"].get(key) == loose.get(key) for key in {*swept, *job["swept"]}
            )

        with self._editing() as jobs:
            own = (name for name, job in jobs.items() if is_this_job(job))
            numbers = map(str, itertools.chain([number], itertools.count()))
            free = (name for name in numbers if name not in jobs and not any((self.folder / name).glob("*")))
            name = next(itertools.chain(own, free))
            job = jobs.setdefault(name, {})
            job.update(digest=digest, loose=loose, swept=sorted({*swept, *job.get("swept", [])}))
        return name

    def update(self, name: str, **fields: Any) -> None:
        with self._editing() as jobs:
            jobs.setdefault(name, {}).update(fields)

    @contextlib.contextmanager
    def _editing(self) -> Iterator[dict[str, dict[str, Any]]]:
        with writing(self.path), filelock.FileLock(self.folder / ".sweep.lock"):
            jobs = self.read()
            yield jobs
            write_atomically(self.path, json.dumps({"format_version": FORMAT_VERSION, "jobs": jobs}).encode())
