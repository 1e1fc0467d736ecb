"""The Markdown report, from whatever the jobs have found so far."""

import re
import textwrap

from benchmarks.gpu_check.cases import AGREEMENT, CASES, COLUMNS, LEARNING, TESTS, TIMING
from benchmarks.gpu_check.jobs import Job

LONGEST_CELL = 200  # characters
LOG_LINES = 60
NOTES = {
    AGREEMENT: "A gap is the largest distance of a tensor from the eager run's, as a share of how far "
    "training moved it. A resume is compared with a run that was not interrupted.",
    LEARNING: "Whole runs, on the fastest path.",
    TIMING: "Whole loops, with their envs and updates. Each case was timed alone.",
    TESTS: "`pytest -m cuda`",
}


def cells_of(job: Job) -> list[tuple[bool | None, str]]:
    found = job.cells()
    return [found.get(column, (False, job.ending)) for column in COLUMNS[CASES[job.name].table]]


def has_passed(job: Job) -> bool:
    return all(passed is not False for passed, _ in cells_of(job))


def headline(jobs: list[Job]) -> str:
    failed = [job.name for job in jobs if not has_passed(job)]
    if not failed:
        return f"All {len(jobs)} cases passed."
    return f"{len(failed)} of {len(jobs)} cases did not pass: {', '.join(failed)}."


def report(jobs: list[Job], machine: str, seconds: float) -> str:
    lines = ["# GPU check", "", f"{machine}. It ran for {seconds:.0f} seconds.", "", headline(jobs)]
    for table, columns in COLUMNS.items():
        if not (rows := [job for job in jobs if CASES[job.name].table == table]):
            continue
        lines += ["", f"## {table}", "", NOTES[table], ""]
        lines += [_row("Case", "Script", *columns, "Seconds"), "|---" * (len(columns) + 2) + "|--:|"]
        for job in rows:
            cells = [f"**{_plain(x)}**" if passed is False else _plain(x) for passed, x in cells_of(job)]
            lines.append(_row(job.name, CASES[job.name].script, *cells, f"{job.seconds:.0f}"))
    for job in jobs:
        if not has_passed(job) and (log := job.log().splitlines()[-LOG_LINES:]):
            lines += ["", f"## The end of the log of {job.name}", "", textwrap.indent("\n".join(log), "    ")]
    return "\n".join(lines) + "\n"


def _row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def _plain(text: str) -> str:
    return re.sub(r"([\\|*`<\[])", r"\\\1", " ".join(text.split())[:LONGEST_CELL])
