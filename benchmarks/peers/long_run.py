"""Compares the last tenth of a run with the first tenth of a second one, in turns, on one core."""

import tempfile
from pathlib import Path

import psutil

from benchmarks.method import command_line, pinned, print_header, print_row, rate, ratio
from benchmarks.peers.cases import LONG_RUNS
from benchmarks.peers.contender import Contender, training_command


def megabytes(run: Contender) -> str:
    return f"{psutil.Process(run.process.pid).memory_info().rss / 2**20:,.1f}"


def measure(name: str, old_folder: Path, young_folder: Path) -> list[str]:
    case = LONG_RUNS[name]
    command = training_command(name, "sotarl")
    tenth = case.turns // 10
    sizes = []
    old = Contender(command, old_folder / "old")
    for _ in range(9):
        for _ in range(tenth):
            old.take_turn()
        sizes.append(megabytes(old))
    young = Contender(command, young_folder / "young")
    with old.process, young.process:
        rounds = [(young.take_turn(), old.take_turn()) for _ in range(tenth)]
        sizes.append(megabytes(old))
    first = [seconds for seconds, _ in rounds]
    last = [seconds for _, seconds in rounds]
    speeds = rate(case.turn, first), rate(case.turn, last), ratio(first, last)
    return [name, f"{case.turns * case.turn:,}", *speeds, "; ".join(sizes)]


def main() -> None:
    options = command_line(__doc__, LONG_RUNS).parse_args()
    speeds = ["First tenth, frames/s", "Last tenth, frames/s", "Last to first"]
    print_header(["Case"], ["Frames", *speeds], "Memory after each tenth, MB")
    for name in options.cases:
        with pinned(), tempfile.TemporaryDirectory() as old, tempfile.TemporaryDirectory() as young:
            print_row(*measure(name, Path(old), Path(young)))


if __name__ == "__main__":
    main()
