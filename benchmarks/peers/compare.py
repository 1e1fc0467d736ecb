"""Runs sotarl, Stable-Baselines3 and SBX in turn on one pinned Linux core, and prints a table."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from cases import CASES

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


def measure(case: str, library: str, cold: bool) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        variables = os.environ | ONE_THREAD | ({"TORCHINDUCTOR_CACHE_DIR": f"{folder}/cache"} if cold else {})
        command = [
            sys.executable,
            str(Path(__file__).resolve().with_name("measure.py")),
            case,
            library,
            str(time.time()),
        ]
        result = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
        if result.returncode:
            sys.exit(f"{NAMES[library]} failed on {case}:\n{result.stderr}")
        return json.loads(Path(folder, "result.json").read_text())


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
        results = {library: measure(name, library, arguments.cold) for library in CASES[name].libraries}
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
