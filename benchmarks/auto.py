"""`auto` against Stable-Baselines3's default PPO, with the same minutes, on five envs that we did not write.

The envs were chosen before any was run. It needs:
    pip install stable-baselines3 highway-env flappy-bird-gymnasium popgym mobile-env gym-pusht 'pymunk<7'
From the repository's root: python -m benchmarks.auto --minutes 10 --seeds 0 1 2 --publish
Results that the folder holds already are kept.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

START = time.monotonic()  # Both contenders pay for their imports.
ENVS = (
    "highway_env:highway-fast-v0",
    "flappy_bird_gymnasium:FlappyBird-v0",
    "popgym:popgym-RepeatPreviousEasy-v0",
    "mobile_env:mobile-small-central-v0",
    "gym_pusht:gym_pusht/PushT-v0",
)
EPISODES, FIRST_SEED, MOST_STEPS = 20, 1_000_000, 3_000
PAGE = Path(__file__).parents[1] / "docs/auto.md"


def returns_of(act, name: str, reset=lambda: None) -> list[float]:
    """On the plain env, in a loop that shares no code with either contender."""
    import gymnasium

    env = gymnasium.make(name)
    returns = []
    for seed in range(FIRST_SEED, FIRST_SEED + EPISODES):
        observation, _ = env.reset(seed=seed)
        env.action_space.seed(seed)
        reset()
        returns.append(0.0)
        for _ in range(MOST_STEPS):
            observation, reward, terminated, truncated, _ = env.step(act(observation))
            returns[-1] += float(reward)
            if terminated or truncated:
                break
    return returns


def auto(name: str, minutes: float, seed: int, folder: Path) -> dict:
    import sotarl

    train = sotarl.train
    left = minutes - (time.monotonic() - START) / 60
    run = train("auto", {"stop.minutes": left, "seed": seed}, env=name, folder=folder)
    seconds = time.monotonic() - START
    search = json.loads((folder / "auto.json").read_text())
    setting = search["plan"]["candidates"][search["winner"]]["label"]
    return {"seconds": seconds, "setting": setting, "returns": returns_of(run.policy, name, run.policy.reset)}


def sb3(name: str, minutes: float, seed: int, folder: Path) -> dict:
    """It gets the better of its greedy and its sampled play, as seen on these very episodes."""
    import gymnasium
    from stable_baselines3 import PPO

    model = PPO("MlpPolicy", gymnasium.make(name), seed=seed, device="cpu")
    model.learn(10**12, callback=lambda *_: time.monotonic() - START < 60 * minutes)
    seconds = time.monotonic() - START
    both = [returns_of(lambda x, d=d: model.predict(x, deterministic=d)[0], name) for d in (True, False)]
    return {"seconds": seconds, "returns": max(both, key=sum)}


def result(contender: str, name: str, minutes: float, seed: int, folder: Path) -> dict:
    """From a new process on one core, with an empty compile cache."""
    path = folder / f"{contender}-{re.sub(r'[^A-Za-z0-9]', '_', name)}-{minutes:g}-{seed}.json"
    if not path.exists():
        words = ["--one", contender, name, str(minutes), str(seed), str(path)]
        core = str(max(os.sched_getaffinity(0)))
        with tempfile.TemporaryDirectory() as cache, Path(f"{path}.log").open("w") as log:
            variables = os.environ | {"OMP_NUM_THREADS": "1", "TORCHINDUCTOR_CACHE_DIR": cache}
            command = ["taskset", "-c", core, sys.executable, "-m", "benchmarks.auto", *words]
            subprocess.run(command, env=variables, stdout=log, stderr=log, check=True)
    return json.loads(path.read_text())


def row(name: str, ours: list[dict], theirs: list[dict]) -> str:
    from scipy import stats

    returns = [[value for run in runs for value in run["returns"]] for runs in (ours, theirs)]
    lead = [mine - other for mine, other in zip(*returns, strict=True)]
    margin = stats.t.ppf(0.975, len(lead) - 1) * stats.sem(lead)
    low, high = statistics.fmean(lead) - margin, statistics.fmean(lead) + margin
    outcome = "ahead" if low > 0 else "behind" if high < 0 else "level"
    means = ["; ".join(f"{statistics.fmean(run['returns']):.3g}" for run in runs) for runs in (ours, theirs)]
    settings = "; ".join(dict.fromkeys(f"`{run['setting']}`" for run in ours))
    longest = max(run["seconds"] for run in ours)
    cells = [
        name.rpartition(":")[2],
        *means,
        f"{outcome} [{low:.3g}, {high:.3g}]",
        f"{longest:.0f}",
        settings,
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--folder", type=Path, default=Path("runs/auto"))
    parser.add_argument("--publish", action="store_true", help="write the table into docs/auto.md")
    parser.add_argument("--one", nargs=5, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.one:
        contender, name, minutes, seed, path = arguments.one
        found = {"auto": auto, "sb3": sb3}[contender](name, float(minutes), int(seed), Path(f"{path}.run"))
        Path(path).write_text(json.dumps(found))
        return

    minutes, seeds = arguments.minutes, arguments.seeds
    arguments.folder.mkdir(parents=True, exist_ok=True)
    lines = [
        f"From `python -m benchmarks.auto --minutes {minutes:g} --seeds {' '.join(map(str, seeds))}`.",
        "",
        "| Env | `auto` | SB3's PPO | Lead, with its 95% interval | `auto`'s seconds | Its choice |",
        "| --- | --: | --: | --- | --: | --- |",
    ]
    for name in ENVS:
        runs = [
            [result(who, name, minutes, seed, arguments.folder) for seed in seeds] for who in ("auto", "sb3")
        ]
        lines.append(row(name, *runs))
    table = "\n".join(lines)
    print(table)
    if arguments.publish:
        marks = r"(<!-- against-sb3 -->\n).*?(<!-- /against-sb3 -->)"
        PAGE.write_text(re.sub(marks, lambda x: f"{x[1]}{table}\n{x[2]}", PAGE.read_text(), flags=re.DOTALL))


if __name__ == "__main__":
    main()
