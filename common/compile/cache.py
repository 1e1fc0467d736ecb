"""Removes damaged entries from Inductor's cache, so that Inductor builds them again.

A kill while the C++ compiler links, a full disk or a power cut can each leave half a file. Inductor
trusts any file that exists, and loading half a library crashes the process.
"""

import contextlib
import pickletools
import re
import struct
from collections.abc import Callable, Iterator
from pathlib import Path

from filelock import FileLock, Timeout

# Only a file that is named and placed as Inductor's own is ever removed.
SOURCE_OR_LIBRARY = re.compile(r"[a-z2-7]{2}/c[a-z2-7]{51}(\.\w+)?\.(py|cpp|so)")
PICKLED_GRAPH = re.compile(r"(fxgraph/[a-z2-7]{2}/f|aotautograd/a)[a-z2-7]{51}/[a-z2-7]{51,52}")
PRECOMPILED_HEADER = re.compile(r"c[a-z2-7]{51}\.h(\.gch|\.pch)?")
# This file's time says when the cache was last checked.
LAST_CHECK = "sotarl-last-check"
ELF_HEADER = struct.Struct("<4s36xQ10xHH2x")  # The magic; the sections' offset, entry size and count.
MACH_O_MAGIC = b"\xcf\xfa\xed\xfe"


def remove_damaged_entries(
    folder: Path, name_of_source: Callable[[bytes], str], after_a_failure: bool = False
) -> None:
    """Checks every library, and the other files that changed since the last check.

    After a failure it checks every file. `name_of_source` gives the name that a whole .py file has.
    """
    stamp = folder / LAST_CHECK
    last_check = stamp.stat().st_mtime if stamp.exists() and not after_a_failure else 0
    with contextlib.suppress(OSError):  # A cache may be read-only.
        stamp.touch()
    for path in _entries(folder):
        with contextlib.suppress(OSError):  # Another run may remove the file first.
            if path.suffix == ".so":
                if not _is_whole_library(path):
                    _remove_unless_being_built(path, folder)
            elif path.suffix == ".cpp":
                # It cannot be checked, but it costs nothing to write again.
                if after_a_failure and not path.with_suffix(".so").exists():
                    _remove_unless_being_built(path, folder)
            elif path.stat().st_ctime >= last_check and not _is_whole(path, name_of_source):
                path.unlink()


def remove_precompiled_headers(folder: Path) -> None:
    """Removes them all, as only the C++ compiler can tell that one is damaged."""
    for path in folder.glob("c*"):
        if PRECOMPILED_HEADER.fullmatch(path.name):
            path.unlink(missing_ok=True)


def _entries(folder: Path) -> Iterator[Path]:
    for pattern in ("??/c*", "fxgraph/*/*/*", "aotautograd/*/*"):
        for path in folder.glob(pattern):
            name = path.relative_to(folder).as_posix()
            if SOURCE_OR_LIBRARY.fullmatch(name) or PICKLED_GRAPH.fullmatch(name):
                yield path


def _is_whole(path: Path, name_of_source: Callable[[bytes], str]) -> bool:
    if path.suffix == ".py":
        return name_of_source(path.read_bytes()) == path.stem
    return _is_whole_pickle(path)


def _is_whole_library(path: Path) -> bool:
    with path.open("rb") as file:
        header = file.read(ELF_HEADER.size)
    if header.startswith(MACH_O_MAGIC):
        return True  # macOS's linker moves a library into place only once it is whole.
    if len(header) < ELF_HEADER.size:
        return False
    magic, sections_offset, section_size, section_count = ELF_HEADER.unpack(header)
    # The table of sections is at the end of the file.
    return magic == b"\x7fELF" and path.stat().st_size >= sections_offset + section_size * section_count


def _is_whole_pickle(path: Path) -> bool:
    try:
        for _ in pickletools.genops(path.read_bytes()):  # This parses the pickle, and runs nothing in it.
            pass
    except ValueError:
        return False
    return True


def _remove_unless_being_built(path: Path, folder: Path) -> None:
    """Another run holds this lock while it builds the library, which is then rightly incomplete."""
    key = path.name.partition(".")[0]
    with contextlib.suppress(Timeout), FileLock(folder / "locks" / f"{key}.lock", timeout=0):
        library = path.with_suffix(".so")
        was_just_finished = library.exists() and _is_whole_library(library)
        if not was_just_finished:
            # The source too. If one of Inductor's probes of the CPU fails to build, it says nothing.
            for suffix in (".so", ".cpp"):
                path.with_suffix(suffix).unlink(missing_ok=True)
