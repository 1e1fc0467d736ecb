"""Opens a saved policy for its env, or for one that the user names, and scores it there."""

import contextlib
import re
from typing import Any

import torch
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from sotarl.common.agent import Agent
from sotarl.common.compile.machine import tune_process
from sotarl.common.config import Config, EnvConfig
from sotarl.common.config.validation import validate
from sotarl.common.errors import UserError
from sotarl.common.run.evaluation import evaluate, make_evaluation_envs
from sotarl.common.spec import Spec
from sotarl.policy import load_agent

OVERRIDES = re.compile(
    r"(seed|env\.(?!normalize_)[\w.]+|logger\.(num_test_episodes|num_test_envs|max_test_steps|test_epsilon))=.*",
    re.DOTALL,
)


def score_policy(path: str, overrides: list[str], script: str | None, trust: bool) -> dict[str, Any]:
    agent, cfg = open_policy(path, overrides, script, trust)
    with contextlib.closing(make_evaluation_envs(cfg)) as envs:
        check_spaces(agent, cfg, envs.spec)
        scores = evaluate(cfg, agent, envs) or {}
    return {"env": cfg.env.name, "episodes": cfg.logger.num_test_episodes} | scores


def open_policy(path: str, overrides: list[str], script: str | None, trust: bool) -> tuple[Agent, Config]:
    """A saved agent, and the config of the env to play it in."""
    agent, saved = load_agent(path, script)
    for override in overrides:
        if not OVERRIDES.fullmatch(override) and override.partition("=")[0] not in agent.acting_keys:
            keys = ["logger.num_test_episodes", "logger.max_test_steps", "logger.test_epsilon"]
            raise UserError(
                f"A saved policy cannot use '{override}'. It takes key=value for seed, the env's keys, "
                f"{', '.join([*keys, *agent.acting_keys])}."
            )
    cfg = with_overrides(saved, overrides)
    if cfg.env.name is None:
        raise UserError("This policy was trained without an env. Name one to play in, as env.name=NAME.")
    # A TorchRL factory may import whatever its arguments name, even if the user chose the factory.
    if cfg.env.library == "torchrl" and saved.env.kwargs and not trust:
        raise UserError(
            f"This policy would call {cfg.env.name} with {saved.env.kwargs}. If you trust that, add --trust."
        )
    for key, name in _imports(cfg.env):
        if not trust and not any(override.startswith(f"env.{key}=") for override in overrides):
            raise UserError(
                f"This policy's env.{key} would import '{name}'. If you trust that code, add --trust."
            )
    tune_process(1, torch.device("cpu"))
    agent.cfg = cfg
    return agent, cfg


def with_overrides(saved: Config, overrides: list[str]) -> Config:
    try:
        typed = OmegaConf.from_dotlist([override.replace("env.seed=", "seed=") for override in overrides])
        merged: Any = OmegaConf.to_container(OmegaConf.merge(saved.model_dump(mode="json"), typed))
    except (OmegaConfBaseException, YAMLError) as error:
        raise UserError(f"Could not read {' '.join(overrides)}: {error}") from None
    return validate(type(saved), merged)


def check_spaces(agent: Agent, cfg: Config, spec: Spec) -> None:
    trained = agent.spec.model_dump()
    given = spec.model_dump()
    if agent.trained_without_env:  # It took its action bounds from its data.
        for key in ("low", "high", "dtype"):
            trained["action"][key] = given["action"][key]
    if trained != given:
        raise UserError(
            f"The spaces of {cfg.env.name} differ from those the policy was trained on. Choose an env with "
            "the same observations and action bounds."
        )


def _imports(cfg: EnvConfig) -> list[tuple[str, str]]:
    """The keys that name code from outside Gymnasium, each with that name."""
    wrappers = [
        name for name, _ in cfg.wrapper_calls if not re.fullmatch(r"gymnasium\.wrappers[.:]\w+", name)
    ]
    names_code = ":" in cfg.name or cfg.library == "torchrl"
    return [("name", cfg.name)] * names_code + [("wrappers", name) for name in wrappers]
