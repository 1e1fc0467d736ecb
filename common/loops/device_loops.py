"""The on-policy and off-policy loops for tensor envs, whose steps never leave the device."""

from typing import Any

import torch

from sotarl.common.agent import OffPolicyAgent, OnPolicyAgent
from sotarl.common.compile.compiler import Compiler
from sotarl.common.config import OnPolicyConfig
from sotarl.common.datasets.dataset import Dataset
from sotarl.common.errors import NonFiniteError
from sotarl.common.loops.base import Loop
from sotarl.common.loops.device_collector import DeviceCollector, TransitionTensors
from sotarl.common.loops.off_policy import OffPolicyLoop
from sotarl.common.loops.on_policy import OnPolicyLoop
from sotarl.common.spec import TransitionArrays
from sotarl.common.timing import timeit


class DeviceLoop(Loop):
    """Reads the collector's totals and faults only when the run needs them."""

    collector: DeviceCollector

    def record(self, metrics: dict[str, float]) -> None:
        try:
            super().record(metrics)
        except NonFiniteError:
            self.collector.check_finite()  # The env may be the cause.
            raise

    def pop_metrics(self) -> dict[str, float]:
        self.collector.check_finite()
        means = self.collector.pop_episode_means()
        return super().pop_metrics() | {f"train/{name}": value for name, value in means.items()}


class DeviceOnPolicyLoop(DeviceLoop, OnPolicyLoop):
    collector: DeviceCollector

    def __init__(
        self,
        cfg: OnPolicyConfig,
        agent: OnPolicyAgent,
        compiler: Compiler,
        collector: DeviceCollector,
        dataset: Dataset | None = None,
    ) -> None:
        super().__init__(cfg, agent, compiler, collector, dataset)
        # The step of the rollout that is written next.
        self.position = torch.zeros(1, dtype=torch.long, device=compiler.device)
        self.discounted_returns = torch.zeros_like(self.rollout["next", "reward"])
        self.columns = {key: self.rollout[key] for key in self.collected}
        collector.connect(self._store)

    def _store(self, transitions: TransitionTensors) -> None:
        for key, value in transitions.items():
            self.columns[key].index_copy_(1, self.position, value)
        normalizer = self.agent.normalizer
        if normalizer.returns is not None:
            returns = normalizer.discounted_returns(
                transitions["next", "reward"], transitions["next", "done"]
            )
            self.discounted_returns.index_copy_(1, self.position, returns)
        self.position.copy_((self.position + 1) % self.steps)

    def iterate(self) -> None:
        normalizer = self.agent.normalizer
        self.advance_schedules(self.step)
        with timeit("collect"):
            self.collector.advance(self.steps)
            self.collector.check_finite()
            if normalizer.returns is not None:
                normalizer.returns.observe(self.discounted_returns)
        with timeit("update"):
            self.learn()
            # Only now, so that the policy learnt from the very inputs that it acted on.
            normalizer.observe_observations(self.rollout["observation"])


class DeviceOffPolicyLoop(DeviceLoop, OffPolicyLoop):
    collector: DeviceCollector

    def __init__(
        self,
        cfg: Any,
        agent: OffPolicyAgent,
        compiler: Compiler,
        collector: DeviceCollector,
        dataset: Dataset | None,
    ) -> None:
        super().__init__(cfg, agent, compiler, collector, dataset)
        collector.connect(self.replay.add)  # type: ignore[arg-type]

    def collect(self) -> TransitionArrays:
        return self.collector.step()
