"""Plays any controller from the starts of a run's evaluations, and compares two, episode by episode."""

import contextlib
import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from sotarl.common.agent import Agent
from sotarl.common.config import Config, EnvConfig
from sotarl.common.controllers import make_controller
from sotarl.common.envs.options import EnvOptions
from sotarl.common.envs.randomness import PrivateRandomness
from sotarl.common.envs.steps import Episode
from sotarl.common.run.evaluation import EvaluationPlan, check_spaces, make_evaluation_envs, play

# Student's t for an interval of this percentage: at 1 to 3 degrees of freedom, and beyond as a series in 1/n.
T_VALUES = {95: (12.706, 4.303, 3.182), 99: (63.657, 9.925, 5.841)}
T_SERIES = {95: (1.96, 2.372, 2.823, 2.95), 99: (2.576, 4.916, 8.834, 15.5)}


def in_order_of_starts(episodes: list[Episode]) -> list[Episode]:
    """Two controllers' episodes from one plan then pair up."""
    return sorted(episodes, key=lambda episode: episode.env)


def compare(episodes: list[Episode], baseline: list[Episode], percent: int = 95) -> dict[str, float]:
    """The returns' mean difference, its interval (from 2 episodes on), and the share of episodes won."""
    pairs = zip(in_order_of_starts(episodes), in_order_of_starts(baseline), strict=True)
    differences = np.array([ours.reward - theirs.reward for ours, theirs in pairs])
    mean = float(differences.mean())
    result = {"difference/mean": mean, "difference/wins": float((differences > 0).mean())}
    if degrees := len(differences) - 1:
        series = sum(term / degrees**power for power, term in enumerate(T_SERIES[percent]))
        t = T_VALUES[percent][degrees - 1] if degrees <= 3 else series
        margin = t * float(differences.std(ddof=1)) / math.sqrt(len(differences))
        result |= {"difference/low": mean - margin, "difference/high": mean + margin}
    return result


def for_baseline(cfg: Config, source: Any) -> Config:
    """The same task, at the baseline's own pace: a rule that is held for 12 steps would be a weaker rule."""
    if isinstance(source, str):  # Random play has no pace of its own.
        return cfg
    env, trained = cfg.evaluation_env, source.cfg if isinstance(source, Agent) else None
    keys = ("frame_skip", "frame_stack", "from_pixels", "image_size")
    own: dict[str, Any] = {key: trained and getattr(trained.env, key) for key in keys}
    if trained and _codes(trained.env) != _codes(env):
        own["wrappers"] = [each for each in env.wrappers if each not in _codes(env)] + _codes(trained.env)
    ratio = (env.frame_skip or 1) / (own["frame_skip"] or 1)
    if env.max_episode_steps and not env.self_contained:
        own["max_episode_steps"] = math.ceil(env.max_episode_steps * ratio)
    limits = {"test_env": {}, "max_test_steps": math.ceil(cfg.logger.max_test_steps * ratio)}
    if env.self_contained or (trained and trained.env.self_contained):  # Sampling is then a policy's own.
        limits["test_sample"] = bool(trained and trained.logger.test_sample)
    return cfg.model_copy(update={"env": env.with_keys(own), "logger": cfg.logger.model_copy(update=limits)})


def _codes(env: EnvConfig) -> list:
    """This wrapper changes how a policy reads the observation, and not the task."""
    return [each for each in env.wrappers if "CodesAsValues" in str(each)]


def play_baseline(
    source: Any, label: str, cfg: Config, options: EnvOptions, step_limit: int | None = None, **more: Any
) -> list[Episode]:
    """`play_in_new_envs`, at the baseline's own pace. `cfg` and `step_limit` are the policy's."""
    own = for_baseline(cfg, source)
    limit = step_limit and step_limit * (cfg.evaluation_env.frame_skip or 1) // (own.env.frame_skip or 1)
    return play_in_new_envs(source, label, own, options, limit, **more)


def play_in_new_envs(
    source: Any,
    label: str,
    cfg: Config,
    options: EnvOptions,
    step_limit: int | None = None,
    opponent: Any = None,
    stop: Callable[[], object] = bool,
) -> list[Episode]:
    """A controller's episodes, from the starts of `cfg`'s evaluations. It leaves every generator as it was.

    `source` and `label` are `make_controller`'s. `step_limit` is for an env with no time limit of its own.
    """
    if isinstance(source, Agent):
        options = dataclasses.replace(options, spec=source.spec)
    with PrivateRandomness().active(cfg.seed), contextlib.closing(make_evaluation_envs(cfg, options)) as envs:
        if isinstance(source, Agent):
            check_spaces(source, cfg, envs.spec, label)
        plan = EvaluationPlan.of(cfg)
        if step_limit and envs.step_limit is None:
            seeding = dataclasses.replace(plan.seeding, step_limit=min(step_limit, cfg.logger.max_test_steps))
            plan = dataclasses.replace(plan, seeding=seeding, own_step_limit=step_limit)
        controller = make_controller(source, envs, label, cfg.evaluation_env.stacked_frames, plan.sample)
        if opponent is not None:
            opponent = make_controller(opponent, envs, "The opponent", sample=plan.sample)
        return play(controller, plan, stop=stop, opponent=opponent) or []
