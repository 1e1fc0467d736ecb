"""Plays episodes in one Gymnasium env, and plays them again on a resume."""

import contextlib
from typing import Any

import gymnasium
import numpy as np

from sotarl.common.config import EnvConfig
from sotarl.common.config.limits import check_spaces
from sotarl.common.envs.base import EnvOptions, EnvSeeding
from sotarl.common.envs.coding import quickest_encoder
from sotarl.common.envs.contract import (
    STANDARD_WRAPPERS,
    check_flags,
    check_reset_result,
    check_step_result,
    is_envbase,
    layers,
    read_reward,
)
from sotarl.common.envs.frames import stack_frames
from sotarl.common.envs.instances import envbase_layers
from sotarl.common.envs.masks import find_mask
from sotarl.common.envs.own_generators import SpaceGenerators
from sotarl.common.envs.own_state import OwnState
from sotarl.common.envs.pettingzoo import TeamEnv
from sotarl.common.envs.randomness import PrivateRandomness
from sotarl.common.envs.spaces import read_spaces

# Resuming replays the running episode. Past this many steps it restarts instead.
LONGEST_REPLAY = 1_000_000


def parts_of(env: gymnasium.Env) -> list[Any]:
    """The wrappers and the env, and the TorchRL or PettingZoo env that it may stand for."""
    found = layers(env)
    inner = vars(found[-1]).get("env")
    if is_envbase(inner):
        found += envbase_layers(inner)
    elif isinstance(found[-1], TeamEnv):
        found += found[-1].layers
    return found


def depends_only_on_seed(env: gymnasium.Env) -> bool:
    """Whether all of it is Gymnasium's code or ours, which neither draws globally nor remembers episodes."""
    for layer in parts_of(env):
        module = type(layer).__module__
        if module.startswith("sotarl.common.envs."):
            continue
        from_gymnasium = type(layer) in STANDARD_WRAPPERS or module.startswith("gymnasium.envs.")
        if not from_gymnasium or vars(layer).keys() & {"reset", "step"}:
            return False
    return True


class EpisodeRunner:
    """Plays one env. An episode is its seed and its actions: pickling a simulator loses its state.

    If `randomness` is set, every call overwrites the global generators, and the caller puts them back.
    """

    def __init__(
        self, env: gymnasium.Env, index: int, seeding: EnvSeeding, cfg: EnvConfig, options: EnvOptions
    ) -> None:
        self.env = env
        self.index = index
        self.seeding = seeding
        self.is_standard = depends_only_on_seed(env)
        self.randomness: PrivateRandomness | None = None
        self.space_generators = SpaceGenerators([] if self.is_standard else layers(env))
        self.own_state = OwnState(parts_of(env), options.notices)
        spec = read_spaces(env.observation_space, env.action_space)
        check_spaces(spec)
        if cfg.action_mask:
            spec = spec.masked()
        if (frame_stack := cfg.stacked_frames) > 1:
            frame = spec.observation
            spec = spec.stacked(frame_stack)
            check_spaces(spec)
            self.env = stack_frames(env, frame_stack, frame)
        self.spec = spec.read_as(options.spec)
        self.encode = quickest_encoder(self.spec.observation.parts) or self.spec.observation.encode
        if cfg.action_mask:
            self.encode = self._encode_with_mask
        self.decode = self.spec.action.decode
        self.has_started = False
        # The env's own state just before the running episode's reset.
        self.state_at_start: list[Any] | None = None
        # The episode before the running one, where a resume needs it as evidence.
        self.previous: dict[str, Any] | None = None

    def start(self, episode: int) -> np.ndarray:
        self.episode = episode
        self.reward = 0.0
        self.length = 0
        self.terminated = False
        self.done = False
        self.actions = bytearray()
        self.previous = None
        seed = self.seeding.episode_seed(self.index, episode)
        self.space_generators.seed(seed)
        if self.own_state.layers:
            self._save_state_at_start()
        if self.randomness is None:
            result = self.env.reset(seed=seed)
        else:
            self.randomness.enter(seed)
            result = self.env.reset(seed=seed)
            self.randomness.capture()
        if not self.has_started:
            check_reset_result(result)
        self.has_started = True
        observation, self.info = result
        return self.encode(observation)

    def _save_state_at_start(self) -> None:
        if self.has_started:
            self.state_at_start = self.own_state.save()
        else:
            with contextlib.suppress(Exception):  # Its state_dict may read what only reset() sets.
                self.state_at_start = self.own_state.save()

    def start_next(self) -> np.ndarray:
        """Follows an episode that has ended."""
        # What an env remembers may show only late in an episode, and the running one may have just begun.
        may_remember = not (self.is_standard or self.own_state.layers)
        finished = self._record() if may_remember and self.length <= LONGEST_REPLAY else None
        observation = self.start(self.episode + 1)
        self.previous = finished
        return observation

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool]:
        if self.randomness is None:
            result = self.env.step(self.decode(action))
        else:
            self.randomness.install()
            result = self.env.step(self.decode(action))
            self.randomness.capture()
        self.length += 1
        try:
            observation, reward, terminated, truncated, self.info = result
            self.done = bool(terminated or truncated or self.length == self.seeding.step_limit)
        except (TypeError, ValueError, RuntimeError):
            check_step_result(result)
            raise
        if self.done and not self.is_standard:  # A swapped reward may be 0 in the first step.
            check_flags(reward, terminated, truncated)
        if type(reward) is not float:
            reward = float(reward) if isinstance(reward, float) else read_reward(reward)
        self.reward += reward
        if self.length <= LONGEST_REPLAY:
            self.actions += action.tobytes()
        self.terminated = bool(terminated)
        return self.encode(observation), reward, self.terminated, self.done

    def _encode_with_mask(self, observation: Any) -> np.ndarray:
        return self.spec.observation.encode(
            observation, find_mask(self.env, self.info, self.spec, self.terminated, self.done)
        )

    def _record(self) -> dict[str, Any]:
        actions = self.actions.hex()
        return {"episode": self.episode, "length": self.length, "reward": self.reward, "actions": actions}

    def state_dict(self) -> dict[str, Any]:
        return {
            **self._record(),
            "previous": self.previous,
            "state_at_start": self.state_at_start,
            "own_state": self.own_state.save(),
        }

    def restore(self, state: dict[str, Any]) -> np.ndarray | None:
        """The running episode's observation, or None if playing it again gave other rewards or lengths."""
        observation = None
        if "episode" in state:
            self.own_state.load(state.get("state_at_start"))
            previous = state.get("previous")
            if previous is None or self._repeats(previous):
                observation = self._replay(state, ends=False)
                self.previous = previous
        self.own_state.load(state.get("own_state"))
        return observation

    def _repeats(self, finished: dict[str, Any]) -> bool:
        # A resumed env has been reset once. If it counts its episodes, episode 1 matches once by chance.
        times = 2 if finished["episode"] == 1 else 1
        return all(self._replay(finished, ends=True) is not None for _ in range(times))

    def _replay(self, record: dict[str, Any], ends: bool) -> np.ndarray | None:
        if record["length"] > LONGEST_REPLAY:
            return None
        observation = self.start(record["episode"])
        actions = np.frombuffer(bytes.fromhex(record["actions"]), self.spec.action.zeros().dtype)
        done = False
        for action in actions.reshape(-1, self.spec.action.size):
            if done:
                return None
            observation, _, _, done = self.step(action)
        # Checkpoints from the first release hold no reward.
        same_reward = self.reward == record.get("reward", self.reward)
        return observation if same_reward and done == ends else None
