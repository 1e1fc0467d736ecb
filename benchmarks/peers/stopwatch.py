"""One clock for every library: it sits in the env, so it sees the whole loop."""

import time
from typing import Any, ClassVar

import gymnasium


class Stopwatch(gymnasium.Wrapper):
    """Counts frames over all of a process's envs, and notes the time at those in `times`."""

    frames = 0
    times: ClassVar[dict[int, float]] = {}

    def step(self, action: Any) -> Any:
        Stopwatch.frames += 1
        if Stopwatch.frames in self.times:
            self.times[Stopwatch.frames] = time.time()
        return self.env.step(action)
