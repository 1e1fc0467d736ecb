"""Trains on the PushT demonstrations, and prints a table of the scores on new episodes.

    python -m benchmarks.pusht DEMONSTRATIONS.parquet --folder results/pusht

It needs gym-pusht 0.1.8 with pymunk<7. docs/demonstrations.md says where the data is published. The file
is a table with the columns episode, obs_0 to obs_4, action_0 and action_1. An episode's score is its best
reward, and it succeeds if the block covers 95% of its goal.
"""

import argparse
import statistics
from pathlib import Path

import gymnasium
import numpy as np

import sotarl

ENV = "gym_pusht:gym_pusht/PushT-v0"
FIRST_EPISODE_SEED = 100_000


def play(policy: sotarl.Policy, episodes: int, first_seed: int, sample: bool = False) -> tuple[float, float]:
    """The mean score and the share of successes. The episodes run side by side."""
    envs = [gymnasium.make(ENV, obs_type="state", disable_env_checker=True) for _ in range(episodes)]
    observations = np.stack([env.reset(seed=first_seed + row)[0] for row, env in enumerate(envs)])
    best = np.zeros(episodes)
    has_succeeded = np.zeros(episodes, bool)
    is_running = np.ones(episodes, bool)
    policy.reset()
    while is_running.any():
        actions = policy.batch(observations, sample=sample)
        for row in np.flatnonzero(is_running):
            observations[row], reward, terminated, truncated, info = envs[row].step(actions[row])
            best[row] = max(best[row], reward)
            has_succeeded[row] = info["is_success"]
            is_running[row] = not (terminated or truncated)
    return best.mean(), has_succeeded.mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--folder", type=Path, default=Path("results/pusht"), help="holds the runs")
    parser.add_argument("--scripts", nargs="+", default=["flow_bc", "bc"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--episodes", type=int, default=100)
    parser.add_argument("--file", default="policy.pt", choices=["policy.pt", "best_policy.pt"])
    arguments = parser.parse_args()
    lines = [
        "| Preset | Score | Each seed | Success | Each seed | CPU minutes |",
        "|---|--:|---|--:|---|--:|",
    ]
    for script in arguments.scripts:
        results = []
        for seed in arguments.seeds:
            config = {"preset": f"{script}/small", "seed": seed}
            folder = arguments.folder / f"{script}-{seed}"
            run = sotarl.train(script, config, dataset=arguments.dataset, folder=folder)
            policy = sotarl.load_policy(folder / arguments.file)
            first_seed = FIRST_EPISODE_SEED + seed * arguments.episodes
            results.append((*play(policy, arguments.episodes, first_seed), run.metrics[-1]["time/cpu"] / 60))
        scores, successes, minutes = zip(*results, strict=True)
        cells = [f"{script}/small"]
        for values, form in (scores, "{:.3f}"), (successes, "{:.0%}"):
            cells += [form.format(statistics.fmean(values)), "; ".join(map(form.format, values))]
        lines.append(f"| {' | '.join(cells)} | {statistics.fmean(minutes):.1f} |")
    print("\n".join(lines))


if __name__ == "__main__":
    main()
