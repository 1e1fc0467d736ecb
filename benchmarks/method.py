"""How the benchmarks measure: on pinned Linux cores, in short turns, as the machine's speed drifts."""

import argparse
import contextlib
import os
import statistics
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

# A contender's seconds in each of its turns.
Turns = list[float]


def command_line(description: str | None, cases: Iterable[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--cases", nargs="+", choices=list(cases), default=list(cases))
    return parser


@contextlib.contextmanager
def pinned(cores: int = 1) -> Iterator[None]:
    """Keeps this process, and those it starts, to its last cores. `taskset` chooses others."""
    all_cores = sorted(os.sched_getaffinity(0))
    pin(os.getpid(), all_cores[-cores:])
    try:
        yield
    finally:
        pin(os.getpid(), all_cores)


def pin(process_id: int, cores: Iterable[int]) -> None:
    for thread in Path(f"/proc/{process_id}/task").iterdir():
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread.name), cores)


def seconds_per_call(call: Callable[[], object], duration: float) -> float:
    start = time.perf_counter()
    calls = 0
    while not calls or time.perf_counter() - start < duration:
        call()
        calls += 1
    return (time.perf_counter() - start) / calls


def take_turns(
    contenders: dict[str, Callable[[], object]], seconds: float, rounds: int = 9, lead_in: int = 0
) -> dict[str, Turns]:
    """Times each for `seconds` in all. `lead_in` untimed calls use up what a worker did between turns."""
    turns: dict[str, Turns] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, call in contenders.items():
            for _ in range(lead_in):
                call()
            turns[name].append(seconds_per_call(call, seconds / rounds))
    return turns


def ratio(above: Turns, below: Turns) -> str:
    """The median over the rounds, so that each turn is compared with the one nearest in time."""
    return f"{statistics.median(a / b for a, b in zip(above, below, strict=True)):.2f}x"


def rate(count: int, turns: Turns) -> str:
    per_second = count / statistics.median(turns)
    return f"{per_second:,.{1 if per_second < 100 else 0}f}"


def print_header(labels: list[str], figures: list[str], *remarks: str) -> None:
    print_row(*labels, *figures, *remarks)
    print("|" + "---|" * len(labels) + "--:|" * len(figures) + "---|" * len(remarks), flush=True)


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)
