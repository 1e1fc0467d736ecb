"""`sotarl collect`: plays episodes, by a saved policy or at random, into a Minari dataset."""

import contextlib
import copy
import math
from dataclasses import asdict, dataclass
from fractions import Fraction
from importlib import resources
from typing import Any

import gymnasium
import numpy as np
from omegaconf import OmegaConf
from tqdm import tqdm

from sotarl.collect.behaviour import Behaviour, Noisy, Uniform
from sotarl.common.config import EnvConfig, Section, Seed
from sotarl.common.datasets.minari_writer import Episode, destination, new_dataset, stack
from sotarl.common.datasets.record import LONGEST_EPISODE
from sotarl.common.envs.base import EnvSeeding, check_finite
from sotarl.common.envs.make import make_envs, make_single_env
from sotarl.common.envs.spaces import read_spaces
from sotarl.common.errors import UserError, counted
from sotarl.deploy.scoring import check_spaces, open_policy, with_overrides
from sotarl.policy import Policy


@dataclass(frozen=True)
class Plan:
    policy: str | None
    episodes: int | None  # One of these two is given.
    steps: int | None
    noise: float
    random_share: float

    def is_random(self, episode: int) -> bool:
        """Spreads the random episodes evenly, so that the share holds wherever the recording stops."""
        share = Fraction(str(self.random_share))
        return math.floor((episode + 1) * share) > math.floor(episode * share)


class Settings(Section):
    seed: Seed
    env: EnvConfig


def collect(name: str, plan: Plan, overrides: list[str], script: str | None, trust: bool) -> None:
    folder = destination(name)
    for override in overrides:
        if override.startswith(("logger.", "env.normalize_")):
            raise UserError(f"sotarl collect cannot use '{override}'. See sotarl collect --help.")
    policy, cfg = _open(plan.policy, overrides, script, trust)
    with contextlib.closing(make_single_env(cfg.env)) as env:
        spec = read_spaces(env.observation_space, env.action_space)
        generator = np.random.default_rng(cfg.seed)
        uniform = Uniform(spec.action, generator)
        skilled = Noisy(policy, plan.noise, uniform) if policy else uniform
        limit = cfg.env.max_episode_steps or getattr(env.spec, "max_episode_steps", None) or LONGEST_EPISODE
        total, unit = (plan.steps, "step") if plan.steps else (plan.episodes or 0, "episode")
        returns: list[float] = []
        steps = 0
        with (
            new_dataset(name, folder, env, cfg.env, asdict(plan) | {"seed": cfg.seed}) as add,
            tqdm(total=total, unit=unit, leave=False, disable=None) as progress,
        ):
            while (steps if plan.steps else len(returns)) < total:
                number = len(returns)
                behaviour = uniform if plan.is_random(number) else skilled
                episode = _play(env, behaviour, EnvSeeding(cfg.seed).episode_seed(0, number), limit)
                encoded = spec.observation.encode_rows(episode.observations, len(episode.rewards) + 1)
                check_finite(spec, encoded, episode.rewards, f"in episode {number}")
                add(episode)
                returns.append(episode.rewards.sum())
                steps += len(episode.rewards)
                progress.update(len(episode.rewards) if plan.steps else 1)
    size = f"{counted(len(returns), 'episode')}, {counted(steps, 'step')}"
    print(f"Wrote {folder}: {size}, mean return {np.mean(returns):.1f}.")


def _open(
    path: str | None, overrides: list[str], script: str | None, trust: bool
) -> tuple[Policy | None, Settings]:
    if path is None:
        return None, _default_settings(overrides)
    agent, cfg = open_policy(path, overrides, script, trust)
    with contextlib.closing(make_envs(cfg.env, 1, EnvSeeding(0, evaluation=True))) as envs:
        check_spaces(agent, cfg, envs.spec)
    return Policy(agent), Settings(seed=cfg.seed, env=cfg.env)


def _default_settings(overrides: list[str]) -> Settings:
    base: Any = OmegaConf.create(resources.files("sotarl.configs").joinpath("shared/base.yaml").read_text())
    defaults: Any = Settings.model_validate({"seed": 0, "env": OmegaConf.to_container(base.env)})
    settings: Any = with_overrides(defaults, overrides)
    if settings.env.name in ("???", None):
        raise UserError("Give a saved policy to record, or env.name=NAME to record random actions.")
    return settings


def _play(env: gymnasium.Env, behaviour: Behaviour, seed: int, limit: int) -> Episode:
    behaviour.reset()
    # Copies, as some envs write every observation into one array, or change the action that they are given.
    observations = [copy.deepcopy(env.reset(seed=seed)[0])]
    actions = []
    rewards = [0.0]
    terminated = truncated = False
    while not (terminated or truncated):
        actions.append(behaviour(observations[-1], reward=rewards[-1]))
        observation, reward, terminated, truncated, _ = env.step(copy.copy(actions[-1]))
        observations.append(copy.deepcopy(observation))
        rewards.append(np.asarray(reward, float).item())
        truncated = truncated or len(actions) == limit
    last = np.arange(len(actions)) == len(actions) - 1
    return Episode(
        seed=seed,
        observations=stack(env.observation_space, observations),
        actions=stack(env.action_space, actions),
        rewards=np.array(rewards[1:]),
        terminations=last & bool(terminated),
        truncations=last & bool(truncated),
    )
