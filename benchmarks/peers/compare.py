"""Runs sotarl, Stable-Baselines3 and SBX in turn on one pinned Linux core, and prints a table."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from cases import CASES, TURNS
from stopwatch import WAITING

NAMES = {
    "sotarl": "sotarl, compiled",
    "sotarl-eager": "sotarl, eager",
    "sb3": "Stable-Baselines3",
    "sbx": "SBX",
}
ONE_THREAD = {
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "JAX_PLATFORMS": "cpu",
    "CUDA_VISIBLE_DEVICES": "",
}


class Contender:
    """A training process that runs only during its turns. Its first is its start-up."""

    def __init__(self, case: str, library: str, folder: Path, cold: bool) -> None:
        folder.mkdir()
        self.folder = folder
        script = Path(__file__).resolve().with_name("measure.py")
        cache = {"TORCHINDUCTOR_CACHE_DIR": str(folder / "cache")} if cold else {}
        with (folder / "errors.txt").open("w") as errors:
            self.process: Any = subprocess.Popen(
                [sys.executable, str(script), case, library, str(time.time())],
                cwd=folder,
                env=os.environ | ONE_THREAD | cache,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
            )
        self._wait()

    def take_turn(self) -> None:
        print(file=self.process.stdin, flush=True)
        self._wait()

    def _wait(self) -> None:
        if not any(WAITING in line for line in self.process.stdout) and self.process.wait():
            sys.exit(f"{self.folder.name} failed:\n{(self.folder / 'errors.txt').read_text()}")


def measure(case: str, cold: bool) -> dict[str, dict[str, float]]:
    """Short turns, so that a machine whose speed drifts treats every library alike."""
    with tempfile.TemporaryDirectory() as folder:
        contenders = {name: Contender(case, name, Path(folder, name), cold) for name in CASES[case].libraries}
        for _ in range(TURNS + 1):  # In the last, each process finishes.
            for contender in contenders.values():
                contender.take_turn()
        return {name: json.loads(Path(folder, name, "result.json").read_text()) for name in contenders}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--core", type=int, default=max(os.sched_getaffinity(0)))
    parser.add_argument("--cold", action="store_true", help="give sotarl an empty compile cache")
    arguments = parser.parse_args()
    os.sched_setaffinity(0, {arguments.core})  # The measured processes inherit it.

    print("| Case | Library | Frames/s | To SB3 | To SBX | Start-up, s | Compile, s | Peak memory, MB |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    for name in arguments.cases:
        results = measure(name, arguments.cold)
        for library, result in results.items():
            ratios = [
                f"{result['speed'] / results[peer]['speed']:.2f}x"
                if peer in results and "sotarl" in library
                else ""
                for peer in ("sb3", "sbx")
            ]
            cells = [name.upper(), NAMES[library], f"{result['speed']:,.0f}", *ratios]
            cells += [f"{result['start_up']:.1f}", f"{result['compile']:.1f}", f"{result['memory']:,.0f}"]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
