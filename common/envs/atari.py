"""Atari games with DQN's preprocessing, on ale-py's vector env."""

import inspect
import re
from typing import Any

import gymnasium
import numpy as np

from sotarl.common.config import EnvConfig
from sotarl.common.envs.base import EnvOptions, Envs, EnvSeeding, EnvStep, Episode
from sotarl.common.envs.info import read_episode_info, read_extras
from sotarl.common.envs.spaces import read_spaces
from sotarl.common.errors import UserError, did_you_mean, require_extra

# Options that are applied here instead, or that this class's bookkeeping depends on.
FIXED_OPTIONS = {
    "reward_clipping": False,
    "episodic_life": False,
    "life_loss_info": False,
    "autoreset_mode": "SameStep",
    "batch_size": 0,
    "continuous": False,
}
KEYS_FOR_OPTIONS = {
    "frameskip": "frame_skip",
    "stack_num": "frame_stack",
    "img_height": "image_size",
    "img_width": "image_size",
    "max_num_frames_per_episode": "max_episode_steps",
}
HALF_AN_HOUR_OF_FRAMES = 108_000


def is_atari(name: str) -> bool:
    entry_point = str(getattr(gymnasium.registry.get(name), "entry_point", ""))
    return entry_point.startswith("ale_py") or bool(
        re.fullmatch(r"ale_py:.*|ALE/.*|\w+NoFrameskip-v\d", name)
    )


class AtariEnvs(Envs):
    """Learning sees the signs of rewards, and a lost life as a termination. Episodes are whole games."""

    def __init__(self, cfg: EnvConfig, indices: range, seeding: EnvSeeding, options: EnvOptions) -> None:
        self.options = options
        self.indices = indices
        self.count = len(indices)
        self.seeding = seeding
        kwargs = dict(cfg.kwargs)
        self.clip_rewards = kwargs.pop("reward_clipping", True)
        self.life_ends_episode = kwargs.pop("episodic_life", True)
        self.env = _make_vector_env(cfg, kwargs, self.count)
        depth, *shape = self.env.single_observation_space.shape or ()
        frame = gymnasium.spaces.Box(0, 255, shape, np.uint8)
        self.spec = read_spaces(frame, self.env.single_action_space).stacked(depth)

    def reset(self, first_episode: int = 0, seeding: EnvSeeding | None = None) -> np.ndarray:
        self.seeding = seeding or self.seeding
        seeds: Any = np.array([self.seeding.episode_seed(index, first_episode) for index in self.indices])
        observation, info = self.env.reset(seed=seeds)
        self.lives = info["lives"].copy()
        self.scores = np.zeros(self.count)
        self.lengths = np.zeros(self.count, int)
        return self._encode(observation)

    def step(self, actions: np.ndarray) -> EnvStep:
        frames, reward, terminated, truncated, info = self.env.step(actions[:, 0])
        self.scores += reward
        self.lengths += 1
        game_over = terminated | truncated
        observation = self._encode(frames)
        next_observation = observation
        if game_over.any():
            next_observation = observation.copy()
            next_observation[game_over] = self._encode(info["final_obs"][game_over])
        lives = info["lives"].copy()
        if self.life_ends_episode:
            # Some games show no lives for a few frames before they end, which is one death, not two.
            terminated = terminated | ((lives < self.lives) & (lives > 0) & ~game_over)
        ended = game_over
        if self.seeding.step_limit:
            ended = game_over | (self.lengths >= self.seeding.step_limit)
        episodes = []
        extras = {}
        if self.options.extras or ended.any():
            # A game that is over already reports the next game's lives.
            lives_left = np.where(game_over, np.where(truncated, self.lives, 0), lives)
            infos = [{"lives": number} for number in lives_left]
            extras = read_extras(infos, self.options.extras)
            episodes = [self._finish_episode(row, infos[row]) for row in np.flatnonzero(ended)]
        self.lives = lives
        if episodes and (ended & ~game_over).any():
            observation = self._restart(ended & ~game_over, observation)
        reward = (np.sign(reward) if self.clip_rewards else reward).astype(np.float32)
        return EnvStep(
            next_observation=next_observation,
            reward=reward[:, None],
            terminated=terminated[:, None].copy(),
            done=(terminated | ended)[:, None],
            observation=observation,
            episodes=episodes,
            extras=extras,
        )

    def _finish_episode(self, row: Any, info: dict[str, Any]) -> Episode:
        numbers = read_episode_info(info, self.options.info_keys)
        episode = Episode(self.indices[row], float(self.scores[row]), int(self.lengths[row]), numbers)
        self.scores[row] = 0
        self.lengths[row] = 0
        return episode

    def _restart(self, rows: np.ndarray, observation: np.ndarray) -> np.ndarray:
        """Starts new games where the seeding's step limit cut one short."""
        frames, info = self.env.reset(options={"reset_mask": rows})
        self.lives[rows] = info["lives"][rows]
        observation = observation.copy()
        observation[rows] = self._encode(frames[rows])
        return observation

    def close(self) -> None:
        self.env.close()

    def _encode(self, stacks: np.ndarray) -> np.ndarray:
        return np.array([self.spec.observation.encode(stack) for stack in stacks])


def _make_vector_env(cfg: EnvConfig, kwargs: dict, count: int) -> gymnasium.vector.VectorEnv:
    require_extra("ale_py", "atari", cfg.name)
    from ale_py.vector_env import AtariVectorEnv

    name = cfg.name.removeprefix("ale_py:")
    if name not in gymnasium.registry:
        raise UserError(f"env.name={cfg.name} is not an Atari game.{did_you_mean(name, gymnasium.registry)}")
    if cfg.wrappers:
        raise UserError("Atari games take no env.wrappers. Set their preprocessing with env.kwargs.")
    if cfg.from_pixels is False:
        raise UserError("Atari games are played from pixels. Remove env.from_pixels=false.")
    _check_options(kwargs, set(inspect.signature(AtariVectorEnv).parameters))
    # The id gives the game and its sticky actions. Its own frame skip is not applied on top of ours.
    registered = gymnasium.spec(name).kwargs
    skip = cfg.frame_skip or 4
    size = cfg.pixel_size
    frame_limit = skip * cfg.max_episode_steps if cfg.max_episode_steps else HALF_AN_HOUR_OF_FRAMES
    defaults = {"repeat_action_probability": registered["repeat_action_probability"], "num_threads": 1}
    return AtariVectorEnv(
        registered["game"],
        count,
        frameskip=skip,
        stack_num=cfg.frame_stack or 4,
        img_height=size,
        img_width=size,
        max_num_frames_per_episode=frame_limit,
        **(defaults | kwargs | FIXED_OPTIONS),
    )


def _check_options(kwargs: dict, known: set[str]) -> None:
    free = known - {"game", "num_envs", "continuous_action_threshold", *FIXED_OPTIONS, *KEYS_FOR_OPTIONS}
    for option in sorted(kwargs.keys() - free):
        if option in KEYS_FOR_OPTIONS:
            raise UserError(f"Set env.{KEYS_FOR_OPTIONS[option]} instead of env.kwargs.{option}.")
        taken = ", ".join(sorted({*free, "episodic_life", "reward_clipping"}))
        raise UserError(f"Atari games take no env.kwargs.{option}. They take: {taken}.")
