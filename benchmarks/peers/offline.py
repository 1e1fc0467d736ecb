"""Times offline updates beside d3rlpy's, on one core and one random dataset of HalfCheetah's sizes."""

import argparse
import contextlib
import functools
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

import sotarl
from benchmarks.loops import COMPILED, EAGER, open_loop
from benchmarks.method import command_line, pinned, print_header, print_row, rate, ratio, take_turns
from benchmarks.peers.contender import ROOT, Contender
from sotarl.deploy.estimate import Scorer, open_candidates


class Case(NamedTuple):
    title: str
    script: str
    updates: int  # In one call. It is even where every second one updates the actor.
    overrides: tuple[str, ...] = ()


CASES = {
    "iql": Case("IQL", "iql_offline", 8),
    "td3_bc": Case("TD3+BC", "td3_bc", 8),
    "cql": Case(
        "CQL", "cql_offline", 1, ("loss.num_random=10", "loss.with_lagrange=false", "loss.cloning_steps=0")
    ),
    "bc": Case("BC", "bc", 32, ("env.normalize_observation=false",)),
    "rebrac": Case("ReBRAC", "rebrac", 8),
    "estimate": Case("`sotarl estimate`", "bc", 16, ("network.layer_norm=false",)),
}
ENV = "HalfCheetah-v5"
SETTINGS = ["device=cpu", "network.hidden_sizes=[256,256]", "optim.batch_size=256"]
D3RLPY = ROOT / ".venv-d3rlpy/bin/python"
STEPS = 100_000
EPISODE = 1_000


def write_dataset(path: Path) -> None:
    random = np.random.default_rng(0)
    np.savez(
        path,
        observations=random.standard_normal((STEPS, 17), np.float32),
        actions=2 * random.random((STEPS, 6), np.float32) - 1,
        rewards=random.standard_normal(STEPS, np.float32),
        terminals=np.zeros(STEPS, bool),
        timeouts=np.arange(STEPS) % EPISODE == EPISODE - 1,
    )


def training_updates(case: Case, overrides: list[str], cleanup: contextlib.ExitStack) -> Callable[[], object]:
    learner = open_loop(case.script, [f"env.name={ENV}", *overrides], cleanup).learner
    return functools.partial(learner.run, 0, case.updates)


def estimating_updates(case: Case, overrides: list[str], dataset: Path) -> Callable[[], object]:
    """The policy is hardly trained, which does not change the work."""
    config = {"env.name": ENV, "device": "cpu", "optim.gradient_steps": 1, "logger.num_test_episodes": 0}
    with contextlib.redirect_stdout(sys.stderr):
        run = sotarl.train(case.script, config, dataset=dataset, folder=dataset.with_name("policy"))
        (candidate,) = open_candidates([str(run.folder)], overrides)
        update = Scorer(candidate).estimator.update
    return lambda: [update() for _ in range(case.updates)]


def measure(name: str, dataset: Path, options: argparse.Namespace) -> list[str]:
    case = CASES[name]
    contenders = {}
    modes = {"eager": EAGER} | ({} if options.eager else {"compiled": COMPILED})
    with contextlib.ExitStack() as cleanup:
        for mode, keys in modes.items():
            overrides = [*SETTINGS, *case.overrides, *keys]
            if name == "estimate":
                contenders[mode] = estimating_updates(case, overrides, dataset)
            else:
                overrides.append(f"replay_buffer.dataset='{dataset}'")
                contenders[mode] = training_updates(case, overrides, cleanup)
        with pinned():
            command = [
                str(D3RLPY),
                "-m",
                "benchmarks.peers.d3rlpy_updates",
                name,
                str(dataset),
                str(case.updates),
            ]
            peer = Contender(command, dataset.with_name(name))
            cleanup.enter_context(peer.process)
            contenders["d3rlpy"] = peer.take_turn
            for call in contenders.values():
                call()
            turns = take_turns(contenders, options.seconds)
    speeds = [
        rate(case.updates, turns[each]) if each in turns else "" for each in ("eager", "compiled", "d3rlpy")
    ]
    return [case.title, *speeds, ratio(turns["d3rlpy"], turns.get("compiled", turns["eager"]))]


def main() -> None:
    parser = command_line(__doc__, CASES)
    parser.add_argument("--eager", action="store_true", help="leave out our compiled update")
    parser.add_argument("--seconds", type=float, default=2.0, help="for each contender")
    options = parser.parse_args()
    if not D3RLPY.exists():
        parser.error(f"{D3RLPY} is missing. `make bench-offline` builds it.")
    print_header(
        ["Update"], [*(f"{name}, updates/s" for name in ("Eager", "Compiled", "d3rlpy")), "To d3rlpy"]
    )
    with tempfile.TemporaryDirectory() as folder:
        dataset = Path(folder, "random.npz")
        write_dataset(dataset)
        for name in options.cases:
            print_row(*measure(name, dataset, options))


if __name__ == "__main__":
    main()
