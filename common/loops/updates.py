"""An agent's updates as graphs."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import torch
from tensordict import TensorDict
from torch import Tensor

from sotarl.common.agent import Metrics, OffPolicyAgent
from sotarl.common.batches.base import Batches
from sotarl.common.compile.compiler import Compiler
from sotarl.common.timing import timeit


class Update:
    """An update as one graph. Its metrics stay on the device until `metrics` is called."""

    def __init__(
        self, update: Callable[[Any], Metrics], make_batch: Callable[[], Any], compiler: Compiler
    ) -> None:
        """`update` runs in train mode, on what `make_batch` gives in eval mode."""
        self.names: list[str] = []
        self.values = torch.zeros(0)
        train_mode = compiler.agent.train_mode()  # type: ignore[operator]

        def step() -> Tensor:
            batch = make_batch()
            with train_mode:
                metrics = update(batch)
            self.names = list(metrics)
            if not metrics:
                return torch.zeros(0)
            return torch.stack([value.detach().float().reshape(()) for value in metrics.values()])

        self.step = compiler(step)

    def __call__(self) -> None:
        self.values = self.step()

    def metrics(self) -> dict[str, float]:
        return dict(zip(self.names, self.values.tolist(), strict=True))


class SampledUpdates:
    """Updates on drawn batches. A graph holds sampling, losses, gradients, optimisers and targets."""

    def __init__(self, agent: OffPolicyAgent, batches: Batches, compiler: Compiler) -> None:
        self.agent = agent
        self.batches = batches
        self.plain = Update(functools.partial(self._update, delayed=False), batches.sample, compiler)
        if agent.delay is not None:
            self.with_delayed = Update(
                functools.partial(self._update, delayed=True), batches.sample, compiler
            )
        if agent.period is not None:
            self.periodic = Update(agent.periodic_update, batches.sample_periodic, compiler)
        self.later_stages = [
            Update(operator.methodcaller(f"update_{name}"), lambda: agent, compiler)
            for name in agent.stages[1:]
        ]
        # The updates whose metrics are still on the device, each with the number of its latest call.
        self.unread: dict[Update, int] = {}

    def run(self, done: int, count: int) -> None:
        """Runs `count` updates after the `done` so far. It reads nothing from the device."""
        delay = self.agent.delay
        period = self.agent.period
        stages = self.agent.stages
        for number in range(done + 1, done + count + 1):
            if period and (number - 1) % period == 0:
                self.unread[self.periodic] = number
                self._run_periodic(period)
            update = self.with_delayed if delay and number % delay == 0 else self.plain
            self.unread[update] = number
            self.batches.before_update()
            if stages:
                for name, stage in zip(stages, [update, *self.later_stages], strict=True):
                    with timeit(f"update/{name}"):
                        stage()
            else:
                update()
            self.agent.after_update(number)

    def _run_periodic(self, count: int) -> None:
        for _ in range(count):
            self.batches.before_update()
            self.periodic()

    def pop_metrics(self) -> dict[str, float]:
        """The latest value of each metric that was computed since the last call."""
        if not self.unread:
            return {}
        oldest_first = [*sorted(self.unread, key=self.unread.__getitem__), *self.later_stages]
        self.unread = {}
        return {name: value for update in oldest_first for name, value in update.metrics().items()}

    def _update(self, batch: TensorDict, delayed: bool) -> Metrics:
        metrics = self.agent.whole_update(batch, delayed)
        self.batches.update_priorities(batch)
        return metrics
