"""`sotarl collect`: plays episodes, by any controller, into a Minari dataset."""

import contextlib
import copy
import math
from dataclasses import asdict, dataclass
from fractions import Fraction
from typing import Any

import numpy as np
import torch
from minari.data_collector import EpisodeBuffer
from tqdm import tqdm

from sotarl.common.agent import Agent
from sotarl.common.compile.machine import torch_settings
from sotarl.common.config import Config
from sotarl.common.controllers import RANDOM, make_controller
from sotarl.common.datasets.minari_writer import destination, new_dataset
from sotarl.common.datasets.random_play import LONGEST_EPISODE, random_action
from sotarl.common.envs.episodes import Episodes
from sotarl.common.envs.make import make_envs, single_env_of
from sotarl.common.envs.masks import no_legal_action, no_mask
from sotarl.common.envs.randomness import PrivateRandomness
from sotarl.common.envs.seeding import EnvSeeding
from sotarl.common.envs.steps import non_finite_env, non_finite_part
from sotarl.common.errors import UserError, counted, number
from sotarl.common.run.evaluation import check_spaces
from sotarl.common.spec.masks import MASK_KEY
from sotarl.deploy.scoring import label_of, open_player


@dataclass(frozen=True)
class Plan:
    policy: str | None
    # One of these two is given.
    episodes: int | None
    steps: int | None
    # A standard deviation in half-ranges or, for discrete actions, the chance of a random one.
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
    if plan.policy is None and not any(override.startswith("env.name=") for override in overrides):
        raise UserError("Give a saved policy to record, or env.name=NAME to record random actions.")
    # A policy's options hold its spec, so it keeps the reading of the spaces that it was trained with.
    source, cfg, options = open_player(plan.policy or RANDOM, overrides, script, trust)
    total = plan.steps or plan.episodes or 0
    returns: list[float] = []
    steps = 0
    with (
        contextlib.closing(make_envs(cfg.env, 1, EnvSeeding(0), options)) as envs,
        torch_settings(1, torch.device("cpu")),
        tqdm(total=total, unit="step" if plan.steps else "episode", leave=False, disable=None) as progress,
    ):
        player = Player(source, envs, plan, cfg)
        with new_dataset(name, folder, player.env, cfg.env, asdict(plan) | {"seed": cfg.seed}) as add_episode:
            while (steps if plan.steps else len(returns)) < total:
                episode = player.play(len(returns))
                add_episode(episode)
                returns.append(sum(episode.rewards))
                steps += len(episode.rewards)
                progress.update(len(episode.rewards) if plan.steps else 1)
    size = f"{counted(len(returns), 'episode')}, {counted(steps, 'step')}"
    tqdm.write(f"Wrote {folder}: {size}, mean return {number(float(np.mean(returns)))}.")


class Player:
    """It steps the Gymnasium env itself, so that the dataset gets the env's own observations and actions."""

    def __init__(self, source: Any, envs: Episodes, plan: Plan, cfg: Config) -> None:
        self.spec = envs.spec
        if self.spec.action.agents or self.spec.turn_based:
            raise UserError("sotarl collect records one agent, as no offline script trains several.")
        self.env = single_env_of(envs.backend)
        if isinstance(source, Agent):
            check_spaces(source, cfg, self.spec)
        if self.spec.action.counts and plan.noise > 1:
            raise UserError(f"For discrete actions --noise is a chance, not {plan.noise}. Give 0 to 1.")
        label = label_of(source, "controller")
        self.controller = make_controller(source, envs, label, cfg.env.stacked_frames, cfg.policy_samples)
        self.plan = plan
        self.seeding = EnvSeeding(cfg.seed)
        self.generator = np.random.default_rng(cfg.seed)
        self.randomness = PrivateRandomness()
        own_limit = getattr(self.env.spec, "max_episode_steps", None)
        self.limit = cfg.env.max_episode_steps or own_limit or LONGEST_EPISODE

    def play(self, index: int) -> EpisodeBuffer:
        episode = EpisodeBuffer(seed=self.seeding.episode_seed(0, index), observations=[], actions=[])
        with self.randomness.active(episode.seed):  # An env may draw from the global generators.
            self.controller.restart()
            observation, info = self.env.reset(seed=episode.seed)
            reward, done = 0.0, False
            while True:
                # Copies, as some envs reuse one array, or change the action that they are given.
                episode.observations.append(copy.deepcopy(observation))
                encoded = self._encode(observation, info, done)
                if culprit := non_finite_part(self.spec, encoded, np.array([reward])):
                    raise non_finite_env(culprit, f"in episode {index}")
                if done:
                    return episode
                episode.actions.append(action := self._act(encoded, index))
                observation, env_reward, terminated, truncated, info = self.env.step(copy.deepcopy(action))
                episode.rewards.append(reward := np.asarray(env_reward, float).item())
                episode.terminations.append(bool(terminated))
                episode.truncations.append(bool(truncated) or len(episode.actions) == self.limit)
                done = episode.terminations[-1] or episode.truncations[-1]
                self.controller.observe(np.full((1, 1), reward, np.float32), np.full((1, 1), done))

    def _encode(self, observation: Any, info: dict[str, Any], done: bool) -> np.ndarray:
        """As a batch of one. It refuses an observation that does not fit its space."""
        mask, given = self.spec.observation.mask, None
        if mask is not None and done:
            given = np.ones(mask.size, bool)
        elif mask is not None and not mask.parts:
            if MASK_KEY not in info and not self.env.has_wrapper_attr("action_masks"):
                raise no_mask(self.spec)
            given = info[MASK_KEY] if MASK_KEY in info else self.env.get_wrapper_attr("action_masks")()
        return self.spec.observation.encode(observation, given)[None]

    def _act(self, encoded: np.ndarray, index: int) -> Any:
        spec, mask, noise = self.spec.action, self.spec.observation.mask, self.plan.noise
        legal = self.spec.observation.legal_actions(encoded[0])
        if mask is not None and not mask.has_choice(legal[None]).all():
            raise no_legal_action(f"in episode {index}")
        if self.plan.policy is None or self.plan.is_random(index):
            return spec.decode(random_action(spec, self.generator, legal))
        action = choices = spec.decode(self.controller.act(encoded)[0])
        if spec.counts and self.generator.random() < noise:
            choices = spec.decode(random_action(spec, self.generator, legal))
        if not spec.continuous_size:
            return choices
        _, half_range, low, high = spec.affine
        values = np.clip(self.generator.normal(spec.flatten(action), noise * half_range), low, high)
        values = np.where(spec.is_continuous, values, spec.flatten(choices))
        return spec.unflatten(values) if spec.parts else values.astype(spec.dtype).reshape(spec.shape)
