"""`teacher=` while a run collects: it labels every step, takes some at first, and then hands over.

1. The teacher takes the steps, and then fewer and fewer of them. The actor only imitates.
2. The actor takes them all, and still only imitates. So the critic is fitted to it.
3. The critic steers the actor too, and the weight of imitation falls to 0. That goes backwards while the
   returns are below those of step 2.
"""

import collections
import math
from collections.abc import Collection
from typing import Any

import numpy as np
import torch

from sotarl.common.acting import TEACHER_ACTION, Controller
from sotarl.common.agent import Agent
from sotarl.common.envs.steps import EnvStep
from sotarl.common.errors import UserError
from sotarl.common.spec import TransitionArrays

# The weight falls by a constant factor, as nobody knows which weight balances a task's own gradients.
LAST_WEIGHT = 1e-3
# How many of the last episodes before the hand-over set the standard, at least and at most.
FEWEST_EPISODES, MOST_EPISODES = 3, 16
# The guard hears only of whole episodes. So the hand-over lasts this many, and the weight halves in each.
HANDOVER_EPISODES = 10


class Teacher:
    def __init__(self, controller: Controller, agent: Agent) -> None:
        cfg = agent.cfg
        self.controller = controller
        self.agent = agent
        self.cfg = cfg.imitation
        count = controller.envs.count
        # Of the budget: the share that one step of the envs takes, and the share that the schedule has used.
        self.step_share = count / max(cfg.total_steps / agent.ranks.count - cfg.random_frames, count)
        self.clock = 0.0
        # A policy may leave clipping to the env, but a label must be what the env would do.
        action = agent.spec.action
        self.bounds = [action.encode_values(np.array(ends)) for ends in (action.low, action.high)]
        self.standard: collections.deque[float] = collections.deque(maxlen=MOST_EPISODES)
        # For each env, whether its last episode was worse than three quarters of the standard.
        self.is_worse = np.zeros(count, bool)
        # To keep to a cost limit, a policy may have to earn less than its teacher.
        self.has_guard = getattr(self.cfg, "guard", False) and cfg.cost_limit is None
        self.episode_length = controller.envs.step_limit or 1
        self.has_checked = False

    def advise(self, observation: np.ndarray, transitions: TransitionArrays, warming_up: bool) -> None:
        """Adds its actions to a step, and takes some in the actor's place: all, in place of random frames."""
        actions = transitions[TEACHER_ACTION] = self.controller.act(observation).clip(*self.bounds)[:, None]
        if warming_up:
            transitions["action"] = actions
            return
        if self.clock < self.cfg.teacher_share:
            takes_over = torch.rand(len(actions), 1, 1).numpy() >= self.clock / self.cfg.teacher_share
            transitions["action"] = np.where(takes_over, actions, transitions["action"])
        start, end = self.cfg.handover
        speed = 1 - 2 * self.is_worse.sum() / len(actions)
        change = float(speed) * self.step_share
        if self.has_guard and self.clock >= start:
            change = min(change, (end - start) / (HANDOVER_EPISODES * self.episode_length))
        last = end if math.isfinite(end) else self.cfg.teacher_share
        self.clock = min(max(self.clock + change, min(self.clock, start)), last)

    def observe(self, step: EnvStep) -> None:
        self.controller.observe(step.reward, step.done)
        for episode in step.episodes:
            self.episode_length = episode.length
            if self.clock < self.cfg.handover[0] or len(self.standard) < FEWEST_EPISODES:
                self.standard.append(episode.reward)
            elif self.has_guard:
                self.is_worse[episode.env] = episode.reward < np.quantile(self.standard, 0.25)

    def set_weights(self) -> None:
        """For the updates that follow."""
        imitation = self.agent.imitation
        start, end = self.cfg.handover
        if self.clock >= start:
            imitation.improves.fill_(True)
            share = (self.clock - start) / (end - start) if self.clock < end else 1
            imitation.weight.fill_(LAST_WEIGHT**share if share < 1 else 0)

    def check_it_is_used(self, metrics: Collection[str]) -> None:
        self.has_checked = True
        if "imitation_loss" not in metrics:
            raise UserError(
                f"{type(self.agent).__name__} has its own update, which does not imitate the teacher. Add "
                "self.imitation.loss(policy, batch) to it, with its metrics, as ppo.py and sac.py do."
            )

    def state_dict(self) -> dict[str, Any]:
        return {
            "clock": self.clock,
            "standard": list(self.standard),
            "is_worse": self.is_worse.tolist(),
            "episode_length": self.episode_length,
            "controller": self.controller.state_dict(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.clock = state["clock"]
        self.standard.extend(state["standard"])
        self.is_worse[:] = state["is_worse"]
        self.episode_length = state["episode_length"]
        self.controller.restore(state["controller"])
