"""PPO on HalfCheetah as one rank and as two, and the time of an all-reduce. docs/scaling.md has the method.

The two ranks share one rank's envs, rollout and minibatch, so both runs make the same updates.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

ENVS = 16
ROLLOUT = 4096
MINIBATCH = 1024
ALL_REDUCE_SIZES = (2, 12_000, 1_000_000)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=50 * ROLLOUT)
    parser.add_argument("--seeds", type=int, nargs="+", default=[10, 11, 12])
    parser.add_argument("--out", type=Path, default=Path("results/ranks"), help="a new folder for the runs")
    parser.add_argument("--all-reduce", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.all_reduce:
        return print_all_reduce_times()

    results: dict[int, list[tuple[float, float]]] = {1: [], 2: []}
    for seed in arguments.seeds:
        for count, runs in results.items():
            runs.append(train(count, seed, arguments.frames, arguments.out / f"{count}-{seed}"))
    speeds = {count: statistics.median(speed for speed, _ in runs) for count, runs in results.items()}
    print("| Ranks | Frames a second | Ratio | Each seed's return |\n|--:|--:|--:|---|")
    for count, runs in results.items():
        returns = "; ".join(f"{score:,.0f}" for _, score in runs)
        print(f"| {count} | {speeds[count]:,.0f} | {speeds[count] / speeds[1]:.2f}x | {returns} |")
    print(flush=True)
    launch(2, [__file__, "--all-reduce"], quiet=False)


def train(count: int, seed: int, frames: int, folder: Path) -> tuple[float, float]:
    """The median speed of the rows that have no evaluation, and the final return."""
    keys = {
        "preset": "ppo/halfcheetah",
        "seed": seed,
        "compile.compile": "true",
        "collector.total_frames": frames,
        "collector.env_per_collector": ENVS // count,
        "collector.frames_per_batch": ROLLOUT // count,
        "optim.batch_size": MINIBATCH // count,
        "optim.epochs": 10,
        "optim.lr": 1e-3,
        "logger.log_iter": 2 * ROLLOUT,
        "logger.eval_iter": frames,
        "logger.num_test_episodes": 5,
        "hydra.run.dir": folder,
    }
    script = Path(__file__).parents[1] / "sota-implementations/ppo/ppo.py"
    launch(count, [str(script), *(f"{key}={value}" for key, value in keys.items())], quiet=True)
    rows = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    return statistics.median(row["time/speed"] for row in rows[1:-1]), rows[-1]["eval/reward"]


def launch(count: int, words: list[str], quiet: bool) -> None:
    options = ["--nnodes=1", f"--nproc-per-node={count}", "--master-addr=127.0.0.1"]
    variables = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-m", "torch.distributed.run", *options, *words]
    result = subprocess.run(command, env=variables, capture_output=quiet, text=True)
    if result.returncode:
        sys.exit(result.stderr or "A rank failed.")


def print_all_reduce_times() -> None:
    import torch
    from torch import distributed

    distributed.init_process_group("gloo")
    lines = ["| Floats | One all-reduce by gloo, ms |", "|--:|--:|"]
    for size in ALL_REDUCE_SIZES:
        values = torch.zeros(size)
        start = time.perf_counter()
        for _ in range(200):
            distributed.all_reduce(values)
        lines.append(f"| {size:,} | {1000 * (time.perf_counter() - start) / 200:.2f} |")
    if distributed.get_rank() == 0:
        print("\n".join(lines))
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
