"""A Gymnasium `VectorEnv`, in any autoreset mode."""

import math
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode

from sotarl.common.config import EnvConfig
from sotarl.common.config.limits import check_spaces
from sotarl.common.envs.base import EnvOptions, Envs, EnvSeeding, EnvStep, Episode
from sotarl.common.envs.code_scan import generators_in_reach
from sotarl.common.envs.coding import batch_encoder, decode_rows
from sotarl.common.envs.contract import layers
from sotarl.common.envs.info import read_episode_info, read_extras, wanted_info
from sotarl.common.envs.instances import Instance
from sotarl.common.envs.masks import find_mask, no_mask
from sotarl.common.envs.own_state import OwnState
from sotarl.common.envs.pitfalls import Pitfalls
from sotarl.common.envs.randomness import PrivateRandomness
from sotarl.common.envs.spaces import read_spaces
from sotarl.common.envs.vector import contract
from sotarl.common.envs.vector.snapshots import Snapshots
from sotarl.common.errors import UserError
from sotarl.common.spec.masks import MASK_KEY


class VectorEnvs(Envs):
    """Each row is one env. A row that ends is reset at once, if the env can reset rows alone.

    If it cannot, the row spends the next step on its reset, and `skipped` marks it. A row that we cut
    short cannot even do that. It is skipped until the other rows' episodes end, and then all are reset.
    """

    def __init__(self, instance: Instance, cfg: EnvConfig, seeding: EnvSeeding, options: EnvOptions) -> None:
        env = instance.env
        self.instance = instance
        self.env = env
        self.seeding = seeding
        self.options = options
        self.count = env.num_envs
        self.max_episode_steps = cfg.max_episode_steps
        self.mode = contract.autoreset_mode(env, options.notices)
        self.resets_rows = self._can_reset_rows()
        self.may_skip = not self.resets_rows and self.count > 1
        spec = read_spaces(env.single_observation_space, env.single_action_space)
        self.spec = (spec.masked() if cfg.action_mask else spec).read_as(options.spec)
        check_spaces(self.spec)
        self.encode_rows = batch_encoder(self.spec.observation, self.count)
        self.info_names = wanted_info(options)
        self.pitfalls = Pitfalls(cfg, self.spec, options.notices)
        self.pitfalls.inspect_env(layers(env))
        self.own_state = OwnState(layers(env), options.notices)
        self.randomness = PrivateRandomness(self._generators_in_reach())
        self.history = self._new_history()
        self.has_stepped = False

    def _can_reset_rows(self) -> bool:
        """Other envs, and some wrappers, take `reset_mask` and yet reset every row."""
        return self.mode is AutoresetMode.DISABLED or type(self.env) is AsyncVectorEnv

    def _generators_in_reach(self) -> frozenset[str]:
        return generators_in_reach(self.env)

    def _new_history(self) -> Any:
        """What a resume needs. It has `clear`, `record`, `state_dict` and `replay`."""
        return Snapshots(self)

    @property
    def step_limit(self) -> int | None:
        spec = self.env.spec
        return spec and getattr(spec, "kwargs", {}).get("max_episode_steps")

    @property
    def next_skipped(self) -> np.ndarray | None:
        return self.resetting if self.waiting is None else self.waiting

    def encode(self, observations: Any, info: Any) -> np.ndarray:
        mask = self.spec.observation.mask
        if mask is None:
            return self.encode_rows(observations)
        if not mask.parts and MASK_KEY not in info:
            raise no_mask(f"info['{MASK_KEY}'] from reset() and step()")
        return self.spec.observation.encode_rows(
            observations, self.count, None if mask.parts else info[MASK_KEY]
        )

    def reset(self, first_episode: int = 0, seeding: EnvSeeding | None = None) -> np.ndarray:
        self.seeding = seeding or self.seeding
        self.first_episode = first_episode
        self.longest = min(self.max_episode_steps or math.inf, self.seeding.step_limit or math.inf)
        self.steps = 0
        self.scores = np.zeros(self.count)
        self.lengths = np.zeros(self.count, int)
        # The rows whose next step is a reset, and those that wait for a reset of all. None stands for no row.
        self.resetting: np.ndarray | None = None
        self.waiting: np.ndarray | None = None
        self.history.clear()
        seed = self.seeding.episode_seed(0, first_episode)
        with self.randomness.active(seed):
            result = self._reset_with_seed(seed)
        contract.check_reset_result(result)
        observation = self.encode(*result)
        self.pitfalls.inspect_info(result[1])
        self.pitfalls.inspect_observations(observation)
        return observation

    def _reset_with_seed(self, seed: int) -> Any:
        return self.env.reset(seed=seed)

    def step(self, actions: np.ndarray) -> EnvStep:
        if not self.seeding.evaluation:
            self.history.record(actions)
        if not self.randomness.names:
            return self._step(actions)
        with self.randomness.active():
            return self._step(actions)

    def _step(self, actions: np.ndarray) -> EnvStep:
        env_actions = decode_rows(self.spec.action, actions)
        result = self.env.step(env_actions)
        if not self.has_stepped:
            contract.check_step_result(result, self.count)
            self.has_stepped = True
        observation = self.encode(result[0], result[4])
        reward = np.array(result[1], float).reshape(-1)
        terminated = np.array(result[2], bool).reshape(-1)
        ended_by_env = terminated | np.asarray(result[3], bool).reshape(-1)
        info = result[4]
        self.steps += 1
        self.lengths += 1
        if self.resetting is not None:
            self._check_was_reset(self.resetting, reward, ended_by_env)
        self.skipped = self.next_skipped
        self.resetting = None
        if self.skipped is not None:
            self.lengths[self.skipped] = 0
            reward[self.skipped] = 0
        if self.waiting is not None:
            terminated &= ~self.waiting
            ended_by_env &= ~self.waiting
        self.scores += reward
        ended = ended_by_env if self.longest == math.inf else ended_by_env | (self.lengths >= self.longest)
        extras = self._extras(info, ended_by_env) if self.options.extras else {}
        done = ended if self.skipped is None else ended | self.skipped
        next_observation = observation
        episodes = []
        if rows := ended.nonzero()[0].tolist():
            episodes = [self._episode(row, info, ended_by_env) for row in rows]
            self.scores[ended] = 0
            self.lengths[ended] = 0
            next_observation = self._last_observations(observation, info, ended_by_env)
            observation = self._start_episodes(observation, ended, ended_by_env, env_actions)
        if self.pitfalls.watching:
            self.pitfalls.inspect_observations(next_observation)
        reward = reward.astype(np.float32)[:, None]
        return EnvStep(
            next_observation, reward, terminated[:, None], done[:, None], observation, episodes, extras
        )

    def _check_was_reset(self, rows: np.ndarray, reward: np.ndarray, ended: np.ndarray) -> None:
        if np.count_nonzero(ended & rows):
            raise contract.wrong_mode(self.mode, "an episode ended in the step that should have reset it")
        # Where the mode is declared, a wrapper may well add to that step's reward.
        if "autoreset_mode" not in self.env.metadata and reward[rows].any():
            raise contract.wrong_mode(self.mode, "the step after an episode's end gave a reward")

    def _info(self, row: int, info: Any, ended_by_env: np.ndarray) -> dict[str, Any]:
        if self.mode is AutoresetMode.SAME_STEP and ended_by_env[row]:
            return contract.final_info(info, row, self.info_names)
        return contract.row_info(info, row, self.info_names)

    def _episode(self, row: int, info: Any, ended_by_env: np.ndarray) -> Episode:
        numbers = {}
        if info:
            numbers = read_episode_info(self._info(row, info, ended_by_env), self.options.info_keys)
        return Episode(row, self.scores.item(row), self.lengths.item(row), numbers)

    def _extras(self, info: Any, ended_by_env: np.ndarray) -> dict[str, np.ndarray]:
        zeros = {name: np.zeros(shape) for name, shape in self.options.extras.items()}
        infos = [
            zeros if self.skipped is not None and self.skipped[row] else self._info(row, info, ended_by_env)
            for row in range(self.count)
        ]
        return read_extras(infos, self.options.extras)

    def _last_observations(self, observation: np.ndarray, info: Any, ended_by_env: np.ndarray) -> np.ndarray:
        if self.mode is not AutoresetMode.SAME_STEP:
            if "final_obs" in info:
                raise contract.wrong_mode(self.mode, "its info has 'final_obs', as under SAME_STEP")
            return observation
        last = observation.copy()
        for row in ended_by_env.nonzero()[0].tolist():
            final = contract.row_info(info, row, ["final_obs"]).get("final_obs")
            if final is None:
                raise UserError(
                    "The vector env resets in the same step, but info['final_obs'] lacks the observation "
                    "that the episode ended on, which learning needs. Return it there."
                )
            final_info = contract.final_info(info, row, [MASK_KEY])
            last[row] = self.spec.observation.encode(final, find_mask(self.env, final_info, self.spec, True))
        return last

    def _start_episodes(
        self, observation: np.ndarray, ended: np.ndarray, ended_by_env: np.ndarray, env_actions: Any
    ) -> np.ndarray:
        """What to act on next."""
        cut = ended & ~ended_by_env
        if self.resets_rows:
            rows = cut if self.mode is AutoresetMode.SAME_STEP else ended
            if rows.any():
                observation = observation.copy()
                observation[rows] = self._reset_rows(rows)
        elif self.waiting is not None or np.count_nonzero(cut):
            self.waiting = ended if self.waiting is None else ended | self.waiting
            if self.waiting.all():
                self.waiting = None
                return self.encode(*self.env.reset())
            self._tell_of_waiting()
        elif self.mode is AutoresetMode.NEXT_STEP:
            if np.count_nonzero(ended) < self.count:
                self.resetting = ended
                return observation
            # No row needs an action for this step.
            first, reward, terminated, truncated, info = self.env.step(env_actions)
            self._check_was_reset(ended, np.ravel(reward), np.ravel(np.logical_or(terminated, truncated)))
            return self.encode(first, info)
        return observation

    def _reset_rows(self, rows: np.ndarray) -> np.ndarray:
        """The first observations of those rows."""
        return self.encode(*self.env.reset(options={"reset_mask": rows.copy()}))[rows]

    def _tell_of_waiting(self) -> None:
        if not self.seeding.evaluation:
            self.options.notices.show(
                "This vector env cannot reset one of its envs alone, so one that reaches "
                "env.max_episode_steps waits for the others, which wastes steps. Give the env its own time "
                "limit, or use AutoresetMode.DISABLED."
            )

    def state_dict(self) -> dict[str, Any]:
        episodes = {"scores": self.scores.tolist(), "lengths": self.lengths.tolist()}
        start = {"first_episode": self.first_episode, "steps": self.steps}
        return self.state_between_episodes() | {"vector": episodes | start | self.history.state_dict()}

    def state_between_episodes(self) -> dict[str, Any]:
        own = self.own_state.save() if self.has_stepped else None
        return {"own_state": own} if own else {}

    def restore(self, state: dict[str, Any]) -> np.ndarray | None:
        observation = None
        saved = state.get("vector")
        if saved is not None and len(saved["lengths"]) == self.count:
            self.own_state.load(state.get("own_state"))
            observation = self.reset(saved["first_episode"])
            if saved["steps"]:
                observation = self.history.replay(saved)
            if (self.scores.tolist(), self.lengths.tolist()) != (saved["scores"], saved["lengths"]):
                observation = None
        self.own_state.load(state.get("own_state"))
        return observation

    def close(self) -> None:
        with self.randomness.active(seed=0):
            self.instance.close()
