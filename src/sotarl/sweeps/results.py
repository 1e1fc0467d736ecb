"""A sweep's last word: the jobs that failed, and the winner of a search."""

from pathlib import Path
from typing import Any

from sotarl.common.errors import UserError, number
from sotarl.common.storage.files import write_atomically

FAILURES_SHOWN = 10


def report_jobs(folder: Path, jobs: dict[str, dict[str, Any]]) -> None:
    if failures := _failures(folder, jobs):
        raise UserError(failures)
    print(f"Jobs finished: {len(jobs)}, in {folder}")


def report_winner(folder: Path, jobs: dict[str, dict[str, Any]], direction: str) -> None:
    failures = _failures(folder, jobs)
    scores = {name: job["objective"] for name, job in jobs.items() if job["objective"] is not None}
    if not scores:
        cause = failures or "Nothing was evaluated. Name an env with env.name."
        raise UserError(f"No trial has a return to compare. {cause}")
    if failures:
        print(failures)
    in_order = sorted(scores, key=lambda name: jobs[name]["number"])  # The first trial wins a tie.
    best = (min if direction == "minimize" else max)(in_order, key=scores.__getitem__)
    command = jobs[best]["command"]
    write_atomically(folder / "best_command.txt", f"{command}\n".encode())
    print(
        f"The best trial is {folder / best}, with a mean return of {number(scores[best])}. To run it again:"
    )
    print(command)


def _failures(folder: Path, jobs: dict[str, dict[str, Any]]) -> str:
    lines = [f"  {folder / name}: {job['error']}" for name, job in jobs.items() if job["error"] is not None]
    if not lines:
        return ""
    more = [f"  {folder / 'sweep.json'} lists the rest."] if len(lines) > FAILURES_SHOWN else []
    return "\n".join([f"{len(lines)} of {len(jobs)} jobs failed:", *lines[:FAILURES_SHOWN], *more])
