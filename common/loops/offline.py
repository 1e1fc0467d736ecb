"""Update on samples from a fixed dataset."""

from typing import Any

from sotarl.common.agent import OffPolicyAgent
from sotarl.common.batches.base import Batches
from sotarl.common.compile.compiler import Compiler
from sotarl.common.loops.base import Loop
from sotarl.common.loops.updates import SampledUpdates
from sotarl.common.timing import timeit

# Schedules move, and metrics are read, once in this many updates.
ROUND = 16


class OfflineLoop(Loop):
    def __init__(self, cfg: Any, agent: OffPolicyAgent, batches: Batches, compiler: Compiler) -> None:
        super().__init__(cfg, agent, None)
        self.cfg = cfg
        self.learner = SampledUpdates(agent, batches, compiler)

    @property
    def step(self) -> int:
        return self.updates

    def iterate(self) -> None:
        update_offline(self, self.learner, self.cfg)


def update_offline(loop: Loop, learner: SampledUpdates, cfg: Any) -> None:
    """A round of updates, which ends early where the run must log, evaluate, save or finish."""
    done = loop.updates
    stops = ROUND, cfg.logger.log_iter, cfg.logger.eval_iter, cfg.checkpoint.interval
    count = min(cfg.optim.gradient_steps - done, *(stop - done % stop for stop in stops))
    loop.advance_schedules(done - done % ROUND)
    with timeit("update"):
        loop.updates += count
        loop.record(learner.run(done, count))
