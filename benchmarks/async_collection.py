"""How much collector.mode=async gains over inline, with an env whose step waits as long as an update takes.

Usage: python benchmarks/async_collection.py [script] [key=value ...]. A perfect overlap gives 2.
"""

import contextlib
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import hydra

from sotarl.common.run import launch
from sotarl.common.run.assembly import assemble
from sotarl.common.run.scripts import Script
from sotarl.common.run.validation import validate

ROUNDS, SECONDS_PER_ROUND, WARM_UP_FRAMES = 3, 2.0, 128


class Wait(gymnasium.Wrapper):
    """Like a simulator or a robot elsewhere, it takes time but no CPU."""

    def __init__(self, env: gymnasium.Env, seconds: float) -> None:
        super().__init__(env)
        self.seconds = seconds

    def step(self, action: Any) -> Any:
        time.sleep(self.seconds)
        return self.env.step(action)


def warm_loop(script: str, overrides: list[str], cleanup: contextlib.ExitStack) -> Any:
    agent_type = Script(script).load()
    defaults = ["compile.compile=false", "collector.init_random_frames=64", "optim.utd_ratio=1"]
    with hydra.initialize_config_module("sotarl.configs", version_base="1.3"):
        config = launch.resolve(hydra.compose(script, defaults + overrides), {})
    _, loop, _ = assemble(agent_type, validate(agent_type.config_type, config), cleanup)
    while loop.frames < WARM_UP_FRAMES:
        loop.iterate()
    return loop


def calls_per_second(call: Callable[[], None]) -> float:
    """Over whole multiples of 32 calls, as the async worker hands over that many frames at once."""
    start, calls = time.perf_counter(), 0
    while calls % 32 or time.perf_counter() - start < SECONDS_PER_ROUND:
        call()
        calls += 1
    return calls / (time.perf_counter() - start)


def frames_per_second(loop: Any) -> float:
    for _ in range(32):  # Uses up what a worker collected while the other mode was being timed.
        loop.iterate()
    return calls_per_second(loop.iterate) * loop.cfg.collector.env_per_collector


def main(script: str = "sac", *arguments: str) -> None:
    overrides = list(arguments)
    with contextlib.ExitStack() as cleanup:
        wait = 1 / calls_per_second(warm_loop(script, overrides, cleanup).update)
        overrides.append(f"env.wrappers=[{{{Path(__file__).stem}.Wait:{{seconds:{wait:.6f}}}}}]")
        loops = [
            warm_loop(script, [*overrides, f"collector.mode={mode}"], cleanup) for mode in ("inline", "async")
        ]
        # The modes take turns, so that a busy machine slows both.
        rounds = [[frames_per_second(loop) for loop in loops] for _ in range(ROUNDS)]
    inline, overlapped = map(statistics.median, zip(*rounds, strict=True))
    ratios = sorted(second / first for first, second in rounds)
    print(f"{script}: an update takes {1000 * wait:.2f} ms, and each env step waits as long.")
    print(f"inline {inline:.1f} frames/s, async {overlapped:.1f} frames/s")
    print(
        f"async / inline: {statistics.median(ratios):.2f} (rounds from {ratios[0]:.2f} to {ratios[-1]:.2f})"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
