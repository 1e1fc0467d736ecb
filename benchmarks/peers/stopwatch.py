"""One clock for every library: it sits in the env, so it sees the whole loop."""

import sys
import time
from typing import Any, ClassVar

import gymnasium

WAITING = "waiting for a turn"


class Stopwatch(gymnasium.Wrapper):
    """Counts frames over all of a process's envs. At each of `stops`, it waits for a line on stdin."""

    frames = 0
    stops = range(0)
    first_frame_at = 0.0
    started: ClassVar[list[float]] = []
    stopped: ClassVar[list[float]] = []

    def step(self, action: Any) -> Any:
        Stopwatch.frames += 1
        if Stopwatch.frames == 1:
            Stopwatch.first_frame_at = time.time()
        if Stopwatch.frames in self.stops:
            self.stopped.append(time.perf_counter())
            print(WAITING, flush=True)
            sys.stdin.readline()
            self.started.append(time.perf_counter())
        return self.env.step(action)

    @classmethod
    def seconds_in_turns(cls) -> float:
        return sum(cls.stopped[1:]) - sum(cls.started[:-1])
