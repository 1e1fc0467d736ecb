"""Runs whole training loops of this checkout and of a git revision in turns, compiled, on one core."""

import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.method import command_line, print_header, print_row, rate, ratio, take_turns
from benchmarks.peers.cases import CASES, RELEASE_CASES
from benchmarks.peers.contender import ROOT, environment, side_by_side, training_command
from benchmarks.peers.tensor_cases import PEER_CASES, TURNS

LATEST_RELEASE = "3b83fd0"
LOOP_CASES = RELEASE_CASES | CASES
TENSOR_CASES = {f"tensor-{name}": case for name, case in PEER_CASES.items()}


def check_out(revision: str, folder: Path) -> None:
    archive = subprocess.run(["git", "archive", "--end-of-options", revision], cwd=ROOT, capture_output=True)
    if archive.returncode:
        sys.exit(f"git cannot read the revision {revision}: {archive.stderr.decode().strip()}")
    subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)
    # If the installed checkout were imported, the benchmark would compare it with itself.
    command = [sys.executable, "-c", "import sotarl.common; print(sotarl.common.__file__)"]
    imported = subprocess.check_output(command, cwd=folder, env=environment(checkout=folder), text=True)
    if not Path(imported.strip()).resolve().is_relative_to(folder.resolve()):
        sys.exit(f"Python imports {imported.strip()}, which is not from {revision}.")


def measure(name: str, old_checkout: Path) -> list[str]:
    if name in TENSOR_CASES:
        case = TENSOR_CASES[name]
        command = [sys.executable, "-m", "benchmarks.peers.tensor_ppo", name.removeprefix("tensor-")]
        env, rounds = f"tensor {case.env}", TURNS
    else:
        case = LOOP_CASES[name]
        command = training_command(name, "sotarl")
        env, rounds = case.env, case.turns
    with side_by_side({"new": command, "old": command}, {"old": old_checkout}) as (calls, _):
        # With no seconds to fill, each round is one turn of each.
        turns = take_turns(calls, seconds=0, rounds=rounds)
    speeds = [rate(case.turn, turns[side]) for side in ("new", "old")]
    return [name, env, *speeds, ratio(turns["old"], turns["new"])]


def main() -> None:
    parser = command_line(__doc__, LOOP_CASES | TENSOR_CASES)
    parser.add_argument("--revision", default=LATEST_RELEASE, help="the default is the latest release")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        check_out(options.revision, Path(folder))
        print_header(["Case", "Env"], ["This checkout, frames/s", f"{options.revision}, frames/s", "Ratio"])
        for name in options.cases:
            print_row(*measure(name, Path(folder)))


if __name__ == "__main__":
    main()
