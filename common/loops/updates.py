"""An agent's updates as graphs."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from sotarl.common.agent import Metrics, OffPolicyAgent
from sotarl.common.batches.base import Batches
from sotarl.common.compile.compiler import Compiler
from sotarl.common.timing import timeit


class Update:
    """An update as one graph. Its metrics stay on the device until `metrics` is called."""

    def __init__(self, update: Callable[[], Metrics], compiler: Compiler) -> None:
        self.names: list[str] = []
        self.values = torch.zeros(0)

        def step() -> Tensor:
            with compiler.agent.train_mode():  # type: ignore[operator]
                metrics = update()
            self.names = list(metrics)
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
        self.plain = Update(functools.partial(self._sample_and_update, delayed=False), compiler)
        if agent.delay is not None:
            self.with_delayed = Update(functools.partial(self._sample_and_update, delayed=True), compiler)
        self.later_stages = [Update(getattr(agent, f"update_{name}"), compiler) for name in agent.stages[1:]]

    def run(self, done: int, count: int) -> dict[str, float]:
        """Runs `count` updates after the `done` so far, and returns the latest value of each metric."""
        ran: dict[Update, int] = {}
        delay = self.agent.delay
        stages = self.agent.stages
        for number in range(done + 1, done + count + 1):
            update = self.with_delayed if delay and number % delay == 0 else self.plain
            ran[update] = number
            if not stages:
                update()
                continue
            for name, stage in zip(stages, [update, *self.later_stages], strict=True):
                with timeit(f"update/{name}"):
                    stage()
        latest = [*sorted(ran, key=ran.__getitem__), *self.later_stages]
        return {name: value for update in latest for name, value in update.metrics().items()}

    def _sample_and_update(self, delayed: bool) -> Metrics:
        batch = self.batches.sample()
        metrics = self.agent.update(batch)
        if delayed:
            metrics |= self.agent.delayed_update(batch)
        self.batches.update_priorities(batch)
        return metrics
