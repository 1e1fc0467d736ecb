"""Sets the last tenth of a run against its first, from when the replay buffer is full, on one core."""

import tempfile
from pathlib import Path

import psutil

from benchmarks.method import command_line, pinned, print_header, print_row, rate, ratio, seconds_per_call
from benchmarks.peers.cases import LONG_RUNS
from benchmarks.peers.compare import NAMES
from benchmarks.peers.contender import Contender


def yardstick() -> float:
    """The seconds of some fixed work, which show how fast the machine is just now."""
    return seconds_per_call(lambda: sorted(map(str, range(2_000))), 0.03)


def measure(name: str, folder: Path) -> list[str]:
    case = LONG_RUNS[name]
    run = Contender.training(name, case.libraries[0], folder)
    seconds, steadied, megabytes = [], [], []
    for _ in range(case.turns):
        seconds.append(run.take_turn())
        steadied.append(seconds[-1] / yardstick())
        megabytes.append(psutil.Process(run.process.pid).memory_info().rss / 2**20)
    run.take_turn()  # In this one it finishes.
    first, last = tenths = slice(case.turns // 10), slice(-(case.turns // 10), None)
    return [
        name,
        NAMES[case.libraries[0]],
        f"{case.turns * case.turn:,}",
        *(rate(case.turn, seconds[tenth]) for tenth in tenths),
        *(ratio(turns[first], turns[last]) for turns in (seconds, steadied)),
        *(f"{max(megabytes[tenth]):,.1f}" for tenth in tenths),
    ]


def main() -> None:
    options = command_line(__doc__, LONG_RUNS).parse_args()
    speeds = ["First tenth, frames/s", "Last tenth, frames/s", "Last to first", "Less the machine's drift"]
    print_header(["Case", "Library"], ["Frames", *speeds, "First tenth, MB", "Last tenth, MB"])
    for name in options.cases:
        with pinned(), tempfile.TemporaryDirectory() as folder:
            print_row(*measure(name, Path(folder)))


if __name__ == "__main__":
    main()
