"""Collect a rollout, estimate its targets, and learn from it for some epochs."""

import collections
import itertools
import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict
from torch import Tensor

from sotarl.common.acting import TEACHER_ACTION, extra_columns, has_memory
from sotarl.common.agent import Metrics, OnPolicyAgent
from sotarl.common.compile.compiler import Compiler
from sotarl.common.config import OnPolicyConfig
from sotarl.common.datasets.dataset import Dataset
from sotarl.common.errors import UserError
from sotarl.common.loops.base import Loop
from sotarl.common.loops.collector import BaseCollector
from sotarl.common.loops.updates import MetricsStep, after_update_of, checked_metrics
from sotarl.common.nn.train_mode import TrainMode
from sotarl.common.spec import TransitionArrays, empty_transitions
from sotarl.common.timing import timeit

STEPS_JOINED_AT_ONCE = 32


class OnPolicyLoop(Loop):
    rollout_key = "collector.frames_per_batch"
    agent: OnPolicyAgent
    collector: BaseCollector

    def __init__(
        self,
        cfg: OnPolicyConfig,
        agent: OnPolicyAgent,
        compiler: Compiler,
        collector: BaseCollector,
        dataset: Dataset | None = None,
    ) -> None:
        super().__init__(cfg, agent, compiler, collector, dataset)
        frames = cfg.collector.frames_per_batch
        device = compiler.device
        self.steps = frames // cfg.env_count
        # How many of the rollout's steps are collected. It is 0 between iterations, unless one has paused.
        self.filled = 0
        self.epochs, self.minibatches = cfg.passes
        extras = extra_columns(agent, cfg.env_count, self.steps)
        _check_memory_is_stored(agent, extras)
        self.learning_keys = ["observation", "action", *extras]
        self.collected = empty_transitions(agent.spec, cfg.env_count, self.steps) | extras
        # On a CPU these two share their memory with `collected`.
        self.rollout_on_host = TensorDict(self.collected, [cfg.env_count, self.steps])
        self.rollout = self.rollout_on_host.to(device)
        self.on_device = collector is not None and collector.totals is not None
        if self.on_device:
            # The step of the rollout that is written next.
            self.position = torch.zeros(1, dtype=torch.long, device=device)
            self.discounted_returns = torch.zeros_like(self.rollout["next", "reward"])
            self.columns = {key: self.rollout[key] for key in self.collected}
        # On the host, steps wait here to be joined, which is quicker than writing each one.
        self.unjoined: list[TransitionArrays] = []
        self.after_update = after_update_of(agent, compiler)
        self.train_mode = TrainMode(agent)
        self._make_updates(compiler)
        collector.connect(self._store_on_device if self.on_device else self.unjoined.append)

    def _make_updates(self, compiler: Compiler) -> None:
        frames = self.cfg.collector.frames_per_batch
        device = compiler.device
        if self.epochs == self.minibatches == 1:
            self.prepare = None
            self.update = MetricsStep(self._learn_at_once, compiler)
            return
        # What `prepare` writes. Its columns are known once `targets` has been traced, or has run.
        self.data = TensorDict(batch_size=[frames])
        self.order = torch.zeros(
            self.minibatches, frames // self.minibatches, dtype=torch.long, device=device
        )
        self.cursor = torch.zeros(1, dtype=torch.long, device=device)
        self.prepare = MetricsStep(self._prepare, compiler)
        self.update = MetricsStep(lambda: self._update_on(self._next_minibatch()), compiler)

    @property
    def finished(self) -> bool:
        return super().finished and self.filled == 0

    def iterate(self) -> None:
        normalizer = self.agent.normalizer
        self.advance_schedules(self.step - self.filled * self.cfg.env_count)
        teacher = self.collector.teacher
        if teacher:
            teacher.set_weights()  # Now, so that the actor improves only on steps that it took itself.
        with timeit("collect"):
            self._collect()
            if self.filled < self.steps:
                return
            self.filled = 0
            if not self.on_device:
                normalizer.observe_rewards(self.collected["next", "reward"], self.collected["next", "done"])
            elif normalizer.returns is not None:
                normalizer.returns.observe(self.discounted_returns)
        with timeit("update"):
            if self.collector.device.type != "cpu" and not self.on_device:
                self.rollout.update_(self.rollout_on_host)
            self.learn()
            if teacher and not teacher.has_checked:
                teacher.check_it_is_used(self.latest_metrics)
            # Only now, so that the policy learnt from the very inputs that it acted on.
            normalizer.observe_observations(
                (self.rollout if self.on_device else self.collected)["observation"]
            )

    def advance_schedules(self, step: int) -> None:
        super().advance_schedules(step)
        self.frames_seen.fill(step)  # The rollout's first frame, also after a pause.

    def cut_episodes(self) -> None:
        if self.filled:
            self.collected["next", "done"][:, self.filled - 1] = True

    def save(self, folder: Path) -> dict[str, Any]:
        paused_rollout = [torch.tensor(column[:, : self.filled]) for column in self.collected.values()]
        return super().save(folder) | {"paused_rollout": paused_rollout if self.filled else []}

    def restore(self, state: dict[str, Any], folder: Path) -> bool:
        continued = super().restore(state, folder)
        for column, saved in zip(self.collected.values(), state["paused_rollout"], strict=False):
            self.filled = saved.shape[1]
            column[:, : self.filled] = saved.numpy()
        if not continued:
            self.cut_episodes()
        return continued

    def _store_on_device(self, transitions: dict[Any, Tensor]) -> None:
        for key, value in transitions.items():
            self.columns[key].index_copy_(1, self.position, value)
        normalizer = self.agent.normalizer
        if normalizer.returns is not None:
            reward, done = transitions["next", "reward"], transitions["next", "done"]
            self.discounted_returns.index_copy_(1, self.position, normalizer.discounted_returns(reward, done))
        self.position.copy_((self.position + 1) % self.steps)

    def _collect(self) -> None:
        collect = self.collector.collect
        if self.on_device:
            for _ in range(self.steps):
                collect()
            self.filled = self.steps
            self.collector.check()
            return
        may_pause = self.pause_between_episodes
        at_once = 1 if may_pause else STEPS_JOINED_AT_ONCE
        while self.filled < self.steps:
            end = min(self.filled + at_once, self.steps)
            for _ in range(self.filled, end):
                collect()
            for key, column in self.collected.items():
                np.concatenate([step[key] for step in self.unjoined], 1, out=column[:, self.filled : end])
            self.unjoined.clear()
            self.filled = end
            if may_pause and self.collector.between_episodes:
                return

    def learn(self) -> None:
        """Its metrics are means over the rollout's updates."""
        names = []
        values: list[Any] = []
        # Reading a GPU would wait for it, so its values are copied, and read together at the end.
        on_cpu = self.compiler.device.type == "cpu"

        def run(step: MetricsStep) -> None:
            step()
            names.append(step.names)
            values.extend(step.values.tolist() if on_cpu else [step.values.clone()])

        if self.prepare is not None:
            run(self.prepare)
        for number in range(self.epochs * self.minibatches):
            if self.prepare is not None and number % self.minibatches == 0:
                self.order.copy_(self._shuffled_rows().view_as(self.order))
                self.cursor.zero_()
            run(self.update)
            self.updates += 1
            self.after_update(self.updates)
            if self.agent.ends_epochs():
                break
        series = collections.defaultdict(list)
        values = values if on_cpu else torch.cat(values).tolist()
        for name, value in zip(itertools.chain(*names), values, strict=True):
            series[name].append(value)
            if not math.isfinite(value):
                self.record({name: value})  # The first one is the cause of the others.
        self.record({name: sum(each) / len(each) for name, each in series.items()})

    def _shuffled_rows(self) -> Tensor:
        """Each run of `sequence_length` steps stays together."""
        length = self.cfg.sequence_length
        starts = length * torch.randperm(self.order.numel() // length)
        return starts if length == 1 else starts[:, None] + torch.arange(length)

    @torch.no_grad()
    def _normalized_rollout(self) -> TensorDict:
        rollout = self.rollout.copy()
        normalizer = self.agent.normalizer
        rollout["observation"] = normalizer(rollout["observation"])
        rollout["next", "observation"] = normalizer(rollout["next", "observation"])
        rollout["next", "reward"] = normalizer.reward(rollout["next", "reward"]).clone()  # Agents may use +=.
        return rollout

    def _training_data(self) -> tuple[TensorDict, Metrics]:
        """One row a frame: the raw observation, the action, any extras, and the agent's targets."""
        rollout = self._normalized_rollout()
        with self.train_mode:
            metrics = self.agent.after_rollout(rollout)
        with torch.no_grad():
            targets = self.agent.targets(rollout.detach())
        for name, value in targets.items():
            if (shape := getattr(value, "shape", ()))[:2] != rollout.shape:
                raise UserError(
                    f"targets() gave '{name}' the shape {list(shape)}, but it needs a value for each frame: "
                    f"{list(rollout.shape)}. To log one number, return it from after_rollout() or update()."
                )
        metrics = self._explained_variance(targets) | checked_metrics(metrics)
        return self.rollout.select(*self.learning_keys).update(targets).reshape(-1), metrics

    def _explained_variance(self, targets: dict[str, Tensor]) -> Metrics:
        errors = self.agent.value_errors(targets)
        if errors is None:
            return {}
        left, whole = (x.float().var(correction=0) for x in (errors, targets["value_target"]))
        # Equal targets have no variance to explain, and that is no divergence.
        return {"explained_variance": (1 - left / whole).nan_to_num(0, 0, 0)}

    def _prepare(self) -> Metrics:
        data, metrics = self._training_data()
        for key, value in data.items(include_nested=True, leaves_only=True):
            if self.data.get(key, None) is None:
                self.data[key] = self.compiler.lasting_zeros_like(value)
            self.data[key].copy_(value)
        return metrics

    def _learn_at_once(self) -> Metrics:
        data, metrics = self._training_data()
        return metrics | self._update_on(data)

    def _next_minibatch(self) -> TensorDict:
        rows = self.order[self.cursor].squeeze(0)
        self.cursor.copy_((self.cursor + 1) % self.minibatches)
        return self.data.apply(lambda column: column.index_select(0, rows), batch_size=rows.shape)

    def _update_on(self, batch: TensorDict) -> Metrics:
        batch["observation"] = self.agent.normalizer(batch["observation"])
        with self.train_mode:
            return checked_metrics(self.agent.update(batch))


def _check_memory_is_stored(agent: OnPolicyAgent, extras: dict) -> None:
    if has_memory(agent) and not any(isinstance(key, str) for key in extras.keys() - {TEACHER_ACTION}):
        raise UserError(
            f"{type(agent).__name__} acts with a memory, but its updates would get shuffled rows without it. "
            "Return the carry from acting_extras() and read it from the batch, or use env.frame_stack."
        )
