"""Gymnasium envs, stepped one after another in this process."""

import itertools
from collections.abc import Iterable
from typing import Any

import gymnasium
import numpy as np

from sotarl.common.envs.base import Envs, EnvSeeding, EnvStep, Episode
from sotarl.common.envs.frames import stack_frames
from sotarl.common.envs.spaces import read_spaces

# Resuming replays the running episode. Past this many steps it restarts instead.
LONGEST_REPLAY = 1_000_000


class EpisodeRunner:
    """Plays one env. An episode is its seed and its actions: pickling a simulator loses its state."""

    def __init__(self, env: gymnasium.Env, index: int, seeding: EnvSeeding, frame_stack: int) -> None:
        self.env = env
        self.index = index
        self.seeding = seeding
        self.spec = read_spaces(env.observation_space, env.action_space)
        if frame_stack > 1:
            self.env = stack_frames(env, frame_stack)
            self.spec = self.spec.stacked(frame_stack)

    def start(self, episode: int) -> np.ndarray:
        self.episode = episode
        self.reward = 0.0
        self.length = 0
        self.actions = bytearray()
        observation, _ = self.env.reset(seed=self.seeding.episode_seed(self.index, episode))
        return self.spec.observation.encode(observation)

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool]:
        observation, reward, terminated, truncated, _ = self.env.step(self.spec.action.decode(action))
        reward = reward.item() if isinstance(reward, np.ndarray) else float(reward)
        self.reward += reward
        self.length += 1
        if self.length <= LONGEST_REPLAY:
            self.actions += action.tobytes()
        done = terminated or truncated or self.length == self.seeding.step_limit
        return self.spec.observation.encode(observation), reward, bool(terminated), bool(done)

    def state_dict(self) -> dict[str, Any]:
        return {"episode": self.episode, "length": self.length, "actions": self.actions.hex()}

    def restore(self, state: dict[str, Any]) -> np.ndarray | None:
        if state["length"] > LONGEST_REPLAY:
            return None
        observation = self.start(state["episode"])
        actions = np.frombuffer(bytes.fromhex(state["actions"]), self.spec.action.zeros().dtype)
        for action in actions.reshape(-1, self.spec.action.size):
            observation, _, _, done = self.step(action)
            if done:
                return None
        return observation


class InlineEnvs(Envs):
    def __init__(
        self, envs: list[gymnasium.Env], indices: Iterable[int], seeding: EnvSeeding, frame_stack: int = 1
    ) -> None:
        self.runners = [
            EpisodeRunner(env, index, seeding, frame_stack) for env, index in zip(envs, indices, strict=True)
        ]
        self.spec = self.runners[0].spec
        self.count = len(self.runners)

    @property
    def step_limit(self) -> int | None:
        """The registered time limit, unless a wrapper repeats actions."""
        env = self.runners[0].env
        return None if env.spec is None or env.has_wrapper_attr("repeats") else env.spec.max_episode_steps

    def reset(self, first_episode: int = 0) -> np.ndarray:
        return np.array([runner.start(first_episode) for runner in self.runners])

    def step(self, actions: np.ndarray) -> EnvStep:
        results = [runner.step(action) for runner, action in zip(self.runners, actions, strict=True)]
        observations, rewards, terminated, done = zip(*results, strict=True)
        observation = next_observation = np.array(observations)
        episodes = []
        if any(done):
            observation = next_observation.copy()
            for row in itertools.compress(range(self.count), done):
                runner = self.runners[row]
                episodes.append(Episode(runner.index, runner.reward, runner.length))
                observation[row] = runner.start(runner.episode + 1)
        reward = np.array(rewards, np.float32)[:, None]
        flags = np.array(terminated)[:, None], np.array(done)[:, None]
        return EnvStep(next_observation, reward, *flags, observation, episodes)

    def close(self) -> None:
        for runner in self.runners:
            runner.env.close()

    def state_dict(self) -> dict[str, Any]:
        return {str(runner.index): runner.state_dict() for runner in self.runners}

    def restore(self, state: dict[str, Any]) -> np.ndarray | None:
        if not state:
            return None
        observations = [runner.restore(state[str(runner.index)]) for runner in self.runners]
        return None if any(row is None for row in observations) else np.array(observations)
