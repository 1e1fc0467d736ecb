"""Envs that come from a function or an object."""

import sys
import types

import gymnasium
import numpy as np
import odd_envs
import pytest
from env_helpers import TRAINING, assert_same_steps, open_envs, open_given, open_parallel, play, rewards
from gymnasium.wrappers import ClipReward
from probe_envbases import Noisy

from sotarl.common.envs.given import GivenEnv
from sotarl.common.envs.options import EnvOptions
from sotarl.common.envs.seeding import EnvSeeding
from sotarl.common.errors import UserError


def heavy_pendulum():
    env = gymnasium.make("Pendulum-v1")
    env.unwrapped.m = 5.0
    return env


def short_pendulum():
    return gymnasium.make("Pendulum-v1", g=3.0, max_episode_steps=6)


def by_id(name, **keys):
    return {"name": name, "library": "gymnasium", "kwargs": {}} | keys


def by_label(name):
    return {"name": name, "library": "python", "kwargs": {}}


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: gymnasium.make("CartPole-v1"), by_id("CartPole-v1")),
        (lambda: short_pendulum, by_id("Pendulum-v1", kwargs={"g": 3.0}, max_episode_steps=6)),
        (lambda: gymnasium.make("OddBoard-v0"), by_id("odd_envs:OddBoard-v0")),
        (lambda: odd_envs.make_scripted, by_id("odd_envs:make_scripted")),
        (lambda: heavy_pendulum, by_id("test_given_envs:heavy_pendulum")),
        (lambda: Noisy, by_id("probe_envbases:Noisy", library="torchrl")),
        (heavy_pendulum, by_label("custom-Pendulum-v1")),
        (lambda: gymnasium.make("Pendulum-v1").unwrapped, by_label("custom-Pendulum-v1")),
        (lambda: ClipReward(gymnasium.make("Pendulum-v1"), -1), by_label("custom-Pendulum-v1")),
        (lambda: gymnasium.make("ale_py:ALE/Pong-v5"), by_label("custom-ALE-Pong-v5")),
        (lambda: lambda: odd_envs.Board(), by_label("Board")),
    ],
)
def test_an_id_is_recorded_only_if_it_rebuilds_the_env(make, expected):
    given = GivenEnv(make())
    assert given.config_keys({}) == expected
    given.close()


@pytest.mark.parametrize("typed", [{}, {"frame_skip": 2}, {"frame_skip": 4}, {"max_episode_steps": 9}])
def test_the_recorded_keys_give_the_same_steps_and_apply_once(typed):
    given = GivenEnv(short_pendulum)
    keys = typed | given.config_keys({}, typed)
    with open_envs(count=2, options=EnvOptions(given), **keys) as envs, open_envs(count=2, **keys) as rebuilt:
        np.testing.assert_array_equal(envs.reset(), rebuilt.reset())
        assert_same_steps(play(envs, 12), play(rebuilt, 12))


class Counted(odd_envs.Plain):
    closed = False

    def close(self):
        self.closed = True


def test_a_function_gets_its_kwargs_and_its_first_env_is_not_built_twice():
    built = []

    def make(size):
        built.append((size, Counted()))
        return built[-1][1]

    given = GivenEnv(make)
    keys = given.config_keys({"size": 3})
    with open_envs(count=2, options=EnvOptions(given), **keys):
        given.close()
        assert [(size, env.closed) for size, env in built] == [(3, False)] * 2
    given.config_keys({"size": 4})
    given.close()
    assert given.count is None
    assert [env.closed for _, env in built] == [True] * 3


def test_an_object_is_never_copied_shared_or_closed():
    env = Counted()
    options = EnvOptions(GivenEnv(env))
    assert options.given.count == 1
    with open_given(env), pytest.raises(UserError, match="already in use"):
        open_given(env)
    with pytest.raises(UserError, match=r"collector\.env_per_collector=1"):
        open_given(env, 2)
    with pytest.raises(UserError, match=r"collector\.mode=inline"):
        open_parallel("label", 1, options)
    with pytest.raises(UserError, match=r"env\.kwargs\.size cannot reach an env object"):
        options.given.config_keys({"size": 3})
    with open_given(env) as envs:
        assert envs.backend.envs[0].unwrapped is env
    assert not env.closed


@pytest.mark.parametrize("rows", [None, 3])
def test_a_torchrl_object_sets_the_count_and_stays_open(rows):
    env = Noisy(rows)
    env.is_closed = False
    assert GivenEnv(env).count == (rows or 1)
    with open_given(env, rows or 1) as envs:
        envs.reset()
        assert play(envs, 2)[-1].episodes == [(0, 2, 2, {})]
    assert not env.is_closed


def test_a_label_alone_asks_for_the_env():
    with pytest.raises(UserError, match="Pass env= again, or name one"):
        open_envs("Board", library="python")


@pytest.mark.parametrize("name", ["odd_envs:make_scripted", "odd_envs:Scripted"])
def test_a_function_or_a_class_can_be_named(name):
    with open_envs(name, kwargs={"reward": 2.0}, max_episode_steps=3) as envs:
        envs.reset()
        assert play(envs, 3)[-1].episodes == [(0, 6, 3, {})]


def test_a_misspelt_function_is_named():
    with pytest.raises(UserError, match="Did you mean 'make_scripted'"):
        open_envs("odd_envs:make_scriptet")


SCRIPT = """
import sys, gymnasium, odd_envs

class Mine(odd_envs.Plain):
    def pay(self):
        return 7.0 + ("torch" in sys.modules)

gymnasium.register("Mine-v0", ENTRY_POINT)
"""


@pytest.mark.parametrize("way", ["id", "function"])
def test_workers_get_a_scripts_env_without_importing_it_or_torch(way, monkeypatch):
    script = types.ModuleType("a_script_with_no_file")
    monkeypatch.setitem(sys.modules, script.__name__, script)
    exec(SCRIPT.replace("ENTRY_POINT", "Mine" if way == "id" else f"'{script.__name__}:Mine'"), vars(script))
    try:
        given = GivenEnv(lambda: gymnasium.make("Mine-v0")) if way == "function" else None
        keys = given.config_keys({}) if given else {"name": "Mine-v0"}
        with open_parallel(count=1, options=EnvOptions(given), **keys) as envs:
            envs.reset(seeding=EnvSeeding(0, step_limit=1))
            assert play(envs, 1)[0].episodes == [(0, 7, 1, {})]
            envs.reset(seeding=TRAINING)
            assert rewards(envs, 2).sum() == 14
    finally:
        del gymnasium.registry["Mine-v0"]
