"""`sweep.json`: which job each folder of a sweep belongs to, and how it ended."""

import contextlib
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from sotarl.common.errors import UserError
from sotarl.common.storage import migrations
from sotarl.common.storage.files import write_json, writing
from sotarl.sweeps.identity import JobIdentity

IF_DAMAGED = "Restore it, or use a new hydra.sweep.dir."
FAILURES_SHOWN = 10


class Index:
    def __init__(self, sweep_folder: Path) -> None:
        self.folder = sweep_folder
        self.path = sweep_folder / "sweep.json"

    def read(self) -> dict[str, dict[str, Any]]:
        """The jobs, by the name of their folder."""
        if not self.path.exists():
            return {}
        with migrations.reading_json(self.path, IF_DAMAGED, migrations.sweep) as index:
            return index["jobs"]

    def report(self, launch: str) -> None:
        """The last word on the jobs of one launch."""
        jobs = self.read().items()
        errors = {self.folder / name: job["error"] for name, job in jobs if job.get("launch") == launch}
        if failures := self.describe_failures(errors):
            raise UserError(failures)
        print(f"Jobs finished: {len(errors)}, in {self.folder}")

    def describe_failures(self, errors: dict[Path, str | None]) -> str:
        """`errors` has every job's folder. The text is empty if none failed."""
        lines = [f"  {job}: {error}" for job, error in errors.items() if error is not None]
        if not lines:
            return ""
        more = [f"  {self.path} lists the rest."] if len(lines) > FAILURES_SHOWN else []
        return "\n".join([f"{len(lines)} of {len(errors)} jobs failed:", *lines[:FAILURES_SHOWN], *more])

    def claim(self, number: int, job: JobIdentity, swept: list[str]) -> str:
        """The folder that is this job's already or, failing that, a free one: `number` if possible."""
        with self._editing() as jobs:
            name = next(
                (name for name, entry in jobs.items() if job.owns(entry, self.folder / name, swept)), None
            )
            if name is None:
                name = self._free_name(number, jobs)
                _note_edited_code(job, jobs)
            entry = jobs.setdefault(name, {})
            entry.update(
                settings=job.digest,
                variant=job.script.variant,
                script_hash=job.script.class_hash,
                code=job.code,
                loose=job.changeable,
                swept=sorted({*swept, *entry.get("swept", [])}),
            )
        return name

    def _free_name(self, number: int, jobs: dict[str, dict[str, Any]]) -> str:
        names = map(str, itertools.chain([number], itertools.count()))
        return next(name for name in names if name not in jobs and not any((self.folder / name).glob("*")))

    def update(self, name: str, **fields: Any) -> None:
        with self._editing() as jobs:
            jobs.setdefault(name, {}).update(fields)

    @contextlib.contextmanager
    def _editing(self) -> Iterator[dict[str, dict[str, Any]]]:
        with writing(self.path), filelock.FileLock(self.folder / ".sweep.lock"):
            jobs = self.read()
            yield jobs
            write_json(
                self.path, {"jobs": jobs}, indent=None
            )  # Every job rewrites it, and indenting is slow.


def _note_edited_code(job: JobIdentity, jobs: dict[str, dict[str, Any]]) -> None:
    """Only the first job of a new version says it."""
    claimed = [entry for entry in jobs.values() if "swept" in entry]
    edited = {name for entry in claimed for name in job.edited_code(entry)}
    for name in sorted(edited):
        if all(entry["code"].get(name) != job.code[name] for entry in claimed):
            print(f"{name} has changed since this sweep ran, so its jobs get new folders.")
