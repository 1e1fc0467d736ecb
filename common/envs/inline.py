"""Gymnasium envs, stepped one after another in this process."""

import contextlib
import functools
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import gymnasium
import numpy as np

from sotarl.common.config import EnvConfig
from sotarl.common.envs.base import EnvOptions, Envs, EnvSeeding, EnvStep, Episode
from sotarl.common.envs.code_scan import generators_in_reach
from sotarl.common.envs.contract import check_same_spaces, refuse_quiet_exit
from sotarl.common.envs.goal_rewards import GoalRewards
from sotarl.common.envs.info import read_episode_info, read_extras
from sotarl.common.envs.pitfalls import Pitfalls
from sotarl.common.envs.randomness import GeneratorStates, PrivateRandomness
from sotarl.common.envs.runner import EpisodeRunner, parts_of


class InlineEnvs(Envs):
    def __init__(
        self,
        envs: list[gymnasium.Env],
        indices: Iterable[int],
        cfg: EnvConfig,
        seeding: EnvSeeding,
        options: EnvOptions,
    ) -> None:
        self.options = options
        self.runners = [
            EpisodeRunner(env, index, seeding, cfg, options) for env, index in zip(envs, indices, strict=True)
        ]
        self.spec = self.runners[0].spec
        self.count = len(self.runners)
        self.extras = options.extras | self.spec.extras
        for runner in self.runners:
            check_same_spaces(self.spec, runner.spec)
        # The global generators of which each env has its own state.
        self.generators = _generators_in_reach(self.runners)
        if self.generators:
            for runner in self.runners:
                runner.randomness = PrivateRandomness(self.generators)
        # For what the envs draw outside their episodes, as when they close.
        self.spare_randomness = PrivateRandomness(self.generators)
        self.callers_states = GeneratorStates(self.generators)
        self.pitfalls = Pitfalls(cfg, self.spec, options.notices)
        self.pitfalls.inspect_env(parts_of(envs[0]))

    @property
    def step_limit(self) -> int | None:
        """The registered time limit, unless a wrapper repeats actions."""
        env = self.runners[0].env
        return None if env.spec is None or env.has_wrapper_attr("repeats") else env.spec.max_episode_steps

    def reset(self, first_episode: int = 0, seeding: EnvSeeding | None = None) -> np.ndarray:
        for runner in self.runners:
            runner.seeding = seeding or runner.seeding
        try:
            with self._keeping_generators():
                observation = np.array([runner.start(first_episode) for runner in self.runners])
        except SystemExit as stop:
            refuse_quiet_exit(stop)
            raise
        self.pitfalls.inspect_info(self.runners[0].info)
        self.pitfalls.inspect_seeding(self.runners[0].env)
        self.pitfalls.inspect_observations(observation)
        return observation

    def step(self, actions: np.ndarray) -> EnvStep:
        if self.generators:  # A `with` would cost 1 µs.
            self.callers_states.capture()
        try:
            results = [runner.step(action) for runner, action in zip(self.runners, actions, strict=True)]
            observations, rewards, terminated, done = zip(*results, strict=True)
            next_observation = np.array(observations)
            observation = next_observation
            extras = {}
            if self.extras:
                extras = read_extras([runner.info for runner in self.runners], self.extras)
            episodes = []
            if any(done):
                observation = next_observation.copy()
                for row in itertools.compress(range(self.count), done):
                    episodes.append(self._ended_episode(self.runners[row]))
                    observation[row] = self.runners[row].start_next()
        except SystemExit as stop:
            refuse_quiet_exit(stop)
            raise
        finally:
            if self.generators:
                self.callers_states.install()
        if self.pitfalls.watching:
            self.pitfalls.inspect_observations(next_observation)
        return EnvStep(
            next_observation,
            np.array(rewards, np.float32)[:, None],
            np.array(terminated)[:, None],
            np.array(done)[:, None],
            observation,
            episodes,
            extras,
        )

    def _ended_episode(self, runner: EpisodeRunner) -> Episode:
        numbers = {}
        if runner.episode == 0:
            self.pitfalls.inspect_seeding(runner.env)
        if runner.info:
            self.pitfalls.inspect_info(runner.info)
            numbers = read_episode_info(runner.info, self.options.info_keys)
        return Episode(runner.index, runner.reward, runner.length, numbers)

    def compute_rewards(
        self, achieved: np.ndarray, desired: np.ndarray, info: dict[str, np.ndarray]
    ) -> np.ndarray:
        return self._goal_rewards(achieved, desired, info)

    @functools.cached_property
    def _goal_rewards(self) -> GoalRewards:
        return GoalRewards(self.runners[0].env)

    def close(self) -> None:
        with self._keeping_generators(), contextlib.ExitStack() as closing:
            for runner in self.runners:  # If one fails to close, the others still do.
                closing.callback(runner.env.close)

    def state_dict(self) -> dict[str, Any]:
        with self._keeping_generators():
            return {str(runner.index): runner.state_dict() for runner in self.runners}

    def state_between_episodes(self) -> dict[str, Any]:
        started = [runner for runner in self.runners if runner.has_started and runner.own_state.layers]
        with self._keeping_generators():
            return {str(runner.index): {"own_state": runner.own_state.save()} for runner in started}

    def restore(self, state: dict[str, Any]) -> np.ndarray | None:
        with self._keeping_generators():
            observations = [runner.restore(state.get(str(runner.index), {})) for runner in self.runners]
        return None if any(row is None for row in observations) else np.array(observations)

    @contextlib.contextmanager
    def _keeping_generators(self) -> Iterator[None]:
        """The runners overwrite the global generators. This puts them back."""
        if not self.generators:
            yield
            return
        with self.spare_randomness.active(seed=0):
            yield


def _generators_in_reach(runners: list[EpisodeRunner]) -> frozenset[str]:
    """Of the copies that are made of the same classes, one is read."""
    examples = {
        tuple(map(type, parts_of(runner.env))): runner for runner in runners if not runner.is_standard
    }
    return frozenset().union(*(generators_in_reach(runner.env) for runner in examples.values()))
