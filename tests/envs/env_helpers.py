"""Builds and steps envs without a run around them."""

import contextlib

import numpy as np
from helpers import ROOT
from omegaconf import OmegaConf

from sotarl.common.config import EnvConfig
from sotarl.common.envs.given import GivenEnv
from sotarl.common.envs.make import make_envs, make_parallel_envs
from sotarl.common.envs.options import EnvOptions
from sotarl.common.envs.seeding import EnvSeeding

DEFAULTS = dict(OmegaConf.load(ROOT / "configs/shared/base.yaml").env.items_ex(resolve=False))
COUNTER = "probe_envs:ProbeCounter-v0"
TRAINING = EnvSeeding(0)


def env_config(name, **keys):
    return EnvConfig(**DEFAULTS | {"name": name, "kwargs": {}, "wrappers": []} | keys)


def open_envs(name, count=1, seeding=TRAINING, options=None, **keys):
    return contextlib.closing(make_envs(env_config(name, **keys), count, seeding, options))


def open_parallel(name, count=2, options=None, seeding=TRAINING, **keys):
    return contextlib.closing(make_parallel_envs(env_config(name, **keys), count, seeding, options=options))


def open_given(env, count=1, **keys):
    return open_envs("label", count, options=EnvOptions(given=GivenEnv(env)), library="python", **keys)


def play(envs, steps):
    """The same random actions on every call."""
    generator = np.random.default_rng(0)
    action = envs.spec.action
    size = (steps, envs.count, action.size)
    if action.kind == "continuous":
        return [envs.step(row) for row in generator.uniform(-1, 1, size).astype(np.float32)]
    return [envs.step(row) for row in generator.integers(action.counts, size=size)]


def rewards(envs, steps):
    """[steps, envs]."""
    return np.array([step.reward[:, 0] for step in play(envs, steps)])


def assert_same_steps(first, second):
    np.testing.assert_equal([tuple(step) for step in first], [tuple(step) for step in second])


def assert_resumes_exactly(name, steps=7, **keys):
    with open_envs(name, 2, **keys) as envs, open_envs(name, 2, **keys) as resumed:
        envs.reset()
        observation = play(envs, steps)[-1].observation
        resumed.reset()
        np.testing.assert_array_equal(resumed.restore(envs.state_dict()), observation)
        assert_same_steps(play(envs, steps), play(resumed, steps))
