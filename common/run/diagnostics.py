"""What an evaluation's steps show beyond the returns: the actions, the scale of the numbers, and Q."""

import contextlib
import zlib

import numpy as np
import torch

from sotarl.common.agent import Agent
from sotarl.common.compile.check import undone
from sotarl.common.envs.steps import EnvStep
from sotarl.common.spec import Spec

# Only this many envs are followed, so that a large batch costs no more than a small one.
ROWS = 32
# An action beyond this share of its half-range counts as saturated.
SATURATED = 0.99


class Diagnostics:
    """Give `add` each step of one evaluation."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        # For each step: the rows' actions and rewards, and the episodes that they still owe.
        self.steps: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        self.rows = self.first_observations = np.zeros(0, int)
        # For each row's first episode: its last step's number, observation and action, and if it terminated.
        self.ends: dict[int, tuple[int, np.ndarray, np.ndarray, bool]] = {}
        self.distinct_episodes: set[tuple] = set()

    def add(self, observation: np.ndarray, actions: np.ndarray, step: EnvStep, owed: np.ndarray) -> None:
        """`owed` is the number of episodes that each row has yet to finish."""
        if not self.steps:
            self.rows = np.argsort(-owed, kind="stable")[:ROWS]
            self.first_observations = observation[self.rows]
            self.starts = {row: observation[row].tobytes() for row in self.rows.tolist()}
        for place in step.done[self.rows, 0].nonzero()[0].tolist() if np.count_nonzero(step.done) else ():
            if place not in self.ends:
                row = self.rows[place]
                last = observation[row].copy(), actions[row].copy()
                self.ends[place] = (len(self.steps), *last, bool(step.terminated[row, 0]))
        for row, reward, length, _ in step.episodes:
            if row in self.starts and owed[row]:
                ends = self.starts[row] + step.next_observation[row].tobytes()
                self.distinct_episodes.add((zlib.crc32(ends), reward, length))
                self.starts[row] = step.observation[row].tobytes()
        self.steps.append((actions.take(self.rows, 0), step.reward.take(self.rows), owed.take(self.rows)))

    def metrics(self, agent: Agent) -> dict[str, float]:
        """Those that each evaluation logs."""
        metrics = self._q_metrics(agent)
        if self.spec.action.continuous_size and self.spec.action.bounded:
            metrics["eval/saturated_actions"] = float((abs(self._continuous_actions()) > SATURATED).mean())
        return metrics

    def scales(self) -> dict[str, float]:
        """The sizes of the env's own numbers, and how much the continuous actions vary."""
        scales = {"largest_reward": float(abs(self._column(1)).max())}
        observations = np.stack([*self.first_observations, *(end[1] for end in self.ends.values())])
        scales |= observation_scale(self.spec, observations)
        if self.spec.action.continuous_size:
            scales["action_spread"] = float(self._continuous_actions().std(0).mean())
        return scales

    def _column(self, index: int) -> np.ndarray:
        return np.array([step[index] for step in self.steps])

    def _continuous_actions(self) -> np.ndarray:
        return self._column(0)[self._column(2) > 0][:, self.spec.action.is_continuous]

    def _q_metrics(self, agent: Agent) -> dict[str, float]:
        """Q at the start of each env's first episode, and the discounted return that followed."""
        if not self.ends:
            return {}
        rows = list(self.ends)
        last_step, last_observation, last_action, terminated = map(
            np.stack, zip(*self.ends.values(), strict=True)
        )
        observations = np.concatenate([self.first_observations[rows], last_observation])
        actions = np.concatenate([self.steps[0][0][rows], last_action])
        q = None
        # A user's critics may take other inputs than ours, or draw noise. Neither may harm the run.
        with contextlib.suppress(Exception), undone([], agent.device), torch.no_grad():
            inputs = agent.normalizer(torch.from_numpy(observations).to(agent.device))
            q = agent.logged_q(inputs, torch.from_numpy(actions).to(agent.device))
        if q is None or q.shape != (len(actions), 1):
            return {}
        scaled = agent.normalizer.reward(torch.from_numpy(self._column(1)[:, rows]).to(agent.device))
        first_q, last_q = q.double().cpu().numpy().reshape(2, -1)
        rewards = scaled.double().cpu().numpy()
        # Where a time limit cut the episode, Q stands for the rest, as it does in training.
        rewards[last_step[~terminated], ~terminated] = last_q[~terminated]
        times = np.arange(len(rewards))[:, None]
        returns = (agent.cfg.optim.gamma**times * rewards * (times <= last_step)).sum(0)
        metrics = {"eval/q_value": float(first_q.mean()), "eval/discounted_return": float(returns.mean())}
        return metrics if np.isfinite(list(metrics.values())).all() else {}


def observation_scale(spec: Spec, observations: np.ndarray) -> dict[str, float]:
    if not spec.observation.state_size:
        return {}
    return {"largest_observation": float(abs(spec.observation.state(observations)).max())}
