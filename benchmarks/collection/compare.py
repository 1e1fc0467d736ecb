"""Times collection on HalfCheetah with SAC's policy, beside TorchRL's collectors and the bare env."""

import argparse
import contextlib
import statistics
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from benchmarks.collection.torchrl_collectors import COLLECTORS, torchrl_batches
from benchmarks.loops import EAGER, open_loop
from benchmarks.method import command_line, pinned, print_header, print_row, rate, ratio, take_turns
from sotarl.common.compile.compiler import Compiler
from sotarl.common.envs.make import make_single_env
from sotarl.common.loops.collector import Collector

Batch = Callable[[], object]


class Case(NamedTuple):
    source: str
    mode: str
    envs: int
    cores: int


SOURCES = {
    "states": ["collector.frames_per_batch=256"],
    "pixels": ["collector.frames_per_batch=32", "env.from_pixels=true", "env.frame_stack=1"],
}
CASES = {
    f"{source}-{mode}": Case(source, mode, envs, cores)
    for source in SOURCES
    for mode, envs, cores in [("inline", 1, 1), ("parallel", 2, 2), ("async", 1, 2)]
}
CASES["states-parallel-16"] = Case("states", "parallel", 16, 2)
SETTINGS = [*EAGER, "device=cpu", "collector.init_random_frames=0", "replay_buffer.size=10000"]


def our_batches(loop: Any, collector: Any) -> Batch:
    """The frames go into the replay buffer, where TorchRL's are only stacked."""

    def collect() -> None:
        for _ in range(loop.cfg.collector.frames_per_batch // loop.cfg.env_count):
            loop.replay.add(collector.step())

    return collect


def compiled_collector(loop: Any) -> Collector:
    """Only the acting step is compiled, as no update runs here."""
    switched_on = loop.cfg.compile.model_copy(update={"compile": True})
    compiler = Compiler(loop.cfg.model_copy(update={"compile": switched_on}), loop.agent)
    collector = Collector(loop.agent, loop.collector.envs, compiler)
    compiler.finish()
    return collector


def bare_batches(cfg: Any, cleanup: contextlib.ExitStack) -> Batch:
    """One env in this process, with random actions drawn beforehand."""
    env: Any = cleanup.enter_context(make_single_env(cfg.env))
    env.reset(seed=0)
    actions = np.random.default_rng(0).uniform(
        -1, 1, (cfg.collector.frames_per_batch, *env.action_space.shape)
    )

    def collect() -> None:
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()

    return collect


def measure(case: Case, options: argparse.Namespace) -> list[str]:
    layout = [f"collector.mode={case.mode}", f"collector.env_per_collector={case.envs}"]
    with pinned(case.cores), contextlib.ExitStack() as cleanup:
        loop = open_loop("sac", [*SETTINGS, *SOURCES[case.source], *layout], cleanup)
        ours = {"eager": our_batches(loop, loop.collector)}
        if case.mode != "async" and not options.eager:  # The async worker always acts eagerly.
            ours["compiled"] = our_batches(loop, compiled_collector(loop))
        peers = {"TorchRL eager": torchrl_batches(loop.agent, False, cleanup)}
        if options.torchrl == "both":
            peers["TorchRL compiled"] = torchrl_batches(loop.agent, True, cleanup)
        contenders = ours | peers | {"bare": bare_batches(loop.cfg, cleanup)}
        for collect in contenders.values():
            collect()
        lead_in = 2 if case.mode == "async" else 0
        turns = take_turns(contenders, options.seconds, rounds=5, lead_in=lead_in)

    speeds = {name: rate(loop.cfg.collector.frames_per_batch, seconds) for name, seconds in turns.items()}
    peer, *slower = sorted(peers, key=lambda name: statistics.median(turns[name]))
    other = f"{slower[0]}: {speeds[slower[0]]}" if slower else "the only one tried"
    best = turns.get("compiled", turns["eager"])
    return [
        *map(str, case),
        *(speeds.get(name, "") for name in ("eager", "compiled", peer, "bare")),
        *(ratio(turns[name], best) for name in (peer, "bare")),
        f"`{COLLECTORS[case.mode].__name__}`, {peer} ({other})".replace("TorchRL ", ""),
    ]


def main() -> None:
    parser = command_line(__doc__, CASES)
    parser.add_argument("--eager", action="store_true", help="leave out our compiled acting step")
    parser.add_argument("--torchrl", choices=["eager", "both"], default="eager", help="both compiles it too")
    parser.add_argument("--seconds", type=float, default=1.5, help="for each contender")
    options = parser.parse_args()
    speeds = [f"{name}, frames/s" for name in ("Eager", "Compiled", "TorchRL", "One bare env")]
    print_header(["From", "Mode"], ["Envs", "Cores", *speeds, "To TorchRL", "To bare"], "TorchRL's mode")
    for name in options.cases:
        print_row(*measure(CASES[name], options))


if __name__ == "__main__":
    main()
