"""Collect into a replay buffer, and update on samples from it."""

import functools
import math
from pathlib import Path
from typing import Any

import torch
from tensordict import TensorDict
from tqdm import tqdm

from sotarl.common.agent import Metrics, OffPolicyAgent
from sotarl.common.compile.compiler import Compiler
from sotarl.common.config import OffPolicyConfig
from sotarl.common.envs.base import Envs
from sotarl.common.loops.base import Loop, Update
from sotarl.common.loops.collector import BaseCollector, Collector, empty_transitions
from sotarl.common.replay import ReplayBuffer
from sotarl.common.timing import timeit


class OffPolicyLoop(Loop):
    agent: OffPolicyAgent

    def __init__(
        self,
        cfg: OffPolicyConfig,
        agent: OffPolicyAgent,
        envs: Envs,
        compiler: Compiler,
        collector: BaseCollector | None = None,
    ) -> None:
        """Without a `collector`, the loop steps `envs` itself."""
        self.cfg, replay = cfg, cfg.replay_buffer
        self.buffer = ReplayBuffer(
            replay.size,
            cfg.optim.batch_size,
            device=compiler.device,
            seed=cfg.seed,
            num_envs=envs.count,
            scratch_dir=replay.scratch_dir,
            prioritized=replay.prb,
            alpha=replay.alpha,
            beta=replay.beta,
            n_step=replay.n_step,
            gamma=cfg.optim.gamma,
            frame_stack=envs.spec.observation.frame_stack,
        )
        self.buffer.allocate(empty_transitions(envs.spec, envs.count, 1))
        collector = collector or Collector(agent, envs, compiler, cfg.collector.init_random_frames)
        super().__init__(cfg, agent, collector)
        # Updates are owed for the frames after this one.
        self.learn_from = cfg.collector.init_random_frames
        self.update = Update(functools.partial(self._sample_and_update, delayed=False), compiler)
        if agent.delay is not None:
            self.update_and_delayed = Update(
                functools.partial(self._sample_and_update, delayed=True), compiler
            )

    @staticmethod
    def planned_updates(cfg: OffPolicyConfig) -> float:
        return max(cfg.collector.total_frames - cfg.collector.init_random_frames, 0) * cfg.optim.utd_ratio

    def iterate(self) -> None:
        self.advance_schedules()
        with timeit("collect"):
            transitions = self.collector.step()
            self.buffer.extend(transitions)
            self.agent.normalizer.observe_observations(transitions["observation"])
            self.agent.normalizer.observe_rewards(transitions["next", "reward"], transitions["next", "done"])
        batch_frames = self.cfg.collector.frames_per_batch
        if self.frames % batch_frames == 0:
            owed = self._updates_by(self.frames) - self._updates_by(self.frames - batch_frames)
            if owed:
                self._run_updates(owed)

    def _updates_by(self, frames: int) -> int:
        # The margin keeps a ratio such as 0.1 from rounding a whole number of updates down.
        return math.floor(max(frames - self.learn_from, 0) * self.cfg.optim.utd_ratio + 1e-6)

    def _run_updates(self, count: int) -> None:
        with timeit("update"):
            if self.cfg.replay_buffer.prb:
                start = self.cfg.replay_buffer.beta
                self.buffer.beta.fill_(start + (1 - start) * min(self.frames / self.total_frames, 1))
            ran: dict[Update, int] = {}
            for _ in range(count):
                self.updates += 1
                delayed = self.agent.delay is not None and self.updates % self.agent.delay == 0
                update = self.update_and_delayed if delayed else self.update
                update()
                ran[update] = self.updates
            for update in sorted(ran, key=ran.__getitem__):
                self.record(update)

    def _sample_and_update(self, delayed: bool) -> Metrics:
        """The graph: sampling, losses, gradients, optimisers, targets and priorities."""
        batch = self._sample()
        metrics = self.agent.update(batch)
        if delayed:
            metrics |= self.agent.delayed_update(batch)
        if self.cfg.replay_buffer.prb:
            self.buffer.update_priority(batch["index"], batch["td_error"])
        return metrics

    def _sample(self) -> TensorDict:
        batch, normalizer, replay = self.buffer.sample(), self.agent.normalizer, self.cfg.replay_buffer
        after = batch["next"]
        batch["observation"] = normalizer(batch["observation"])
        after["observation"] = normalizer(after["observation"])
        after["reward"] = normalizer.reward(after["reward"])
        discount = (batch["gamma"] if replay.n_step > 1 else self.cfg.optim.gamma) * ~after["terminated"]
        batch["discount"] = discount
        batch["weight"] = batch["priority_weight"].unsqueeze(-1) if replay.prb else torch.ones_like(discount)
        return batch

    def save(self, folder: Path) -> dict[str, Any]:
        if self.cfg.checkpoint.replay_buffer:
            self.buffer.save(folder / "replay")
        return super().save(folder) | {"learn_from": self.learn_from}

    def restore(self, state: dict[str, Any], folder: Path) -> bool:
        continued = super().restore(state, folder)
        if (folder / "replay").exists():
            self.buffer.load(folder / "replay")
            self.learn_from = state["learn_from"]
            if not continued:
                self.buffer.end_episodes()
        else:
            refill = self.cfg.collector.init_random_frames
            self.learn_from = self.frames + refill
            tqdm.write(
                f"This resume is not exact: no buffer was saved, so {refill:,} frames refill it first."
            )
        return continued

    def close(self) -> None:
        self.buffer.close()
