"""How well `sotarl estimate` ranks ten policies, from poor to expert, against their true returns.

The policies are snapshots of one online run. The data is its best policy with noise, and random play.
"""

import contextlib
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import spearmanr

import sotarl
from benchmarks.method import command_line, print_header, print_row
from sotarl.collect.episodes import Plan, collect
from sotarl.common.run.policy_file import read_policy
from sotarl.deploy.estimate import estimate_policies


class Case(NamedTuple):
    env: str
    script: str
    preset: str
    max_frames: int
    highest_return: float
    snapshot_interval: int


CASES = {
    "pendulum": Case("Pendulum-v1", "sac", "sac/pendulum", 8_000, 0, 200),
    "cartpole": Case("CartPole-v1", "ppo", "ppo/cartpole", 51_200, 500, 256),
}
POLICIES = 10
LOGGED_EPISODES = 200
TRUE_EPISODES = 50


def train_policies(case: Case, seed: int, folder: Path) -> None:
    """Keeps the snapshots whose returns are nearest to ten even steps from the worst to the best."""
    snapshots = folder / "snapshots"
    snapshots.mkdir(parents=True, exist_ok=True)
    latest = folder / "run/policy.pt"

    def keep_snapshot(_: Any = None) -> None:
        if latest.exists():
            shutil.copy(latest, snapshots / f"{read_policy(latest)['step']}.pt")

    config = {
        "preset": case.preset,
        "seed": seed,
        "collector.total_frames": case.max_frames,
        "stop.reward": case.highest_return,
        "logger.log_iter": case.snapshot_interval,
        "logger.eval_iter": case.snapshot_interval,
        "logger.num_test_episodes": 10,
    }
    run = sotarl.train(case.script, config, folder=latest.parent, on_log=keep_snapshot)
    keep_snapshot()
    returns = {row["step"]: row["eval/reward"] for row in run.metrics if "eval/reward" in row}
    for rank, level in enumerate(np.linspace(min(returns.values()), max(returns.values()), POLICIES)):
        step = min(returns, key=lambda step: abs(returns[step] - level))
        del returns[step]
        shutil.copy(snapshots / f"{step}.pt", folder / f"policy_{rank}.pt")


def prepare(case: Case, seed: int, folder: Path) -> None:
    train_policies(case, seed, folder)
    expert = str(folder / "run/best_policy.pt")
    plan = Plan(policy=expert, episodes=LOGGED_EPISODES, steps=None, noise=0.3, random_share=0.5)
    collect(str(folder / "data"), plan, [f"seed={seed}"], None, False)


def measure(case: Case, seed: int, folder: Path, overrides: list[str]) -> list[str]:
    if not (folder / "data").exists():
        prepare(case, seed, folder)
    files = [str(folder / f"policy_{rank}.pt") for rank in range(POLICIES)]
    # Other episodes than those that chose the snapshots.
    scores = [sotarl.evaluate(sotarl.load_policy(file), None, TRUE_EPISODES, seed=seed + 1) for file in files]
    returns = [score["eval/reward"] for score in scores]
    keys = [f"replay_buffer.dataset={folder / 'data'}", f"seed={seed}", *overrides]
    results = list(estimate_policies(files, keys))
    estimates = [result["estimated_return"] for result in results]
    print(*zip(returns, results, strict=True), sep="\n")
    return [
        case.env,
        str(seed),
        f"{min(returns):,.0f} to {max(returns):,.0f}",
        f"{min(estimates):,.0f} to {max(estimates):,.0f}",
        f"{spearmanr(returns, estimates).statistic:.2f}",
        f"{np.mean([result['spread'] or 0 for result in results]):.1f}",
        str(sum(bool(result["warning"]) for result in results)),
    ]


def main() -> None:
    parser = command_line(__doc__, CASES)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--folder", type=Path, help="keeps the policies and the data, to use them again")
    parser.add_argument("--keys", nargs="+", default=[], help="key=value pairs for `sotarl estimate`")
    options = parser.parse_args()
    print_header(
        ["Env", "Seed"], ["True returns", "Estimates, discounted", "Spearman", "Mean spread", "Warnings"]
    )
    with tempfile.TemporaryDirectory() as scratch:
        for seed in options.seeds:
            for name in options.cases:
                folder = (options.folder or Path(scratch)).resolve() / f"{name}_{seed}"
                with contextlib.redirect_stdout(sys.stderr):
                    row = measure(CASES[name], seed, folder, options.keys)
                print_row(*row)


if __name__ == "__main__":
    main()
