"""Times commands from their launch, on one core: to SAC's first update, and to a solved Pendulum.

They run one after another, so changes in the machine's speed affect them.
"""

import functools
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.method import command_line, pinned, print_header, print_row
from benchmarks.peers.contender import ROOT, environment

SOLVED = -200
SCRIPT = (sys.executable, str(ROOT / "sota-implementations/sac/sac.py"))
# It imports torch itself, and pauses Python's garbage collector meanwhile.
COMMAND = (str(Path(sys.executable).with_name("sotarl")), "train", "sac")
Row = dict[str, float]


def watch(
    arguments: list[str],
    folder: Path,
    enough: Callable[[Row], bool] = lambda row: False,
    program: tuple[str, ...] = SCRIPT,
) -> tuple[list[Row], float]:
    """The rows that sac.py logs, each with its `seconds` since the launch, and the seconds until it ends."""
    run = Path(tempfile.mkdtemp(dir=folder), "run")
    command = [*program, *arguments, f"hydra.run.dir={run}"]
    log = run / "metrics.jsonl"
    errors = run.with_name("errors.txt")
    rows = []
    running = True
    launched = time.time()
    with (
        errors.open("w") as output,
        subprocess.Popen(
            command, cwd=run.parent, env=environment(folder), stdout=output, stderr=output
        ) as process,
    ):
        while running:
            time.sleep(0.05)
            running = process.poll() is None
            lines = log.read_text().split("\n")[:-1] if log.exists() else []
            rows += [json.loads(line) | {"seconds": time.time() - launched} for line in lines[len(rows) :]]
            if rows and enough(rows[-1]):
                process.kill()
                return rows, time.time() - launched
    if process.returncode:
        sys.exit(f"sac.py failed:\n{errors.read_text()}")
    return rows, time.time() - launched


def first_update(folder: Path) -> None:
    """The defaults, with a row of metrics just after their 10,000 random frames."""
    launches = {"cold cache": SCRIPT, "warm cache": SCRIPT, "warm cache, by `sotarl train`": COMMAND}
    for name, program in launches.items():
        _, seconds = watch(["logger.log_iter=10001"], folder, lambda row: row["train/updates"] > 0, program)
        print_row("To the first SAC update on HalfCheetah", f"sotarl, {name}", f"{seconds:.1f}", *[""] * 4)


def print_pendulum(library: str, rows: list[Row], seconds: float) -> None:
    scored = [row for row in rows if "eval/reward" in row]
    solved = next((row for row in scored if row["eval/reward"] >= SOLVED), None)
    firsts = [f"{solved['seconds']:.1f}", f"{solved['step']:,}"] if solved else ["never", ""]
    final = f"{scored[-1]['step']:,}", f"{scored[-1]['eval/reward']:.0f}"
    print_row("SAC on Pendulum", library, f"{seconds:.1f}", *final, *firsts)


def pendulum(folder: Path) -> None:
    """The command of `make train`. Its evaluations and saving count."""
    for cache in ("cold", "warm"):
        print_pendulum(f"sotarl, {cache} cache", *watch(["preset=sac/pendulum"], folder))


def pendulum_sb3(folder: Path, frames: int) -> None:
    command = [sys.executable, "-m", "benchmarks.peers.sb3_pendulum", str(frames), str(time.time())]
    output = subprocess.run(command, cwd=folder, env=environment(), stdout=subprocess.PIPE, check=True).stdout
    rows = json.loads(output)
    print_pendulum("Stable-Baselines3", rows, rows[-1]["seconds"])


def main() -> None:
    parser = command_line(__doc__, ["first-update", "pendulum", "pendulum-sb3"])
    parser.add_argument("--sb3-frames", type=int, default=20_000, help="the default is the Zoo's budget")
    options = parser.parse_args()
    cases = {
        "first-update": first_update,
        "pendulum": pendulum,
        "pendulum-sb3": functools.partial(pendulum_sb3, frames=options.sb3_frames),
    }
    firsts = [f"First at {SOLVED}, s", f"First at {SOLVED}, frames"]
    print_header(["Work", "Library"], ["Seconds", "Frames", "Final score", *firsts])
    for name in options.cases:
        with pinned(), tempfile.TemporaryDirectory() as folder:
            cases[name](Path(folder))


if __name__ == "__main__":
    main()
