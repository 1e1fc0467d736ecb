"""`sotarl collect`: plays episodes, by any controller, into a Minari dataset."""

import contextlib
import copy
import itertools
import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from fractions import Fraction
from typing import Any

import gymnasium
import numpy as np
import torch
from tqdm import tqdm

from sotarl.collect.behaviour import Behaviour, ControllerActions, NoisyPolicy, RandomActions
from sotarl.common.agent import Agent
from sotarl.common.compile.machine import torch_settings
from sotarl.common.config import Config
from sotarl.common.controllers import make_controller
from sotarl.common.datasets.minari_writer import RecordedEpisode, destination, new_dataset
from sotarl.common.datasets.random_play import LONGEST_EPISODE
from sotarl.common.envs.episodes import Episodes
from sotarl.common.envs.make import make_envs, single_env_of
from sotarl.common.envs.masks import no_legal_action, no_mask
from sotarl.common.envs.options import EnvOptions
from sotarl.common.envs.randomness import PrivateRandomness
from sotarl.common.envs.seeding import EnvSeeding
from sotarl.common.envs.steps import non_finite_env, non_finite_part
from sotarl.common.errors import UserError, counted, number
from sotarl.common.run.evaluation import check_spaces
from sotarl.common.spec import Spec
from sotarl.common.spec.masks import MASK_KEY
from sotarl.deploy.scoring import NO_ENV, config_without_run, label_of, open_player, with_overrides


@dataclass(frozen=True)
class Plan:
    policy: str | None
    # One of these two is given.
    episodes: int | None
    steps: int | None
    noise: float
    random_share: float

    def is_random(self, episode: int) -> bool:
        """Spreads the random episodes evenly, so that the share holds wherever the recording stops."""
        share = Fraction(str(self.random_share))
        return math.floor((episode + 1) * share) > math.floor(episode * share)


def collect(name: str, plan: Plan, overrides: list[str], script: str | None, trust: bool) -> None:
    folder = destination(name)
    for override in overrides:
        is_allowed = override.startswith(("seed=", "env.")) or plan.policy is not None
        if not is_allowed or override.startswith(("logger.", "env.normalize_")):
            raise UserError(f"sotarl collect cannot use '{override}'. See sotarl collect --help.")
    if plan.policy is None:
        source = None
        cfg = _random_play_config(overrides)
        options = EnvOptions()
    else:
        # A policy's options hold its spec, so it keeps the reading of the spaces that it was trained with.
        source, cfg, options = open_player(plan.policy, overrides, script, trust)
    recipe = asdict(plan) | {"seed": cfg.seed}
    total = plan.steps or plan.episodes or 0
    returns = []
    steps = 0
    with (
        contextlib.closing(make_envs(cfg.env, 1, EnvSeeding(0), options)) as envs,
        torch_settings(1, torch.device("cpu")),
        new_dataset(name, folder, env := _one_agents_env(envs), cfg.env, recipe) as add_episode,
        tqdm(total=total, unit="step" if plan.steps else "episode", leave=False, disable=None) as progress,
    ):
        for episode in _episodes(env, envs.spec, _behaviour(source, envs, cfg), plan, cfg):
            add_episode(episode)
            returns.append(episode.rewards.sum())
            steps += len(episode.rewards)
            progress.update(len(episode.rewards) if plan.steps else 1)
            if (steps if plan.steps else len(returns)) >= total:
                break
    size = f"{counted(len(returns), 'episode')}, {counted(steps, 'step')}"
    tqdm.write(f"Wrote {folder}: {size}, mean return {number(float(np.mean(returns)))}.")


def _one_agents_env(envs: Episodes) -> gymnasium.Env:
    if envs.spec.action.agents or envs.spec.turn_based:
        raise UserError("sotarl collect records one agent, as no offline script trains several.")
    return single_env_of(envs.backend)


def _behaviour(source: Any, envs: Episodes, cfg: Config) -> Behaviour | None:
    if source is None:
        return None
    if isinstance(source, Agent):
        check_spaces(source, cfg, envs.spec)
    label = label_of(source, "controller")
    controller = make_controller(source, envs, label, cfg.env.stacked_frames, cfg.policy_samples)
    return ControllerActions(controller)


def _random_play_config(overrides: list[str]) -> Config:
    cfg: Config = with_overrides(config_without_run(), overrides)
    if cfg.env.name == NO_ENV:
        raise UserError("Give a saved policy to record, or env.name=NAME to record random actions.")
    return cfg


def _episodes(
    env: gymnasium.Env, spec: Spec, policy: Behaviour | None, plan: Plan, cfg: Config
) -> Iterator[RecordedEpisode]:
    """It never ends."""
    random_actions = RandomActions(spec, np.random.default_rng(cfg.seed))
    noisy_policy = NoisyPolicy(policy, plan.noise, random_actions) if policy else None
    limit = cfg.env.max_episode_steps or getattr(env.spec, "max_episode_steps", None) or LONGEST_EPISODE
    randomness = PrivateRandomness()
    for index in itertools.count():
        behaviour = random_actions if noisy_policy is None or plan.is_random(index) else noisy_policy
        seed = EnvSeeding(cfg.seed).episode_seed(0, index)
        with randomness.active(seed):  # An env may draw from the global generators.
            episode = _play(env, spec, behaviour, seed, limit)
        # Encoding refuses an observation that does not fit its space.
        anything = spec.observation.mask and np.ones(spec.observation.mask.size, bool)
        encoded = np.stack([spec.observation.encode(each, anything) for each in episode.observations])
        if culprit := non_finite_part(spec, encoded, episode.rewards):
            raise non_finite_env(culprit, f"in episode {index}")
        yield episode


def _find_mask(env: gymnasium.Env, info: dict[str, Any], spec: Spec) -> Any:
    """None if the run has no mask, or the observation holds it."""
    if spec.observation.mask is None or spec.observation.mask.parts:
        return None
    if MASK_KEY not in info and not env.has_wrapper_attr("action_masks"):
        raise no_mask(spec)
    return info[MASK_KEY] if MASK_KEY in info else env.get_wrapper_attr("action_masks")()


def _play(env: gymnasium.Env, spec: Spec, behaviour: Behaviour, seed: int, limit: int) -> RecordedEpisode:
    behaviour.reset()
    observation, info = env.reset(seed=seed)
    # Copies, as some envs write every observation into one array, or change the action that they are given.
    observations = [copy.deepcopy(observation)]
    actions: list[Any] = []
    rewards = []
    reward = 0.0
    terminated = False
    truncated = False
    while not (terminated or truncated):
        action_mask = _find_mask(env, info, spec)
        mask = spec.observation.mask
        if mask is not None and not mask.has_choice(mask.read(observation, action_mask, 1)).all():
            raise no_legal_action(f"at step {len(actions)} of an episode")
        action = behaviour(observations[-1], reward=reward, action_mask=action_mask)
        observation, env_reward, terminated, truncated, info = env.step(copy.deepcopy(action))
        reward = np.asarray(env_reward, float).item()
        observations.append(copy.deepcopy(observation))
        actions.append(action)
        rewards.append(reward)
        truncated = truncated or len(actions) == limit
    is_last = np.arange(len(actions)) == len(actions) - 1
    return RecordedEpisode(
        seed=seed,
        observations=observations,
        actions=actions,
        rewards=np.array(rewards),
        terminations=is_last & bool(terminated),
        truncations=is_last & bool(truncated),
    )
