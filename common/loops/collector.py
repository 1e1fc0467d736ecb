"""Steps the training envs with the agent's exploration policy."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sotarl.common.acting import extra_columns
from sotarl.common.agent import Agent
from sotarl.common.compile.compiler import Compiler
from sotarl.common.envs.base import Envs, EnvSeeding, Episode, all_finite, check_finite
from sotarl.common.envs.masks import check_legal
from sotarl.common.errors import NonFiniteError
from sotarl.common.loops.transfer import Download, Upload
from sotarl.common.spec import TransitionArrays, empty_transitions


class BaseCollector(ABC):
    what_restarts = "the running episodes cannot be replayed, so they restart"

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.frames = 0
        # The episodes that ended since the run last logged.
        self.episodes: list[Episode] = []
        # Whether no env has taken a step in its current episode.
        self.between_episodes = True
        self.step_upload: Upload | None = None

    @abstractmethod
    def step(self) -> TransitionArrays:
        """One step of every env."""

    def to_device(self, transitions: TransitionArrays) -> dict[Any, Tensor]:
        """The latest step on the device, in one copy. The next call overwrites these tensors."""
        if self.step_upload is None:
            self.step_upload = Upload(transitions, self.device)
        self.step_upload.send(transitions)
        return self.step_upload.tensors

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
        self.reward = np.zeros((envs.count, 1), np.float32)
        # The envs whose carry is still that of an episode that has ended.
        self.ended = np.zeros((envs.count, 1), bool)
        extras = extra_columns(agent, envs.count, 1)
        # What acting needs and the step that led to it cross to the device together.
        one_step = empty_transitions(envs.spec, envs.count, 1) | extras
        self.upload = Upload(self._acting_inputs() | one_step, self.device)
        self.inputs_are_sent = False
        self.policy_input = self.upload.tensors["acting", "observation"]
        self.last_reward = self.upload.tensors["acting", "reward"]
        self.action = torch.from_numpy(envs.spec.action.zeros(envs.count)).to(self.device)
        self.carry = agent.first_carry(envs.count)
        self.explore = compiler(self._explore)
        # The tensors that `acting_extras` is written to, and the carry that it is given.
        self.extras = {
            key: torch.tensor(x, device=self.device) for key, x in extras.items() if isinstance(key, str)
        }
        self.acting_carry = self.carry.clone()
        self.compute_extras = compiler(self._compute_extras) if self.extras else None
        self.download = Download({"action": self.action[:, None], **self.extras})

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

    def _acting_inputs(self) -> TransitionArrays:
        return {
            ("acting", "observation"): self.observation,
            ("acting", "reward"): self.reward,
            ("acting", "ended"): self.ended,
        }

    def _send(self, transitions: TransitionArrays) -> None:
        self.upload.send(self._acting_inputs() | transitions)
        self.inputs_are_sent = True
        if self.agent.carry_size and self.ended.any():
            self.carry.masked_fill_(self.upload.tensors["acting", "ended"], 0)
            self.ended = np.zeros_like(self.ended)

    def to_device(self, transitions: TransitionArrays) -> dict[Any, Tensor]:
        self._send(transitions)
        return {key: self.upload.tensors[key] for key in transitions}

    def _act(self) -> TransitionArrays:
        """The action and the agent's extras."""
        at_random = self.frames < self.random_frames
        if at_random and not self.extras:
            return {"action": self._random_actions().numpy()[:, None]}
        if not self.inputs_are_sent:
            self._send({})
        if self.extras:
            self.acting_carry.copy_(self.carry)
        if at_random:
            self.action.copy_(self._random_actions())
        else:
            self.explore()
        if self.compute_extras is not None:
            self.compute_extras()
        return self.download.fetch()

    def _random_actions(self) -> Tensor:
        return self.envs.spec.random_actions(torch.from_numpy(self.observation))

    def step(self) -> TransitionArrays:
        transitions = self._act()
        actions = transitions["action"][:, 0]
        if not all_finite(actions):
            raise NonFiniteError(
                f"The policy gave a non-finite action at step {self.frames}. Lower optim.lr."
            )
        if self.envs.spec.observation.mask is not None:
            where = f"at step {self.frames}"
            check_legal(self.envs.spec, self.observation, actions, self.envs.next_skipped, where)
        transitions["observation"] = self.observation[:, None]
        step = self.envs.step(actions)
        self.frames += self.envs.count
        check_finite(self.envs.spec, step.next_observation, step.reward, f"at step {self.frames}")
        if step.episodes:
            check_finite(self.envs.spec, step.observation, None, f"on its reset at step {self.frames}")
            self.episodes += step.episodes
        if self.agent.carry_size:
            self.reward = np.where(step.done, 0, step.reward)
            self.ended = self.ended | step.done
        self.observation = step.observation
        self.inputs_are_sent = False
        self.between_episodes = len(step.episodes) == self.envs.count
        transitions["next", "observation"] = step.next_observation[:, None]
        transitions["next", "reward"] = step.reward[:, None]
        transitions["next", "terminated"] = step.terminated[:, None]
        transitions["next", "done"] = step.done[:, None]
        for name, value in step.extras.items():
            transitions["next", name] = value[:, None]
        return transitions

    def state_dict(self) -> dict[str, Any]:
        self._send({})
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
            self.reward = state["last_reward"].numpy(force=True).copy()
            self.ended = np.zeros_like(self.ended)
            self.inputs_are_sent = False
            return True
        self.restart()
        return False

    def restart(self) -> None:
        # No env has played as many episodes as frames, so these seeds are new.
        self.observation = self.envs.reset(self.frames + 1, EnvSeeding(self.agent.cfg.seed))
        self.between_episodes = True
        self.carry.zero_()
        self.reward = np.zeros_like(self.reward)
        self.inputs_are_sent = False
