"""Runs whole training loops of sotarl, Stable-Baselines3, SBX and RLtools in turn, on one core."""

import json
import tempfile
from pathlib import Path

from benchmarks.method import command_line, pinned, print_header, print_row, rate, ratio
from benchmarks.peers.cases import CASES
from benchmarks.peers.contender import Contender

NAMES = {
    "sotarl": "sotarl, compiled",
    "sotarl-bf16": "sotarl, compiled, bf16",
    "sotarl-eager": "sotarl, eager",
    "sb3": "Stable-Baselines3",
    "sbx": "SBX",
    "rltools": "RLtools",
}
VARIANTS = {"atari": "Atari", "her": "HER", "lstm": "LSTM"}


def compare(name: str, folder: Path, cold: bool) -> None:
    case = CASES[name]
    contenders = {library: Contender.training(name, library, folder, cold) for library in case.libraries}
    turns: dict[str, list[float]] = {library: [] for library in contenders}
    for _ in range(case.turns):
        for library, contender in contenders.items():
            turns[library].append(contender.take_turn())
    for library, contender in contenders.items():
        contender.take_turn()  # In this last turn it finishes, and writes its result.
        result = json.loads((contender.folder / "result.json").read_text())
        ratios = [
            ratio(turns[peer], turns[library]) if peer in turns and "sotarl" in library else ""
            for peer in ("sb3", "sbx", "rltools")
        ]
        costs = f"{result['start_up']:.1f}", f"{result['compile']:.1f}", f"{result['memory']:,.0f}"
        algorithm, _, variant = name.partition("-")
        title = f"{algorithm.upper()}, {VARIANTS.get(variant, variant)}" if variant else algorithm.upper()
        in_contrib = library == "sb3" and case.contrib_class
        print_row(
            title,
            "SB3-contrib" if in_contrib else NAMES[library],
            rate(case.turn, turns[library]),
            *ratios,
            *costs,
        )


def main() -> None:
    parser = command_line(__doc__, CASES)
    parser.add_argument("--cold", action="store_true", help="give sotarl an empty compile cache")
    options = parser.parse_args()
    costs = ["Start-up, s", "Compile, s", "Peak memory, MB"]
    print_header(["Case", "Library"], ["Frames/s", "To SB3", "To SBX", "To RLtools", *costs])
    for name in options.cases:
        with pinned(), tempfile.TemporaryDirectory() as folder:
            compare(name, Path(folder), options.cold)


if __name__ == "__main__":
    main()
