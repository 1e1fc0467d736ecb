"""Atari games with DQN's preprocessing, on ale-py's vector env."""

import inspect
import re

import gymnasium
import numpy as np

from sotarl.common.config import EnvConfig
from sotarl.common.envs.base import Envs, Episode, Role, Step
from sotarl.common.envs.spaces import read_spaces
from sotarl.common.errors import UserError, did_you_mean, require_extra

# Options that are applied here instead, or that this class's bookkeeping depends on.
FIXED_OPTIONS = {"reward_clipping": False, "episodic_life": False, "autoreset_mode": "SameStep"}


def is_atari(name: str) -> bool:
    return re.fullmatch(r"(ale_py:)?(ALE/.*|\w+NoFrameskip-v\d)", name) is not None


class AtariEnvs(Envs):
    """Learning sees the signs of rewards, and a lost life as a termination. Episodes are whole games."""

    def __init__(self, cfg: EnvConfig, count: int, role: Role) -> None:
        self.count, self.role = count, role
        kwargs = dict(cfg.kwargs)
        self.clip_rewards = kwargs.pop("reward_clipping", True)
        self.life_ends_episode = kwargs.pop("episodic_life", True)
        self.env = _make_vector_env(cfg, kwargs, count, role)
        spec = read_spaces(self.env.single_observation_space, self.env.single_action_space)
        stacked = spec.observation.model_copy(update={"frame_stack": spec.observation.parts[0].shape[0]})
        self.spec = spec.model_copy(update={"observation": stacked})

    def reset(self, first_episode: int = 0) -> np.ndarray:
        seeds = np.array([self.role.episode_seed(index, first_episode) for index in range(self.count)])
        observation, info = self.env.reset(seed=seeds)
        self.lives = info["lives"].copy()
        self.scores, self.lengths = np.zeros(self.count), np.zeros(self.count, int)
        return self._encode(observation)

    def step(self, actions: np.ndarray) -> Step:
        frames, reward, terminated, truncated, info = self.env.step(actions[:, 0])
        self.scores += reward
        self.lengths += 1
        game_over = terminated | truncated
        observation = next_observation = self._encode(frames)
        episodes = [
            Episode(int(i), float(self.scores[i]), int(self.lengths[i])) for i in np.flatnonzero(game_over)
        ]
        if episodes:
            next_observation = observation.copy()
            next_observation[game_over] = self._encode(info["final_obs"][game_over])
            self.scores[game_over], self.lengths[game_over] = 0, 0
        if self.life_ends_episode:
            terminated = terminated | ((info["lives"] < self.lives) & ~game_over)
        self.lives = info["lives"].copy()
        reward = (np.sign(reward) if self.clip_rewards else reward).astype(np.float32)
        flags = terminated[:, None].copy(), (terminated | game_over)[:, None]
        return Step(next_observation, reward[:, None], *flags, observation, episodes)

    def close(self) -> None:
        self.env.close()

    def _encode(self, stacks: np.ndarray) -> np.ndarray:
        return np.array([self.spec.observation.encode(stack) for stack in stacks])


def _make_vector_env(cfg: EnvConfig, kwargs: dict, count: int, role: Role) -> gymnasium.vector.VectorEnv:
    require_extra("ale_py", "atari", cfg.name)
    from ale_py.vector_env import AtariVectorEnv

    name = cfg.name.removeprefix("ale_py:")
    if name not in gymnasium.registry:
        raise UserError(f"env.name={cfg.name} is not an Atari game.{did_you_mean(name, gymnasium.registry)}")
    if cfg.wrappers:
        raise UserError("Atari games take no env.wrappers. Set their preprocessing with env.kwargs.")
    options = set(inspect.signature(AtariVectorEnv).parameters)
    options -= {"game", "num_envs", "batch_size", "autoreset_mode", "continuous"}
    if unknown := sorted(kwargs.keys() - options):
        raise UserError(
            f"Atari games take no env.kwargs.{unknown[0]}. They take: {', '.join(sorted(options))}."
        )
    # The id gives the game and its sticky actions. Its own frame skip is not applied on top of ours.
    registered = gymnasium.spec(name).kwargs
    kwargs = {"repeat_action_probability": registered["repeat_action_probability"], "num_threads": 1} | kwargs
    if limits := [limit for limit in (cfg.max_episode_steps, role.step_limit) if limit]:
        kwargs["max_num_frames_per_episode"] = min(limits) * kwargs.get("frameskip", 4)
    return AtariVectorEnv(registered["game"], count, **(kwargs | FIXED_OPTIONS))
