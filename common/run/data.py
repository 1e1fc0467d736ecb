"""The dataset that a run learns from, and the env that goes with it."""

import contextlib
from typing import Any

from tqdm import tqdm

from sotarl.common.agent import Agent
from sotarl.common.config import Config, DatasetConfig, OfflineConfig
from sotarl.common.config.validation import validate
from sotarl.common.datasets.dataset import Dataset
from sotarl.common.datasets.load import dataset_env, load_dataset, locate
from sotarl.common.datasets.record import random_dataset
from sotarl.common.envs.base import EnvSeeding
from sotarl.common.envs.make import make_envs
from sotarl.common.envs.randomness import seed_everything
from sotarl.common.errors import UserError

EXAMPLE_ENVS = {"continuous": "Pendulum-v1", "discrete": "CartPole-v1"}


def with_dataset_resolved(agent_type: type[Agent], cfg: Config) -> Config:
    """`cfg` with an absolute path to its dataset and, if it names no env, that dataset's."""
    config = cfg.model_dump()
    if "dataset" not in config.get("replay_buffer", {}):
        return cfg
    name = config["replay_buffer"]["dataset"]
    if name is not None:
        config["replay_buffer"]["dataset"] = name = locate(name)
    if cfg.env.name is None:
        found = dataset_env(name) if name else {"name": EXAMPLE_ENVS[agent_type.action_kinds[0]]}
        typed = {key: value for key, value in config["env"].items() if value and key != "library"}
        config["env"] |= (found or {}) | typed
    if config["env"]["name"] is None and not isinstance(cfg, OfflineConfig):
        raise UserError(f"This script collects, but {name} records no env. Name one with env.name.")
    return validate(type(cfg), config)


def open_dataset(agent_type: type[Agent], cfg: Any) -> Dataset | None:
    options = getattr(cfg, "replay_buffer", None)
    name = getattr(options, "dataset", None)
    discrete = "continuous" not in agent_type.action_kinds
    if name is None and not isinstance(options, DatasetConfig):
        return None
    if cfg.env.name is None:
        tqdm.write("There is no env, so nothing is evaluated. env.name gives one.")
        return load_dataset(str(name), None, discrete, cfg.env.max_episode_steps)
    # Neither training nor evaluation has an env with this seed's stream.
    seeding = EnvSeeding(EnvSeeding(cfg.seed).episode_seed(cfg.env_count, 0))
    seed_everything(seeding.seed)
    with contextlib.closing(make_envs(cfg.env, 1, seeding)) as envs:
        if name is not None:
            return load_dataset(name, envs.spec, discrete, cfg.env.max_episode_steps or envs.step_limit)
        agent_type.check_actions(cfg, envs.spec)
        dataset = random_dataset(envs, cfg.replay_buffer.example_frames)
    tqdm.write(
        f"replay_buffer.dataset is not set, so this run makes its own example: {len(dataset):,} steps of "
        f"random actions in {cfg.env.name}, with a mean return of {dataset.returns.mean():.1f}."
    )
    return dataset
