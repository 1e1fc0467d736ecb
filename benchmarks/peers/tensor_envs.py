"""PPO on tensor envs, on one core and in CPU time: with the default evaluation, and with more envs."""

import json
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.method import command_line, pinned, print_header, print_row
from benchmarks.peers.contender import Contender
from benchmarks.peers.tensor_cases import PEER_CASES, SCALING_CASES, TURNS

SOTARL = [sys.executable, "-m", "benchmarks.peers.tensor_ppo"]


def run_in_turns(commands: list[list[str]]) -> list[dict[str, Any]]:
    with pinned(), tempfile.TemporaryDirectory() as folder:
        contenders = [Contender(command, Path(folder, str(index))) for index, command in enumerate(commands)]
        for _ in range(TURNS + 1):  # In the last turn each finishes, and writes its result.
            for contender in contenders:
                contender.take_turn()
        return [json.loads((contender.folder / "result.json").read_text()) for contender in contenders]


def compare_with_defaults() -> None:
    """Over all turns, as not every turn has an evaluation."""
    figures = ["Training alone, frames/s", "With logs, evaluations and saves", "Share", "Verdict, s"]
    print_header(["PPO on"], figures)
    for name, case in PEER_CASES.items():
        results = run_in_turns([[*SOTARL, name], [*SOTARL, name, "defaults"]])
        alone, whole = (result["frames"] / sum(result["seconds"]) for result in results)
        print_row(
            case.env, f"{alone:,.0f}", f"{whole:,.0f}", f"{whole / alone:.0%}", f"{results[1]['ending']:.2f}"
        )


def compare_sizes() -> None:
    print_header(["Envs"], ["µs a frame", "Peak memory, MB", "Peak memory for a frame of the rollout, kB"])
    results = run_in_turns([[*SOTARL, name] for name in SCALING_CASES])
    for case, result in zip(SCALING_CASES.values(), results, strict=True):
        microseconds = 1e6 * statistics.median(result["seconds"]) / case.turn
        memory = result["memory"]
        print_row(
            f"{case.envs:,}", f"{microseconds:.2f}", f"{memory:,.0f}", f"{1024 * memory / case.rollout:.1f}"
        )


def main() -> None:
    tables = {"defaults": compare_with_defaults, "scaling": compare_sizes}
    for name in command_line(__doc__, tables).parse_args().cases:
        tables[name]()
        print()


if __name__ == "__main__":
    main()
