"""The dataset that a run learns from, and the env that goes with it."""

import contextlib
import dataclasses
from typing import Any

from tqdm import tqdm

from sotarl.common.agent import Agent
from sotarl.common.config import Config
from sotarl.common.config.validation import validate
from sotarl.common.datasets.dataset import Dataset
from sotarl.common.envs.make import make_envs
from sotarl.common.envs.options import EnvOptions
from sotarl.common.envs.randomness import seed_everything
from sotarl.common.envs.seeding import EnvSeeding
from sotarl.common.errors import UserError, number

EXAMPLE_ENVS = {"continuous": "Pendulum-v1", "discrete": "CartPole-v1"}


def with_dataset_resolved(agent_type: type[Agent], cfg: Config, keep_env: bool = False) -> Config:
    """`cfg` with an absolute path to its dataset, and with what that records of its env.

    `keep_env` says that the `env` section is complete: it is that of an earlier run.
    """
    if not cfg.takes_dataset:
        return cfg
    from sotarl.common.datasets.load import dataset_env  # Other runs skip h5py and Minari.
    from sotarl.common.datasets.names import locate

    config = cfg.model_dump()
    name = cfg.dataset_name
    keep_env = keep_env or bool(cfg.resume) or bool(cfg.pretrained and cfg.env.name)
    if name is not None:
        name = locate(name)
        config["replay_buffer"]["dataset"] = name
    if name is not None and not keep_env:
        will_be_built = cfg.collects or cfg.logger.num_test_episodes > 0
        config["env"] |= dataset_env(name, config["env"], build=will_be_built) or {}
    if name is None and cfg.env.name is None:
        config["env"]["name"] = EXAMPLE_ENVS[agent_type.action_kinds[0]]
    if config["env"]["name"] is None and cfg.collects:
        raise UserError(
            f"This script collects, but {name} has no env that it can use. Name one with env.name."
        )
    return validate(type(cfg), config)


def open_dataset(
    agent_type: type[Agent], cfg: Any, options: EnvOptions, fingerprint: str | None = None
) -> Dataset | None:
    """`fingerprint` is that of the data that a resumed run was trained on."""
    name = cfg.dataset_name
    if name is None and not cfg.needs_dataset:
        return None
    continues = bool(cfg.resume) or (options.spec is not None and not cfg.pretrained)
    # Only the episodic loop can improve on an example of random actions.
    if name is None and cfg.loop != "episodic" and cfg.budget != "smoke" and not continues:
        raise UserError(
            "This script learns from a dataset, and none is given. Set replay_buffer.dataset=PATH, or give "
            "dataset= to sotarl.train. `sotarl collect` records one, and budget=smoke tries the script "
            "without one."
        )
    from sotarl.common.datasets.load import load_dataset
    from sotarl.common.datasets.random_play import random_dataset

    kinds = agent_type.action_kinds
    discrete = None if "continuous" in kinds and len(kinds) > 1 else "continuous" not in kinds
    limit = cfg.env.max_episode_steps
    reading = {
        "env_name": cfg.env.name or cfg.evaluation_env.name,
        "stored_spec": options.spec,
        "stored_fingerprint": fingerprint,
        "needs_rewards": cfg.needs_rewards,
        "needs_order": any(getattr(cfg.network, key, 1) > 1 for key in ("chunk_length", "history_length")),
        "image_size": cfg.env.image_size,
        "columns": getattr(cfg.replay_buffer, "columns", None),
    }
    if not cfg.builds_env:
        if cfg.logger.num_test_episodes and not cfg.evaluates:
            tqdm.write("There is no env, so nothing is evaluated. env.name gives one.")
        return load_dataset(name, None, discrete, limit, **reading)

    # Neither training nor evaluation has an env with this seed's stream.
    seeding = EnvSeeding(EnvSeeding(cfg.seed).episode_seed(cfg.env_count, 0))
    seed_everything(seeding.seed)
    count = options.given.count if options.given and options.given.count else 1
    with contextlib.closing(
        make_envs(cfg.env, count, seeding, dataclasses.replace(options, extras={}))
    ) as envs:
        if envs.spec.observation.mask is not None:
            agent_type.check_actions(cfg, envs.spec)  # It refuses the mask, if it cannot obey one.
        if name is not None:
            return load_dataset(name, envs.spec, discrete, limit or envs.step_limit, **reading)
        agent_type.check_actions(cfg, envs.spec)
        dataset = random_dataset(envs, cfg.replay_buffer.example_frames)
    tqdm.write(
        f"replay_buffer.dataset is not set, so this run makes its own example: {len(dataset):,} steps of "
        f"random actions in {cfg.env.name}, with a mean return of {number(dataset.returns.mean())}."
    )
    return dataset
