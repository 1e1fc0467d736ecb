"""How much collector.mode=async gains over inline, with an env whose step waits as long as an update takes.

If collecting and updating overlap perfectly, the ratio is 2.
"""

import argparse
import contextlib
import time
from collections.abc import Callable
from typing import Any

import gymnasium

from benchmarks.loops import EAGER, open_loop
from benchmarks.method import pinned, print_header, print_row, rate, ratio, seconds_per_call, take_turns
from sotarl.common.loops.async_collector import FEWEST_CHUNK_FRAMES as CHUNK

DEFAULTS = [*EAGER, "device=cpu", f"collector.init_random_frames={CHUNK}", "optim.utd_ratio=1"]


class Wait(gymnasium.Wrapper):
    """Like a simulator or a robot elsewhere, it takes time but no CPU."""

    def __init__(self, env: gymnasium.Env, seconds: float) -> None:
        super().__init__(env)
        self.seconds = seconds

    def step(self, action: Any) -> Any:
        time.sleep(self.seconds)
        return self.env.step(action)


def warm_loop(script: str, overrides: list[str], cleanup: contextlib.ExitStack) -> Any:
    loop = open_loop(script, DEFAULTS + overrides, cleanup)
    while not loop.updates:
        loop.iterate()
    return loop


def chunk_of(loop: Any) -> Callable[[], object]:
    """As many steps as the async worker hands over at once."""
    return lambda: [loop.iterate() for _ in range(CHUNK)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("script", nargs="?", default="sac")
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    options = parser.parse_args()
    script = options.script
    overrides = options.overrides
    with pinned(2), contextlib.ExitStack() as cleanup:
        plain = warm_loop(script, overrides, cleanup)
        period = plain.agent.delay or 1
        wait = seconds_per_call(lambda: plain.learner.run(0, period), 1.0) / period
        overrides.append(f"env.wrappers=[{{benchmarks.collection.overlap.Wait:{{seconds:{wait:.6f}}}}}]")
        modes = {
            mode: chunk_of(warm_loop(script, [*overrides, f"collector.mode={mode}"], cleanup))
            for mode in ("inline", "async")
        }
        turns = take_turns(modes, seconds=3.0, rounds=3, lead_in=1)
    speeds = [rate(CHUNK * plain.cfg.env_count, seconds) for seconds in turns.values()]
    print_header(
        ["Script"], ["Update and wait, ms", "Inline, frames/s", "Async, frames/s", "Async to inline"]
    )
    print_row(script, f"{1000 * wait:.2f}", *speeds, ratio(turns["inline"], turns["async"]))


if __name__ == "__main__":
    main()
