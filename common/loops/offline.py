"""Update on samples from a fixed dataset."""

from typing import Any

from sotarl.common.agent import OffPolicyAgent
from sotarl.common.batches.choice import make_batches
from sotarl.common.compile.compiler import Compiler
from sotarl.common.datasets.dataset import Dataset
from sotarl.common.loops.base import Loop
from sotarl.common.loops.updates import SampledUpdates
from sotarl.common.timing import timeit

# Schedules move once in this many updates.
UPDATES_IN_A_ROUND = 16


class OfflineLoop(Loop):
    def __init__(
        self, cfg: Any, agent: OffPolicyAgent, compiler: Compiler, collector: None, dataset: Dataset
    ) -> None:
        super().__init__(cfg, agent, compiler, collector, dataset)
        batches = make_batches(cfg, agent, dataset)
        self.learner = SampledUpdates(agent, batches, compiler)
        self.validation = None
        if dataset.held_out:
            from sotarl.common.loops.validation import Validation

            self.validation = Validation(agent, batches, dataset)

    @property
    def step(self) -> int:
        return self.updates

    def iterate(self) -> None:
        update_offline(self)

    def pop_metrics(self) -> dict[str, float]:
        metrics = super().pop_metrics()
        if self.validation is None:
            return metrics
        with timeit("validation"):
            return metrics | self.validation.metrics()


def update_offline(loop: Loop) -> None:
    """A round of updates, which ends early where the run must log, evaluate, save or finish."""
    cfg = loop.cfg
    done = loop.updates
    intervals = (UPDATES_IN_A_ROUND, cfg.logger.log_iter, cfg.logger.eval_iter, cfg.checkpoint.interval)
    to_next_stop = min(interval - done % interval for interval in intervals)
    count = min(cfg.optim.gradient_steps - done, to_next_stop)
    loop.advance_schedules(done - done % UPDATES_IN_A_ROUND)
    with timeit("update"):
        loop.run_updates(count)
