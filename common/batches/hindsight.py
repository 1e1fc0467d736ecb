"""Hindsight Experience Replay: Andrychowicz et al., 2017, https://arxiv.org/abs/1707.01495

Goals come from the "future" strategy, and are drawn anew for every batch. A graph cannot call the env's
`compute_reward`, so the host picks the rows, goals and rewards before each update, and the graph reads them.
"""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict

from sotarl.common.acting import extra_columns
from sotarl.common.agent import OffPolicyAgent
from sotarl.common.batches.base import storage_device
from sotarl.common.batches.goal_history import GoalHistory
from sotarl.common.batches.transitions import BufferReplay, prepare_for_learning
from sotarl.common.config import OffPolicyConfig
from sotarl.common.envs.steps import Envs, all_finite
from sotarl.common.errors import UserError
from sotarl.common.spec import TransitionArrays
from sotarl.common.spec.goals import GoalLayout

REWARD_TOLERANCE = 1e-5
# A few times the relative error of a goal that is stored in float32.
GOAL_ROUNDING = 4 * np.finfo(np.float32).eps


class HindsightReplay(BufferReplay):
    """The first `relabelled` rows of each batch get new goals. Without `envs`, it can only be traced."""

    def __init__(self, cfg: OffPolicyConfig, agent: OffPolicyAgent, envs: Envs | None) -> None:
        _check_agent(agent)
        self.layout = GoalLayout(agent.spec.observation)
        self.only_for_rewards = {("next", name) for name in cfg.stored_info if name not in agent.env_extras}
        super().__init__(cfg, agent, None)
        self.wants_tensors = False
        self.envs = envs
        self.history = GoalHistory(
            cfg.replay_buffer.size, cfg.env_count, self.layout, cfg.stored_info, cfg.seed
        )
        batch_size = cfg.optim.batch_size
        self.relabelled = round(cfg.replay_buffer.her_ratio * batch_size)
        self.slots = torch.zeros(batch_size, dtype=torch.int64, device=storage_device(cfg, agent))
        no_goals = np.zeros((self.relabelled, self.layout.width), self.layout.dtype)
        self.goals = torch.tensor(no_goals, device=agent.device)
        self.rewards = torch.zeros(self.relabelled, 1, device=agent.device)
        # With `compute_terminated`: whether the new goal ends the episode, and whether the old did.
        self.goal_ends: torch.Tensor | None = None
        nothing = self.layout.decode(no_goals[:0])
        if envs is not None and envs.judge_goals("compute_reward", nothing, nothing, {}) is None:
            raise UserError(
                "replay_buffer.her=true needs the reward for other goals, but the env has no "
                "compute_reward(achieved_goal, desired_goal, info). Define it, or set "
                "replay_buffer.her=false."
            )
        if envs is not None and envs.judge_goals("compute_terminated", nothing, nothing, {}) is not None:
            self.goal_ends = torch.zeros(2, self.relabelled, 1, dtype=torch.bool, device=agent.device)

    def add(self, transitions: TransitionArrays) -> None:
        self.buffer.extend({key: x for key, x in transitions.items() if key not in self.only_for_rewards})
        self._observe(transitions)
        slots = self.history.add(transitions)
        if self.history.ring.written() == len(slots):
            self._check_steps(slots)
        for env in transitions["next", "done"].nonzero()[0].tolist():
            self._check_steps(self.history.end_episode(env))

    def _observe(self, transitions: TransitionArrays) -> None:
        if self.normalizer.states is not None:
            # The statistics must cover the new goals too: a fixed goal has no spread to divide those by.
            both = transitions["observation"].repeat(2, axis=1)
            both[:, 1, self.layout.desired] = both[:, 1, self.layout.achieved]
            self.normalizer.observe_observations(both)
        self.normalizer.observe_rewards(transitions["next", "reward"], transitions["next", "done"])

    def end_episodes(self) -> None:
        super().end_episodes()
        for env in range(self.cfg.env_count):
            self._check_steps(self.history.end_episode(env))

    def before_update(self) -> None:
        history = self.history
        split = self.relabelled
        slots, later = history.draw(len(self.slots))
        goals = np.concatenate([history.achieved.take(later[:split], 0), history.desired[slots[split:]]])
        rewards = self._rewards(slots, self.layout.decode(goals))
        if not all_finite(rewards):
            raise UserError(
                "The env's compute_reward gave a non-finite reward for a goal that was reached. Make it "
                "finite for any two goals, also equal ones."
            )
        # The other rows are old steps, so they show a compute_reward that reads the env's present state.
        self._compare(slots[split:], rewards[split:])
        self.slots.copy_(torch.from_numpy(slots), non_blocking=True)
        self.goals.copy_(torch.from_numpy(goals[:split]), non_blocking=True)
        self.rewards.copy_(torch.from_numpy(rewards[:split, None]), non_blocking=True)
        if self.goal_ends is not None:
            ends = self._goal_ends(slots[:split], goals[:split])
            self.goal_ends.copy_(torch.from_numpy(ends[..., None]), non_blocking=True)

    def _goal_ends(self, slots: np.ndarray, goals: np.ndarray) -> np.ndarray:
        ends = np.zeros((2, len(slots)), bool)
        ends[0] = self._judge("compute_terminated", slots, self.layout.decode(goals))
        last = self.history.steps_left[slots] == 0  # No other step can have terminated.
        if last.any():
            old_goals = self.layout.decode(self.history.desired[slots[last]])
            ends[1, last] = self._judge("compute_terminated", slots[last], old_goals)
        return ends

    def sample(self) -> TensorDict:
        batch: Any = self.buffer.read(self.slots)
        batch["observation"][: self.relabelled, self.layout.desired] = self.goals
        batch["next", "observation"][: self.relabelled, self.layout.desired] = self.goals
        batch["next", "reward"][: self.relabelled] = self.rewards
        if self.goal_ends is not None:
            # A termination that the old goal does not explain, such as a fall, stays.
            by_new_goal, by_old_goal = self.goal_ends
            terminated = by_new_goal | (batch["next", "terminated"][: self.relabelled] & ~by_old_goal)
            batch["next", "terminated"][: self.relabelled] = terminated
            batch["next", "done"][: self.relabelled] |= terminated
        prepare_for_learning(batch, self.normalizer, self.cfg.optim.gamma)
        return batch

    def _rewards(self, slots: np.ndarray, goals: np.ndarray) -> np.ndarray:
        """What the steps in `slots` would have paid for these decoded goals."""
        return self._judge("compute_reward", slots, goals)

    def _judge(self, method: str, slots: np.ndarray, goals: np.ndarray) -> np.ndarray:
        assert self.envs is not None
        achieved = self.layout.decode(self.history.achieved.take(slots, 0))
        info = {name: column[slots] for name, column in self.history.info.items()}
        return self.envs.judge_goals(method, achieved, goals, info)

    def _check_steps(self, slots: np.ndarray) -> None:
        self._compare(slots, self._rewards(slots, self.layout.decode(self.history.desired[slots])))

    def _compare(self, slots: np.ndarray, computed: np.ndarray) -> None:
        """Refuses unless `computed`, for the steps' own goals, is what the env paid."""
        paid = self.history.reward[slots]
        agrees = abs(computed - paid) <= REWARD_TOLERANCE * (1 + abs(paid))
        if agrees.all():
            return
        for row in np.flatnonzero(~agrees):
            if not self._differs_by_rounding(slots[row : row + 1]):
                raise UserError(
                    "replay_buffer.her=true needs each step's reward to equal compute_reward(achieved_goal, "
                    f"desired_goal, info) of the observation that it returns, but a step paid {paid[row]:g} "
                    f"where that gives {computed[row]:g}. Remove env.frame_skip and any wrapper that changes "
                    "rewards or goals, or give the wrapper its own compute_reward. If it needs more than the "
                    "two goals, pass that through info, and name it in replay_buffer.her_info."
                )

    def _differs_by_rounding(self, slot: np.ndarray) -> bool:
        """Whether a goal a hair nearer or farther explains the reward, as at the very edge of a target."""
        achieved = self.layout.decode(self.history.achieved[slot])
        desired = self.layout.decode(self.history.desired[slot])
        if desired.dtype.kind != "f":
            return False
        hair = GOAL_ROUNDING * np.maximum(abs(achieved), abs(desired)) * np.sign(desired - achieved)
        bounds = [self._rewards(slot, goal).item() for goal in (desired - hair, desired + hair)]
        return min(bounds) <= self.history.reward[slot].item() <= max(bounds)

    def save(self, folder: Path) -> dict[str, Any]:
        return super().save(folder) | {"history": self.history.state_dict()}

    def restore(self, state: dict[str, Any], folder: Path) -> None:
        super().restore(state, folder)
        self.history.load_state_dict(state["history"])

    def take_over(self, state: dict[str, Any], folder: Path, frames: int) -> int:
        count = super().take_over(state, folder, frames)
        self.history.extend_from(state["history"], count)
        return count


def _check_agent(agent: OffPolicyAgent) -> None:
    name = type(agent).__name__
    if agent.learns_from != "transitions":
        raise UserError(
            f"replay_buffer.her=true relabels single transitions, but {name} draws its batches in another "
            "way. Set replay_buffer.her=false, or use an algorithm such as sac or dqn."
        )
    if any(isinstance(key, str) for key in extra_columns(agent, 1, 1)):
        raise UserError(
            f"{name} stores acting_extras, which were computed for the goal that replay_buffer.her=true "
            "replaces. Compute them in the update, or set replay_buffer.her=false."
        )
