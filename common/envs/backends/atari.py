"""Atari games with DQN's preprocessing, on ale-py's vector env."""

import inspect
from typing import Any

import gymnasium
import numpy as np

from sotarl.common.config import EnvConfig
from sotarl.common.envs.base import Backend
from sotarl.common.envs.functions import check_kwargs
from sotarl.common.envs.registry import is_atari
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
    "frameskip": "env.frame_skip",
    "stack_num": "env.frame_stack",
    "img_height": "env.image_size",
    "img_width": "env.image_size",
    "max_num_frames_per_episode": "env.max_episode_steps",
}
HALF_AN_HOUR_OF_FRAMES = 108_000


class AtariBackend(Backend):
    """Learning sees the signs of rewards, and a lost life as a termination. Episodes are whole games."""

    env_keys = ("frame_skip", "frame_stack", "from_pixels")
    key_advice = "set the preprocessing with env.kwargs"
    separate_envs = True
    draws_globally = False
    trusted_resets = True

    def __init__(self, env: Any, cfg: EnvConfig, count: int) -> None:
        super().__init__(env, cfg, count)
        self.max_episode_steps = None
        self.fps = 60 / (cfg.frame_skip or 4)
        self.clips_rewards = cfg.kwargs.get("reward_clipping", True)
        self.life_ends_episode = cfg.kwargs.get("episodic_life", True)
        self.frame_stack, *shape = env.single_observation_space.shape
        self.observation_space = gymnasium.spaces.Box(0, 255, shape, np.uint8)
        self.action_space = env.single_action_space

    @classmethod
    def accepts(cls, env: Any) -> bool:
        return type(env).__name__ == "AtariVectorEnv"

    @classmethod
    def build(cls, cfg: EnvConfig, count: int, seed: int) -> Any:
        return _make_vector_env(cfg, count)

    def reset(self, rows: np.ndarray, seeds: list[int] | None) -> tuple[Any, Any]:
        if seeds is not None:
            frames, info = self.env.reset(seed=np.array(seeds))
            self.lives = info["lives"].copy()
            return frames, {}
        first = self.frames.copy()  # Where a game was over, the next has begun.
        if (cut := rows & ~self.game_over).any():
            frames, info = self.env.reset(options={"reset_mask": cut})
            first[cut] = frames[cut]
            self.lives[cut] = info["lives"][cut]
        return first[rows], {}

    def step(self, actions: np.ndarray) -> tuple[Any, Any, Any, Any, Any]:
        self.frames, reward, terminated, truncated, info = self.env.step(actions)
        self.game_over = terminated | truncated
        last = self.frames
        lives = info["lives"].copy()
        lives_left = lives.copy()
        if self.game_over.any():
            last = last.copy()
            last[self.game_over] = info["final_obs"][self.game_over]
            # A game that is over already reports the next game's lives.
            lives_left = np.where(self.game_over, np.where(truncated, self.lives, 0), lives)
        # Some games show no lives for a few frames before they end, which is one death, not two.
        self.lost_life = (lives < self.lives) & (lives > 0) & ~self.game_over
        self.lives = lives
        return last, reward, terminated, truncated, {"lives": lives_left}

    def for_learning(self, reward: np.ndarray, terminated: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        reward = np.sign(reward) if self.clips_rewards else reward
        return reward, (terminated | self.lost_life) if self.life_ends_episode else terminated


def _make_vector_env(cfg: EnvConfig, count: int) -> gymnasium.vector.VectorEnv:
    require_extra("ale_py", "atari", cfg.name)
    from ale_py.vector_env import AtariVectorEnv

    name = cfg.name.removeprefix("ale_py:")
    if name not in gymnasium.registry or not is_atari(name):
        games = filter(is_atari, gymnasium.registry)
        raise UserError(f"env.name={cfg.name} is not an Atari game.{did_you_mean(name, games)}")
    if cfg.from_pixels is False:
        raise UserError("Atari games are played from pixels. Remove env.from_pixels=false.")
    taken = {"game", "num_envs", "continuous_action_threshold", *FIXED_OPTIONS, *KEYS_FOR_OPTIONS}
    free = inspect.signature(AtariVectorEnv).parameters.keys() - taken
    check_kwargs(cfg, {*free, "episodic_life", "reward_clipping"}, KEYS_FOR_OPTIONS)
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
        **(defaults | cfg.kwargs | FIXED_OPTIONS),
    )
