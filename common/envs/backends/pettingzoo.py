"""A PettingZoo parallel env as one Gymnasium env, whose observations and actions are dicts by agent."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers.utils import create_zero_array

from sotarl.common.envs.backends.gymnasium import GymnasiumBackend
from sotarl.common.envs.contract import read_reward
from sotarl.common.envs.info import as_number
from sotarl.common.envs.spaces import AgentActions, read_spaces
from sotarl.common.errors import UserError
from sotarl.common.spec.masks import MASK_KEY, mask_in


class PettingZooBackend(GymnasiumBackend):
    # The others would change the mean reward, or the joint observation, and not each agent's own.
    env_keys = ("frame_stack",)
    key_advice = "name a function that wraps the env, as SuperSuit does"

    @classmethod
    def accepts(cls, env: Any) -> bool:
        if isinstance(env, gymnasium.Env | type) or not hasattr(env, "possible_agents"):
            return False
        if hasattr(env, "agent_iter"):
            raise UserError(
                "This is a turn-based (AEC) PettingZoo env, which no script trains as it is. For a game with "
                "real turns, write a gymnasium.Env that plays one side against an opponent, with the legal "
                "moves in info['action_mask']. If the agents can act at the same time, give the module's "
                "parallel_env to mappo."
            )
        if not all(callable(getattr(env, method, None)) for method in ("observation_space", "action_space")):
            raise UserError(
                f"{type(env).__name__} looks like a PettingZoo env, but it lacks observation_space(agent) "
                "and action_space(agent). Inherit from pettingzoo.ParallelEnv, and define them."
            )
        return True

    @classmethod
    def layers_of(cls, env: Any) -> list[Any]:
        inner = getattr(env, "unwrapped", env)
        return [env] if inner is env else [env, inner]

    def as_gymnasium(self, env: Any) -> gymnasium.Env:
        return TeamEnv(env, self.cfg.name)


class TeamEnv(gymnasium.Env):
    """An episode lasts until the last agent has left, and its reward is the mean over all possible agents.

    An agent that is not there has a blank observation, and its action is dropped.
    """

    def __init__(self, env: Any, name: str) -> None:
        self.env = env
        # In the order that specs give to a Dict's keys.
        self.agents = dict(sorted((str(agent), agent) for agent in env.possible_agents))
        if not self.agents:
            raise UserError(f"{name} has no agents. List them all in its possible_agents.")
        observation_spaces = {key: env.observation_space(agent) for key, agent in self.agents.items()}
        action_spaces = {key: env.action_space(agent) for key, agent in self.agents.items()}
        first, *others = self.agents
        own = read_spaces(observation_spaces[first], action_spaces[first])
        for other in others:
            theirs = read_spaces(observation_spaces[other], action_spaces[other])
            if own.differences(theirs):
                raise UserError(
                    f"The agents of {name} share weights, so they need the same spaces, but {first} has\n"
                    f"{own.describe()}\nand {other} has\n{theirs.describe()}\nPad them to one size, as "
                    "SuperSuit's pad_observations_v0 and pad_action_space_v0 do."
                )
        self.observation_space = spaces.Dict(
            active=spaces.MultiBinary(len(self.agents)), agents=spaces.Dict(observation_spaces)
        )
        self.action_space = AgentActions(action_spaces)
        self.blank = create_zero_array(observation_spaces[first])
        self.mask_size = 0 if own.action.kind == "continuous" else sum(own.action.counts)
        self.metadata = getattr(env, "metadata", self.metadata)
        self.render_mode = getattr(env, "render_mode", None)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        result = self.env.reset(seed=seed, options=options)
        if not isinstance(result, tuple):
            raise UserError(
                "The PettingZoo env's reset() must return (observations, infos), each a dict by agent."
            )
        observations, infos = result
        if not self.env.agents:
            raise UserError(
                "The PettingZoo env has no agents after reset(). List those that act in its agents."
            )
        return self._joint(observations), self._masks(observations, infos)

    def step(self, action: dict) -> tuple[dict, float, bool, bool, dict]:
        acting = set(self.env.agents)
        actions = {agent: action[key] for key, agent in self.agents.items() if agent in acting}
        observations, rewards, terminations, truncations, infos = self.env.step(actions)
        staying = set(self.env.agents)
        agents = self.agents.values()
        reward = np.array([read_reward(rewards.get(agent, 0)) for agent in agents])
        acted = np.array([agent in acting for agent in agents])
        done = np.array([bool(terminations.get(x) or truncations.get(x)) or x not in staying for x in agents])
        cut = np.array([bool(truncations.get(agent) and not terminations.get(agent)) for agent in agents])
        observation = self._joint(observations)
        info = {"agent_reward": reward, "agent_terminated": done & ~cut, "agent_done": done}
        over = bool(done.all())
        if not over and (left := [x for x in staying if terminations.get(x) or truncations.get(x)]):
            raise UserError(
                f"The PettingZoo env says that {left[0]} has terminated or is truncated, but it is still in "
                "env.agents, and so would go on acting and being paid. Remove it from agents in that step."
            )
        info = _mean_numbers(infos) | info | self._masks(observations, infos)
        truncated = over and bool((cut & acted).any())
        return observation, float(reward.mean()), over and not truncated, truncated, info

    def _joint(self, observations: Mapping) -> dict:
        for agent in self.env.agents:
            if agent not in observations:
                raise UserError(
                    f"The PettingZoo env gave no observation for {agent}, which is in its agents."
                )
        active = set(self.env.agents)
        return {
            "active": np.array([agent in active for agent in self.agents.values()], np.int8),
            "agents": {key: observations.get(agent, self.blank) for key, agent in self.agents.items()},
        }

    def _masks(self, observations: Mapping, infos: Mapping) -> dict:
        """The joint mask, if the agents have masks. Anything is legal for an agent that is not there."""
        masks = {agent: mask_in(observations[agent], infos.get(agent)) for agent in self.env.agents}
        # A mask that only some agents have is none, and a run that obeys masks then refuses the step.
        if not self.mask_size or not masks or any(mask is None for mask in masks.values()):
            return {}
        anything = np.ones(self.mask_size, bool)
        return {MASK_KEY: [masks.get(agent, anything) for agent in self.agents.values()]}

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()


def _mean_numbers(infos: Mapping) -> dict[str, float]:
    """For `logger.info_keys`: each number in the agents' infos, as a mean over those that have it."""
    numbers: dict[str, list[float]] = {}
    for info in infos.values():
        for key, value in info.items() if isinstance(info, Mapping) else ():
            if (number := as_number(value)) is not None:
                numbers.setdefault(key, []).append(number)
    return {key: sum(values) / len(values) for key, values in numbers.items() if key != MASK_KEY}
