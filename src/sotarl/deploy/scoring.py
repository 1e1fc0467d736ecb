"""Opens a saved policy for its env, or for one that the user names, and scores it there."""

import contextlib
import dataclasses
import re
from typing import Any, NamedTuple

import torch
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from sotarl.common.agent import Agent
from sotarl.common.compile.machine import torch_settings
from sotarl.common.config import Config
from sotarl.common.config.validation import validate
from sotarl.common.envs.given import GivenEnv
from sotarl.common.envs.options import EnvOptions
from sotarl.common.envs.randomness import PrivateRandomness
from sotarl.common.errors import UserError
from sotarl.common.run.evaluation import EvaluationPlan, check_spaces, evaluate, make_evaluation_envs
from sotarl.common.trust import require_trust
from sotarl.policy.saved import SavedPolicy

LOGGER_KEYS = (
    "num_test_episodes",
    "num_test_envs",
    "max_test_steps",
    "test_epsilon",
    "test_sample",
    "info_keys",
)
PLAYING_KEY = re.compile(rf"seed|env\.(?!normalize_)[\w.]+|logger\.({'|'.join(LOGGER_KEYS)})")
# For a run that was trained with evaluation off.
DEFAULT_EPISODES = 10


class OpenPolicy(NamedTuple):
    agent: Agent
    # Its `env` section is the env to play in.
    cfg: Config
    options: EnvOptions


def score_policy(path: str, overrides: list[str], script: str | None, trust: bool) -> dict[str, Any]:
    opened = open_policy(path, overrides, script, trust)
    return {"env": opened.cfg.env.name, "episodes": opened.cfg.logger.num_test_episodes} | score(*opened)


def score(agent: Agent, cfg: Config, options: EnvOptions, step_limit: int | None = None) -> dict[str, float]:
    """`step_limit` applies only if the env has no time limit of its own."""
    if not cfg.logger.num_test_episodes:
        raise UserError("0 episodes give no score. Ask for 1 or more.")
    with (
        torch_settings(1, torch.device("cpu")),
        PrivateRandomness().active(cfg.seed),
        contextlib.closing(make_evaluation_envs(cfg, options)) as envs,
    ):
        check_spaces(agent, cfg, envs.spec)
        plan = EvaluationPlan.of(cfg)
        if step_limit and envs.step_limit is None:
            seeding = dataclasses.replace(plan.seeding, step_limit=min(step_limit, cfg.logger.max_test_steps))
            plan = dataclasses.replace(plan, seeding=seeding, own_step_limit=step_limit)
        return evaluate(agent, envs, plan) or {}


def open_policy(path: str, overrides: list[str], script: str | None, trust: bool) -> OpenPolicy:
    file = SavedPolicy(path, script, trust)
    agent = file.build_agent()
    typed = [override.partition("=")[0] for override in overrides]
    for key, override in zip(typed, overrides, strict=True):
        if key == override or not (PLAYING_KEY.fullmatch(key) or key in agent.acting_keys):
            keys = [*(f"logger.{name}" for name in LOGGER_KEYS), *agent.acting_keys]
            raise UserError(
                f"A saved policy cannot use '{override}'. It takes key=value for seed, the env's keys, "
                f"{', '.join(keys)}."
            )
    cfg = with_overrides(for_playing(agent.cfg, other_env="env.name" in typed), overrides)
    if cfg.env.name is None:
        raise UserError("This policy was trained without an env. Name one to play in, as env.name=NAME.")
    require_trust({"env": cfg.env.model_dump()}, "This policy", typed=typed, trusted=trust)
    given = None
    if cfg.env.library == "python" and file.saved["env_function"]:
        given = GivenEnv(file.env_function())
    agent.cfg = cfg
    return OpenPolicy(
        agent, cfg, EnvOptions(given=given, info_keys=tuple(cfg.logger.info_keys), spec=agent.spec)
    )


def for_playing(cfg: Config, other_env: bool) -> Config:
    """`cfg` with its evaluation env as `env`. With `other_env`, the caller will name another."""
    config = cfg.model_dump()
    config["env"] = cfg.evaluation_env.model_dump()
    if other_env and config["env"]["library"] == "python":
        config["env"]["library"] = "gymnasium"
    config["logger"]["test_env"] = {}
    config["logger"]["num_test_episodes"] = cfg.logger.num_test_episodes or DEFAULT_EPISODES
    config["logger"]["num_test_envs"] = cfg.logger.num_test_envs or 1
    return validate(type(cfg), config)


def with_overrides(saved: Any, overrides: list[str]) -> Any:
    try:
        typed = OmegaConf.from_dotlist([override.replace("env.seed=", "seed=") for override in overrides])
        merged: Any = OmegaConf.to_container(OmegaConf.merge(saved.model_dump(mode="json"), typed))
    except (OmegaConfBaseException, YAMLError) as error:
        raise UserError(f"Could not read {' '.join(overrides)}: {error}") from None
    return validate(type(saved), merged)
