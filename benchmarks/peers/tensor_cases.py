"""PPO's settings on envs that step inside the graph. Both networks are 2x64, and nothing is normalised."""

import json
import sys
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.peers.stopwatch import wait_for_turn

TURNS = 10


class Case(NamedTuple):
    env: str
    envs: int
    steps: int  # Of each env, in a rollout.
    epochs: int
    minibatch: int
    activation: str
    rollouts_in_a_turn: int

    @property
    def rollout(self) -> int:
        return self.envs * self.steps

    @property
    def turn(self) -> int:
        return self.rollout * self.rollouts_in_a_turn


PEER_CASES = {
    "cartpole": Case("CartPole-v1", 64, 64, 4, 1024, "tanh", 20),
    "pendulum": Case("Pendulum-v1", 4, 1024, 2, 256, "relu", 20),
}
SCALING_CASES = {
    "400": Case("CartPole-v1", 400, 32, 4, 1280, "tanh", 10),
    "4000": Case("CartPole-v1", 4000, 32, 4, 1280, "tanh", 1),
}
CASES = PEER_CASES | SCALING_CASES


class TurnClock:
    """Notes the CPU seconds of each turn. Compiling comes before the first call, and is left out."""

    def __init__(self) -> None:
        self.seconds: list[float] = []
        self.started: float | None = None

    def end_turn(self) -> None:
        if self.started is not None:
            self.seconds.append(time.process_time() - self.started)
        if not wait_for_turn():
            sys.exit("The benchmark has stopped.")
        self.started = time.process_time()

    def write_result(self, **figures: float) -> None:
        Path("result.json").write_text(json.dumps({"seconds": self.seconds, **figures}))
