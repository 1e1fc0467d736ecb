"""Checks and times sotarl on one GPU, and writes a Markdown report. It downloads nothing."""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.gpu_check.cases import CASES, TIMING
from benchmarks.gpu_check.jobs import SECONDS_FOR_A_TIMING, Job, run_together, time_in_turn
from benchmarks.gpu_check.report import has_passed, headline, report
from benchmarks.method import command_line

BYTES_FOR_A_JOB = 1.2e9
SECONDS_TO_OPEN_A_DEVICE = 90
# In another process, as this one must outlive a driver that hangs.
DESCRIBE = """
import platform, sys, psutil, torch
from sotarl import UserError
from sotarl.common.compile.machine import choose_device
try:
    device = choose_device(sys.argv[1])
except UserError as error:
    sys.exit(str(error))
on_gpu = device.type == "cuda"
name = f"{torch.cuda.get_device_name(device)}, CUDA {torch.version.cuda}" if on_gpu else "CPU"
print(f"{name}, torch {torch.__version__}, Python {platform.python_version()}")
print(torch.cuda.mem_get_info(device)[0] if on_gpu else psutil.virtual_memory().available)
"""


def describe(device: str) -> tuple[str, int]:
    """The machine in words, and how many jobs it can hold."""
    command = [sys.executable, "-c", DESCRIBE, device]
    try:
        result = subprocess.run(command, capture_output=True, text=True, timeout=SECONDS_TO_OPEN_A_DEVICE)
    except subprocess.TimeoutExpired:
        sys.exit(f"Error: {device} did not answer in {SECONDS_TO_OPEN_A_DEVICE} seconds.")
    if result.returncode:
        sys.exit(f"Error: {result.stderr.strip()}\nmake gpu-check DEVICE=cpu runs without a GPU.")
    *_, machine, free_bytes = result.stdout.splitlines()
    cores = len(os.sched_getaffinity(0))
    return f"{machine}, {cores} CPU cores", max(1, min(cores, int(float(free_bytes) / BYTES_FOR_A_JOB)))


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = command_line(__doc__, CASES)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--report", type=Path, default=Path("outputs/gpu-check.md"))
    parser.add_argument("--minutes", type=float, default=7.75, help="for the whole check")
    parser.add_argument("--case-minutes", type=float, default=float("inf"), help="for each case")
    parser.add_argument("--jobs", type=int, help="at once. By default, as many as cores and memory allow")
    return parser.parse_args(arguments)


def main(arguments: list[str] | None = None) -> int:
    start = time.monotonic()
    options = parse(arguments)
    deadline = start + 60 * options.minutes
    machine, room = describe(options.device)
    options.report.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="gpu-check-", ignore_cleanup_errors=True) as scratch:
        jobs = [Job(name, options.device, Path(scratch)) for name in dict.fromkeys(options.cases)]

        def write_report(ended: Job | None = None) -> None:
            """After each job, so that even a kill leaves a report."""
            options.report.write_text(report(jobs, machine, time.monotonic() - start))
            if ended and not ended.is_waiting:
                print(f"{ended.name}: {'passed' if has_passed(ended) else 'FAILED'}", flush=True)

        write_report()
        for_timings = SECONDS_FOR_A_TIMING * sum(CASES[job.name].table == TIMING for job in jobs)
        try:
            at_once = max(1, options.jobs or room)
            run_together(jobs, at_once, 60 * options.case_minutes, deadline - for_timings, write_report)
            time_in_turn(jobs, deadline, write_report)
        except KeyboardInterrupt:
            print("Interrupted.")
        finally:
            for job in jobs:
                job.end("interrupted")
            write_report()
        print(f"{headline(jobs)} The report is {options.report}.")
        return 0 if all(map(has_passed, jobs)) else 1


if __name__ == "__main__":
    for stop in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    sys.exit(main())
