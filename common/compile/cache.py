"""Empties Inductor's cache after a compile that did not finish.

A kill while the C++ compiler links leaves half a library. Inductor trusts any file that exists, and loading
that one crashes the process. So each compile leaves a note until it ends, and holds a lock while it runs.
"""

import contextlib
import re
import traceback
import uuid
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

NOTES = "sotarl-compiling"
# Only a file that is named and placed as Inductor's own is ever removed.
ENTRY = re.compile(
    r"[a-z2-7]{2}/c[a-z2-7]{51}(\.\w+)?\.(py|cpp|so)"
    r"|(fxgraph/[a-z2-7]{2}/f|aotautograd/a)[a-z2-7]{51}/[a-z2-7]{51,52}"
)
MOST_SECONDS_TO_WAIT = 600  # As long as Inductor waits for its own locks.


@contextlib.contextmanager
def compiling_in(folder: Path) -> Iterator[None]:
    """Put it around all that reads or writes the cache in `folder`. Several runs may be inside at once."""
    note = folder / NOTES / f"{uuid.uuid4().hex}.unfinished"
    with contextlib.ExitStack() as cleanup:
        # No compile starts while another run holds this lock. A cache may also be read-only.
        with contextlib.suppress(OSError), FileLock(folder / NOTES / "start.lock"):
            _wipe_if_abandoned(folder)
            cleanup.callback(_remove, note.with_suffix(".lock"))
            cleanup.enter_context(_lock_of(note, timeout=0))
            note.touch()
        try:
            yield
        except Exception as error:
            # An error that names a file of the cache may come from a damaged one, so its note stays.
            if str(folder) not in "".join(traceback.format_exception(error)):
                _remove(note)
            raise
        _remove(note)


def _wipe_if_abandoned(folder: Path) -> None:
    notes = list((folder / NOTES).glob("*.unfinished"))
    if not any(map(_is_abandoned, notes)):
        return
    for note in notes:  # The runs that still compile need their files.
        with contextlib.suppress(Timeout), _lock_of(note, MOST_SECONDS_TO_WAIT):
            pass
    for path in folder.rglob("*"):
        if ENTRY.fullmatch(path.relative_to(folder).as_posix()):
            _remove(path)
    for note in notes:
        _remove(note)
        _remove(note.with_suffix(".lock"))


def _is_abandoned(note: Path) -> bool:
    with contextlib.suppress(Timeout), _lock_of(note, timeout=0):
        return note.exists()
    return False


def _lock_of(note: Path, timeout: float) -> FileLock:
    return FileLock(note.with_suffix(".lock"), timeout=timeout)


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()
