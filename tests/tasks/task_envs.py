"""Envs with masks, with things to remember, and with several agents."""

import gymnasium
import numpy as np
import pettingzoo
import torch
from gymnasium import spaces

from sotarl.common.envs.tasks import Doors
from sotarl.common.envs.tensor import TensorEnv


class Strict(gymnasium.Env):
    """It raises on an illegal action. The mask is random, and a higher choice pays more."""

    def __init__(self, where="info", counts=(4,), image=False, dead_end=None):
        self.where = where
        self.counts = counts
        self.dead_end = dead_end
        self.action_space = spaces.Discrete(counts[0]) if len(counts) == 1 else spaces.MultiDiscrete(counts)
        self.seen = spaces.Box(0, 255, (36, 36, 1), np.uint8) if image else spaces.Box(0, 1, (2,))
        self.observation_space = self.seen
        if where == "observation":
            self.observation_space = spaces.Dict(seen=self.seen, action_mask=spaces.MultiBinary(sum(counts)))
        if where == "method":
            self.action_masks = lambda: np.concatenate(self.legal).tolist()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self._observe()

    def step(self, action):
        assert all(flags[choice] for flags, choice in zip(self.legal, np.ravel(action), strict=True))
        self.steps += 1
        observation, info = self._observe()
        return observation, float(np.sum(action)), False, self.steps == 7, info

    def _observe(self):
        self.legal = [self.np_random.permutation(n) < self.np_random.integers(1, n) for n in self.counts]
        if self.steps == self.dead_end:
            self.legal[-1][:] = False
        seen = (self.np_random.random(self.seen.shape) * self.seen.high).astype(self.seen.dtype)
        mask = np.concatenate(self.legal).astype(np.int8)
        if self.where == "observation":
            return {"seen": seen, "action_mask": mask}, {}
        return seen, {"action_mask": mask} if self.where == "info" else {}


class Batch(gymnasium.vector.SyncVectorEnv):
    """A subclass, so that it is stepped as a batch."""


def strict_batch(num_envs, mode="NextStep", where="info"):
    limits = [3 + index for index in range(num_envs)]
    envs = [lambda n=n: gymnasium.wrappers.TimeLimit(Strict(where), n) for n in limits]
    return Batch(envs, autoreset_mode=mode)


class Alternate(TensorEnv):
    """Only the action `steps % 3` is legal, and it alone pays."""

    observation_space = spaces.Dict(seen=spaces.Box(0, 1, (1,)), action_mask=spaces.MultiBinary(3))
    action_space = spaces.Discrete(3)
    max_episode_steps = 5

    def reset(self, count, device):
        return torch.zeros(count, dtype=torch.long, device=device)

    def observe(self, state):
        legal = state[:, None] % 3 == torch.arange(3, device=state.device)
        return {"seen": torch.zeros_like(legal[:, :1]).float(), "action_mask": legal}

    def step(self, state, action):
        return state + 1, (action == state % 3).float(), torch.zeros_like(state, dtype=torch.bool)


class Team(pettingzoo.ParallelEnv):
    """Each agent walks its own `Doors`, and leaves when that ends. Later agents have more rooms."""

    def __init__(self, rooms=2, count=2, in_observation=False, unlike=False):
        self.possible_agents = [f"walker_{index}" for index in range(count)]
        self.walks = {
            agent: Doors(doors=4 + unlike * index, rooms=rooms + index)
            for index, agent in enumerate(self.possible_agents)
        }
        self.in_observation = in_observation

    def observation_space(self, agent):
        space = self.walks[agent].observation_space
        return (
            spaces.Dict(observation=space, action_mask=spaces.MultiBinary(4))
            if self.in_observation
            else space
        )

    def action_space(self, agent):
        return self.walks[agent].action_space

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        results = {agent: self.walks[agent].reset(seed=seed + i) for i, agent in enumerate(self.agents)}
        return self._by_agent(results)

    def step(self, actions):
        assert list(actions) == self.agents
        results = {agent: self.walks[agent].step(action) for agent, action in actions.items()}
        self.agents = [agent for agent in self.agents if not results[agent][2]]
        return self._by_agent(results)

    def _by_agent(self, results):
        columns = [dict(zip(results, column, strict=True)) for column in zip(*results.values(), strict=True)]
        if self.in_observation:
            for agent, info in columns[-1].items():
                mask = info.pop("action_mask") & (agent in self.agents)
                columns[0][agent] = {"observation": columns[0][agent], "action_mask": mask.astype(np.int8)}
        return tuple(columns)


class Painters(pettingzoo.ParallelEnv):
    """Three agents with continuous actions, named by numbers. Each sees an image, and its own number."""

    possible_agents = (0, 1, 2)

    def observation_space(self, agent):
        return spaces.Dict(image=spaces.Box(0, 255, (36, 36, 1), np.uint8), state=spaces.Box(0, 9, (2,)))

    def action_space(self, agent):
        return spaces.Box(-1, 1, (2,))

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        self.steps = 0
        return self._observe(), {agent: {} for agent in self.agents}

    def step(self, actions):
        self.steps += 1
        observations = self._observe()
        cut = dict.fromkeys(actions, self.steps == 4)
        self.agents = [agent for agent in self.agents if not cut[agent]]
        infos = {agent: {"paint": agent} for agent in actions}
        return observations, {agent: agent for agent in actions}, dict.fromkeys(actions, False), cut, infos

    def _observe(self):
        return {
            agent: {
                "image": np.full((36, 36, 1), 100 + agent, np.uint8),
                "state": np.float32([agent, self.steps]),
            }
            for agent in self.agents
        }


class Relay(pettingzoo.ParallelEnv):
    """`early` acts in steps 0 and 1, and `late` in 1 to 3. Step 3 pays both. Only `early` has a mask."""

    possible_agents = ("early", "late")

    def observation_space(self, agent):
        return spaces.Box(0, 1, (2,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.steps = 0
        self.agents = ["early"]
        return self._observe(self.agents), {"early": {"action_mask": [1, 0]}}

    def step(self, actions):
        self.steps += 1
        self.agents = {1: ["early", "late"], 4: []}.get(self.steps, ["late"])
        rewards = dict.fromkeys(self.possible_agents, 8 * (self.steps == 4))
        left = {agent: agent not in self.agents for agent in actions}
        return self._observe([*actions, *self.agents]), rewards, left, {}, {"early": {"action_mask": [1, 0]}}

    def _observe(self, agents):
        return {agent: np.float32([1, agent == "late"]) for agent in agents}


class Gossip(Relay):
    """One step, which pays each agent the number that the other one sees."""

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        self.seen = dict(
            zip(self.agents, np.random.default_rng(seed).random((2, 2), np.float32), strict=True)
        )
        return self.seen, {}

    def step(self, actions):
        self.agents = []
        rewards = {"early": self.seen["late"][0], "late": self.seen["early"][0]}
        return self.seen, rewards, dict.fromkeys(actions, True), {}, {}
