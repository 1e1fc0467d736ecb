"""An agent's updates as graphs."""

import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict
from torch import Tensor

from sotarl.common.agent import Agent, Metrics, OffPolicyAgent
from sotarl.common.batches.base import Batches
from sotarl.common.compile.compiler import Compiler
from sotarl.common.errors import UserError
from sotarl.common.nn.train_mode import TrainMode
from sotarl.common.timing import timeit


class MetricsStep:
    """A function as one graph. A call leaves its metrics on the device, as `values` with their `names`."""

    def __init__(self, function: Callable[[], Metrics], compiler: Compiler) -> None:
        # An eager step may give other names from one call to the next.
        self.names: tuple[str, ...] = ()
        self.values = torch.zeros(0)

        def step() -> Tensor:
            metrics = checked_metrics(function())
            self.names = tuple(metrics)
            scalars = [_as_scalar(name, value, compiler.device) for name, value in metrics.items()]
            return torch.stack(scalars) if scalars else torch.zeros(0, device=compiler.device)

        self.step = compiler(step)

    def __call__(self) -> None:
        self.values = self.step()


class Update(MetricsStep):
    """`update` runs in train mode, on what `make_batch` gives in eval mode."""

    def __init__(
        self, update: Callable[[Any], Metrics], make_batch: Callable[[], Any], compiler: Compiler
    ) -> None:
        train_mode = TrainMode(compiler.agent)

        def update_on_a_batch() -> Metrics:
            batch = make_batch()
            with train_mode:
                return update(batch)

        super().__init__(update_on_a_batch, compiler)


def checked_metrics(metrics: Any) -> Metrics:
    if not isinstance(metrics, Mapping):
        raise UserError("An update must return a dict of its metrics, such as {'loss': loss}, or {}.")
    return dict(metrics)


def _as_scalar(name: str, value: Any, device: torch.device) -> Tensor:
    if isinstance(value, Tensor) and value.numel() == 1:
        return value.detach().to(device, torch.float32).reshape(())
    if isinstance(value, int | float | np.number | np.bool_):
        return torch.full((), float(value), device=device)
    found = (
        f"has the shape {list(value.shape)}" if hasattr(value, "shape") else f"is a {type(value).__name__}"
    )
    raise UserError(f"The metric '{name}' {found}. Return one number for it, such as its mean.")


def after_update_of(agent: Agent, compiler: Compiler) -> Callable[[int], None]:
    """`agent.after_update`, which may change something that a graph has frozen."""
    if type(agent).after_update is Agent.after_update:
        return agent.after_update

    def after_update(updates: int) -> None:
        agent.after_update(updates)
        compiler.follow_changes()

    return after_update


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
        self.after_update = after_update_of(agent, compiler)
        # The metrics that are still on the device, by their names. The latest come last.
        self.unread: dict[tuple[str, ...], Tensor] = {}

    def run(self, done: int, count: int) -> None:
        """Runs `count` updates after the `done` so far. It reads nothing from the device."""
        delay = self.agent.delay
        period = self.agent.period
        stages = self.agent.stages
        for number in range(done + 1, done + count + 1):
            if period and (number - 1) % period == 0:
                self._run_periodic(period)
            update = self.with_delayed if delay and number % delay == 0 else self.plain
            self.batches.before_update()
            if stages:
                for name, stage in zip(stages, [update, *self.later_stages], strict=True):
                    with timeit(f"update/{name}"):
                        self._call(stage)
            else:
                self._call(update)
            self.after_update(number)

    def _run_periodic(self, count: int) -> None:
        for _ in range(count):
            self.batches.before_update()
            self._call(self.periodic)

    def _call(self, update: Update) -> None:
        update()
        self.unread.pop(update.names, None)
        self.unread[update.names] = update.values

    def pop_metrics(self) -> dict[str, float]:
        """The latest value of each metric that was computed since the last call."""
        unread, self.unread = self.unread, {}
        return dict(
            pair for names, values in unread.items() for pair in zip(names, values.tolist(), strict=True)
        )

    def _update(self, batch: TensorDict, delayed: bool) -> Metrics:
        metrics = self.agent.whole_update(batch, delayed)
        self.batches.update_priorities(batch)
        return metrics
