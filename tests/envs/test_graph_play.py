"""Evaluation on tensor envs in a compiled graph, against the eager code."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import untimed_metrics

import sotarl
from sotarl.algos.ppo.ppo import PPO
from sotarl.common.envs.tensor import TensorEnv
from sotarl.common.run.graph_play import GraphPlayer

pytestmark = pytest.mark.slow
CONFIG = {
    "device": "cpu",
    "collector.env_per_collector": 4,
    "collector.frames_per_batch": 16,
    "collector.total_frames": 48,
    "optim.batch_size": 16,
    "optim.epochs": 1,
    "network.hidden_sizes": [8],
    "logger.eval_iter": 16,
    "logger.num_test_episodes": 11,
    "logger.num_test_envs": 3,
}


class Lottery(TensorEnv):
    """Its rewards, endings, costs and legal actions are all drawn."""

    observation_space = spaces.Dict(luck=spaces.Box(0, 1, (1,)), action_mask=spaces.MultiBinary(3))
    action_space = spaces.Discrete(3)
    max_episode_steps = 6

    def reset(self, count, device):
        return torch.rand(count, 2, device=device)

    def step(self, state, action):
        luck = torch.rand(len(state), 2, device=state.device)
        return luck, (1 + action) * state[:, 0], luck[:, 0] < 0.2, {"cost": luck[:, 1]}

    def observe(self, state):
        closed = (3 * state[:, 1:]).long()
        return {"luck": state[:, :1], "action_mask": torch.arange(3, device=state.device) != closed}


class Remembers(PPO):
    """In evaluation, its choice depends on the episode's rewards so far."""

    carry_size = 1

    def acting_extras(self, observation, action, carry):
        return {"carry": carry}

    def recur(self, observation, reward, carry, exploring):
        carry = carry + reward
        scores = (carry + torch.arange(3)) % 3
        return (1 + scores).mul(self.spec.observation.legal_actions(observation)).argmax(1, True), carry


class Draws(Remembers):
    def recur(self, observation, reward, carry, exploring):
        return super().recur(observation, reward + torch.rand(len(reward), 1), carry, exploring)


class ReadsValues(Remembers):
    def recur(self, observation, reward, carry, exploring):
        if not exploring and reward.sum() > 1e9:
            raise ValueError
        return super().recur(observation, reward, carry, exploring)


@pytest.mark.parametrize(("agent", "in_graph"), [(Remembers, True), (Draws, False), (ReadsValues, False)])
def test_it_plays_the_episodes_of_an_eager_run(agent, in_graph, tmp_path, monkeypatch, capsys):
    steps = []
    act = GraphPlayer.act
    monkeypatch.setattr(GraphPlayer, "act", lambda *arguments: steps.append(1) or act(*arguments))
    compiled, eager = (
        sotarl.train(agent, CONFIG | {"compile.compile": flag}, env=Lottery, folder=tmp_path / str(flag))
        for flag in (True, False)
    )
    assert bool(steps) == in_graph
    assert ("Only evaluation fell back" in capsys.readouterr().out) == (agent is ReadsValues)
    rows = [untimed_metrics(run.folder) for run in (compiled, eager)]
    for ours, theirs in zip(*rows, strict=True):
        keys = ["eval/reward", "eval/reward_std", "eval/episode_length", "eval/cost"]
        np.testing.assert_allclose([ours[key] for key in keys], [theirs[key] for key in keys], rtol=1e-5)
    assert compiled.verdict.interval == pytest.approx(eager.verdict.interval, rel=1e-4)
