"""Times whole PPO loops on natively batched envs: compiled, on one core, in turns, by CPU time.

`vector` and `inline` are compared with the first release's inline CartPole, and `envpool` with the bare pool.
"""

import contextlib
import functools
import importlib.util
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.collection.ppo_turns import SECONDS_FILE
from benchmarks.method import command_line, pinned, print_header, print_row, rate, ratio
from benchmarks.peers.contender import ROOT, Contender
from benchmarks.peers.release import FIRST_RELEASE, check_out

ENVS = 64
STEPS = 64
TURNS = 10
NEVER = 10**9
SETTINGS = {
    "collector.env_per_collector": ENVS,
    "collector.frames_per_batch": ENVS * STEPS,
    "collector.total_frames": NEVER,
    "optim.epochs": 4,
    "optim.batch_size": 1024,
    "network.hidden_sizes": "[64,64]",
    "network.activation": "tanh",
    "env.normalize_observation": False,
    "env.normalize_reward": False,
    "compile.compile": True,
    "device": "cpu",
    "logger.eval_iter": NEVER,
    "checkpoint.interval": NEVER,
    "hydra.run.dir": "run",
}
CARTPOLE = "env.name=CartPole-v1"
HALFCHEETAH = "HalfCheetah-v5"
# It takes a turn, and returns the CPU seconds for one rollout's frames.
Turn = Callable[[], float]


def training(cleanup: contextlib.ExitStack, rollouts: int, *overrides: str, checkout: Path = ROOT) -> Turn:
    folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory())) / "ppo"
    command = [sys.executable, "-m", "benchmarks.collection.ppo_turns", str(rollouts), *overrides]
    command += [f"{key}={value}" for key, value in SETTINGS.items()]
    contender = Contender(command, folder, checkout=checkout)
    cleanup.enter_context(contender.process)

    def turn() -> float:
        contender.take_turn()
        return float((folder / SECONDS_FILE).read_text()) / rollouts

    return turn


def bare_pool(rollouts: int) -> Turn:
    """With random actions drawn beforehand."""
    import envpool

    pool = envpool.make_gymnasium(HALFCHEETAH, num_envs=ENVS, num_threads=1)
    pool.reset()
    actions = np.random.default_rng(0).uniform(-1, 1, (rollouts * STEPS, ENVS, 6))

    def turn() -> float:
        started = time.process_time()
        for action in actions:
            pool.step(action)
        return (time.process_time() - started) / rollouts

    return turn


def compare(label: str, ours: Turn, other_label: str, other: Turn) -> None:
    our_turns, other_turns = map(list, zip(*[(ours(), other()) for _ in range(TURNS)], strict=True))
    speeds = [rate(ENVS * STEPS, turns) for turns in (our_turns, other_turns)]
    print_row(label, other_label, *speeds, ratio(other_turns, our_turns))


def main() -> None:
    cases = command_line(__doc__, ["vector", "inline", "envpool"]).parse_args().cases
    print_header(["PPO on", "Compared with"], ["Frames/s", "Its frames/s", "Ratio"])
    with pinned(), contextlib.ExitStack() as cleanup:

        @functools.cache
        def release() -> Turn:
            checkout = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
            check_out(FIRST_RELEASE, checkout)
            return training(cleanup, 4, CARTPOLE, checkout=checkout)

        if "vector" in cases:
            ours = training(cleanup, 8, CARTPOLE, "env.library=vector")
            compare("Gymnasium's vector CartPole", ours, f"Inline CartPole at {FIRST_RELEASE}", release())
        if "inline" in cases:
            ours = training(cleanup, 4, CARTPOLE)
            compare("Inline CartPole", ours, f"Inline CartPole at {FIRST_RELEASE}", release())
        if "envpool" in cases and importlib.util.find_spec("envpool") is None:
            print("The EnvPool row needs: pip install '.[envpool]'", file=sys.stderr)
        elif "envpool" in cases:
            ours = training(cleanup, 1, f"env.name={HALFCHEETAH}", "env.library=envpool")
            compare("EnvPool's HalfCheetah", ours, "The bare pool", bare_pool(1))


if __name__ == "__main__":
    main()
