"""Plays a game's policy against those of the run's last evaluations."""

import dataclasses
import math
import statistics
from collections.abc import Callable

import torch
from torch import Tensor

from sotarl.common.acting import AgentController
from sotarl.common.agent import Agent
from sotarl.common.envs.steps import Envs
from sotarl.common.run.evaluation import EvaluationPlan, play
from sotarl.common.run.policy_file import acting_weights

KEPT = 4


class EarlierSelves:
    def __init__(self, agent: Agent) -> None:
        self.agent = agent
        with torch.random.fork_rng(devices=[]):
            self.opponent = type(agent)(agent.cfg, agent.spec).to(agent.device).eval()
        # The weights of each, oldest first.
        self.state: list[dict[str, Tensor]] = []

    def play(self, envs: Envs, plan: EvaluationPlan, stop: Callable[[], object]) -> dict[str, float] | None:
        """They share the plan's games. Both sides sample, or the same two games would be played each time."""
        returns = []
        for weights in self.state:
            self.opponent.load_state_dict(weights, strict=False)
            share = dataclasses.replace(plan, episodes=2 * math.ceil(plan.episodes / len(self.state) / 2))
            player, opponent = (AgentController(x, envs, sample=True) for x in (self.agent, self.opponent))
            episodes = play(player, share, " against an earlier self", stop, opponent)
            if episodes is None:
                return None
            returns += [episode.reward for episode in episodes]
        latest = {name: value.to("cpu", copy=True) for name, value in acting_weights(self.agent).items()}
        self.state = [*self.state, latest][-KEPT:]
        return {"eval/reward_against_earlier": statistics.fmean(returns)} if returns else {}
