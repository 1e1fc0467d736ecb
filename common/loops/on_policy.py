"""Collect a rollout, estimate its targets, and learn from it for some epochs."""

import numpy as np
import torch
from tensordict import TensorDict
from torch import Tensor

from sotarl.common.agent import Metrics, OnPolicyAgent
from sotarl.common.compile.compiler import Compiler
from sotarl.common.config import OnPolicyConfig
from sotarl.common.envs.base import Envs
from sotarl.common.loops.base import Loop
from sotarl.common.loops.collector import Collector
from sotarl.common.loops.updates import Update
from sotarl.common.spec import empty_transitions
from sotarl.common.timing import timeit

STEPS_JOINED_AT_ONCE = 32


class OnPolicyLoop(Loop):
    agent: OnPolicyAgent
    collector: Collector

    def __init__(self, cfg: OnPolicyConfig, agent: OnPolicyAgent, envs: Envs, compiler: Compiler) -> None:
        frames = cfg.collector.frames_per_batch
        device = compiler.device
        self.steps = frames // envs.count
        self.epochs, self.minibatches = cfg.passes
        self.collected = empty_transitions(envs.spec, envs.count, self.steps)
        # On a CPU these two share their memory with `collected`.
        self.rollout_on_host = TensorDict(self.collected, [envs.count, self.steps])
        self.rollout = self.rollout_on_host.to(device)
        super().__init__(cfg, agent, Collector(agent, envs, compiler))
        if self.epochs == self.minibatches == 1:
            self.prepare = None
            self.update = Update(lambda: self._update_on(self._training_data()), compiler)
            return
        self.data = self._training_data().clone()
        self.order = torch.zeros(
            self.minibatches, frames // self.minibatches, dtype=torch.long, device=device
        )
        self.cursor = torch.zeros(1, dtype=torch.long, device=device)
        self.prepare = compiler(self._prepare)
        self.update = Update(self._update_on_minibatch, compiler)

    def iterate(self) -> None:
        normalizer = self.agent.normalizer
        collected = self.collected
        self.advance_schedules(self.step)
        with timeit("collect"):
            for start in range(0, self.steps, STEPS_JOINED_AT_ONCE):
                end = min(start + STEPS_JOINED_AT_ONCE, self.steps)
                steps = [self.collector.step() for _ in range(start, end)]
                for key, column in collected.items():
                    np.concatenate([step[key] for step in steps], 1, out=column[:, start:end])
            normalizer.observe_rewards(collected["next", "reward"], collected["next", "done"])
        with timeit("update"):
            self._learn()
            # Only now, so that the policy learnt from the very inputs that it acted on.
            normalizer.observe_observations(collected["observation"])

    def _learn(self) -> None:
        if self.collector.device.type != "cpu":
            self.rollout.update_(self.rollout_on_host)
        if self.prepare is None:
            self.update()
        else:
            self.prepare()
            for _ in range(self.epochs):
                self.order.copy_(torch.randperm(self.order.numel()).view_as(self.order))
                self.cursor.zero_()
                for _ in range(self.minibatches):
                    self.update()
        self.updates += self.epochs * self.minibatches
        self.record(self.update.metrics())

    @torch.no_grad()
    def _training_data(self) -> TensorDict:
        """One row a frame: the raw observation, the action and the agent's targets."""
        rollout = self.rollout.copy()
        normalizer = self.agent.normalizer
        rollout["observation"] = normalizer(rollout["observation"])
        rollout["next", "observation"] = normalizer(rollout["next", "observation"])
        rollout["next", "reward"] = normalizer.reward(rollout["next", "reward"])
        return self.rollout.select("observation", "action").update(self.agent.targets(rollout)).reshape(-1)

    def _prepare(self) -> Tensor:
        for key, value in self._training_data().items():
            self.data[key].copy_(value)
        return self.cursor.clone()  # A step returns a tensor.

    def _update_on_minibatch(self) -> Metrics:
        rows = self.order[self.cursor].squeeze(0)
        self.cursor.add_(1)
        return self._update_on(
            self.data.apply(lambda column: column.index_select(0, rows), batch_size=rows.shape)
        )

    def _update_on(self, batch: TensorDict) -> Metrics:
        batch["observation"] = self.agent.normalizer(batch["observation"])
        return self.agent.update(batch)
