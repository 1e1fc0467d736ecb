"""Steps the training envs with the agent's exploration policy."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sotarl.common.agent import Agent
from sotarl.common.compile.compiler import Compiler
from sotarl.common.envs.base import Envs, EnvSeeding, Episode, all_finite, check_finite
from sotarl.common.errors import NonFiniteError
from sotarl.common.spec import TransitionArrays


class BaseCollector(ABC):
    what_restarts = "the running episodes cannot be replayed, so they restart"

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.frames = 0
        # The episodes that ended since the run last logged.
        self.episodes: list[Episode] = []
        # Whether no env has taken a step in its current episode.
        self.between_episodes = True

    @abstractmethod
    def step(self) -> TransitionArrays:
        """One step of every env."""

    def pop_episodes(self) -> list[Episode]:
        episodes = self.episodes
        self.episodes = []
        return episodes

    def restart(self) -> None:
        """Starts new episodes in every env."""
        raise NotImplementedError

    def state_dict(self) -> dict[str, Any]:
        return {"frames": self.frames, "episodes": [list(episode) for episode in self.episodes], "envs": {}}

    def restore(self, state: dict[str, Any]) -> bool:
        """Whether the running episodes continue. If not, new ones start."""
        self.frames = state["frames"]
        self.episodes = [Episode(*episode) for episode in state["episodes"]]
        return False


class Collector(BaseCollector):
    """The first `random_frames` frames take uniformly random actions."""

    def __init__(self, agent: Agent, envs: Envs, compiler: Compiler, random_frames: int = 0) -> None:
        super().__init__(compiler.device)
        self.agent = agent
        self.envs = envs
        self.random_frames = random_frames
        self.observation = envs.reset()
        check_finite(envs.spec, self.observation, None, "at step 0")
        self.policy_input = torch.tensor(self.observation, device=self.device)
        self.action_view = envs.spec.action.zeros(envs.count)
        self.action = torch.from_numpy(self.action_view).to(self.device)
        # On a CPU, arrays that share these tensors' memory are a quicker way in and out.
        self.input_view = self.policy_input.numpy() if self.policy_input.is_cpu else None
        self.carry = agent.first_carry(envs.count)
        self.last_reward = torch.zeros(envs.count, 1, device=self.device)
        self.explore = compiler(self._explore)
        # The arrays that `acting_extras` is written to, and the carry that it is given.
        extras = agent.extra_columns(envs.count, 1).items()
        self.extras = {key: torch.tensor(x, device=self.device) for key, x in extras if isinstance(key, str)}
        self.acting_carry = self.carry.clone()
        self.compute_extras = compiler(self._compute_extras) if self.extras else None

    @torch.no_grad()
    def _explore(self) -> Tensor:
        action, carry = self.agent.step(self.policy_input, self.last_reward, self.carry, exploring=True)
        self.action.copy_(action)
        if self.agent.carry_size:
            self.carry.copy_(carry)
        return action

    @torch.no_grad()
    def _compute_extras(self) -> Tensor:
        observation = self.agent.normalizer(self.policy_input)
        for name, value in self.agent.acting_extras(observation, self.action, self.acting_carry).items():
            self.extras[name][:, 0] = value
        return self.action.clone()  # A step returns a tensor.

    def _acting_extras(self, actions: np.ndarray) -> TransitionArrays:
        assert self.compute_extras is not None
        # A random action has not been through these two.
        self.policy_input.copy_(torch.from_numpy(self.observation))
        self.action.copy_(torch.from_numpy(actions))
        self.compute_extras()
        return {name: value.numpy(force=True).copy() for name, value in self.extras.items()}

    def _choose_actions(self) -> np.ndarray:
        if self.frames < self.random_frames:
            return self.envs.spec.action.random(self.envs.count).numpy()
        if self.input_view is None:
            self.policy_input.copy_(torch.from_numpy(self.observation))
            self.explore()
            actions = self.action.cpu().numpy()
        else:
            self.input_view[...] = self.observation
            self.explore()
            actions = self.action_view.copy()
        if not all_finite(actions):
            raise NonFiniteError(
                f"The policy gave a non-finite action at step {self.frames}. Lower optim.lr."
            )
        return actions

    def step(self) -> TransitionArrays:
        if self.extras:
            self.acting_carry.copy_(self.carry)
        actions = self._choose_actions()
        transitions = self._acting_extras(actions) if self.extras else {}
        transitions["observation"] = self.observation[:, None]
        transitions["action"] = actions[:, None]
        step = self.envs.step(actions)
        self.frames += self.envs.count
        check_finite(self.envs.spec, step.next_observation, step.reward, f"at step {self.frames}")
        if self.agent.carry_size:
            self.last_reward.copy_(torch.from_numpy(step.reward))
        if step.episodes:
            check_finite(self.envs.spec, step.observation, None, f"on its reset at step {self.frames}")
            self.episodes += step.episodes
        if self.agent.carry_size and step.done.any():
            self._forget(torch.from_numpy(step.done).to(self.device))
        self.observation = step.observation
        self.between_episodes = len(step.episodes) == self.envs.count
        transitions["next", "observation"] = step.next_observation[:, None]
        transitions["next", "reward"] = step.reward[:, None]
        transitions["next", "terminated"] = step.terminated[:, None]
        transitions["next", "done"] = step.done[:, None]
        for name, value in step.extras.items():
            transitions["next", name] = value[:, None]
        return transitions

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {
            "observation": torch.tensor(self.observation),
            "envs": self.envs.state_dict(),
            "carry": self.carry,
            "last_reward": self.last_reward,
            "between_episodes": self.between_episodes,
        }

    def restore(self, state: dict[str, Any]) -> bool:
        super().restore(state)
        replayed = self.envs.restore(state["envs"])
        if replayed is not None and np.array_equal(replayed, state["observation"].numpy()):
            self.observation = replayed
            self.between_episodes = state.get("between_episodes", False)
            self.carry.copy_(state["carry"])
            self.last_reward.copy_(state["last_reward"])
            return True
        self.restart()
        return False

    def restart(self) -> None:
        # No env has played as many episodes as frames, so these seeds are new.
        self.observation = self.envs.reset(self.frames + 1, EnvSeeding(self.agent.cfg.seed))
        self.between_episodes = True
        self._forget(torch.ones(1, dtype=torch.bool, device=self.device))

    def _forget(self, ended: Tensor) -> None:
        self.carry.masked_fill_(ended, 0)
        self.last_reward.masked_fill_(ended, 0)
