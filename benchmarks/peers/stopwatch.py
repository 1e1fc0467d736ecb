"""One clock for every library: it sits in the env, so a turn covers the whole loop."""

import sys
import time
from typing import Any

import gymnasium

WAITING = "waiting for a turn"


def wait_for_turn() -> bool:
    """False once there will be no more."""
    print(WAITING, flush=True)
    return bool(sys.stdin.readline())


class Stopwatch(gymnasium.Wrapper):
    """Counts frames over all of a process's envs. At each of `stops`, it waits for its next turn."""

    frames = 0
    stops = range(0)
    first_frame_at = 0.0
    at_stop = wait_for_turn

    def step(self, action: Any) -> Any:
        self.count_frame()
        return self.env.step(action)

    @classmethod
    def count_frame(cls) -> None:
        cls.frames += 1
        if cls.frames == 1:
            cls.first_frame_at = time.time()
        if cls.frames in cls.stops and not cls.at_stop():
            sys.exit("The benchmark has stopped.")
