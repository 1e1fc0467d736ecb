"""The global generators that an env draws from, and what it remembers between episodes."""

import collections
import io
import random

import gymnasium
import numpy as np
import odd_envs
import pytest
import torch
from env_helpers import (
    assert_resumes_exactly,
    assert_same_steps,
    open_envs,
    open_given,
    open_parallel,
    play,
    rewards,
)
from odd_envs import Plain

from sotarl.common.envs import randomness
from sotarl.common.envs.options import EnvOptions
from sotarl.common.envs.randomness import PrivateRandomness, seed_everything
from sotarl.common.envs.saved_state import from_plain, to_plain
from sotarl.common.envs.seeding import EnvSeeding

NOISE = "odd_envs:OddGlobalNoise-v0"
SAVED = "odd_envs:OddSavedCurriculum-v0"


def draw():
    return random.random(), random.gauss(0, 1), np.random.random(), torch.rand(1).item()


def stored(state):
    """As a checkpoint gives it back."""
    file = io.BytesIO()
    torch.save(state, file)
    file.seek(0)
    return torch.load(file, weights_only=True)


def test_private_generators_give_the_numbers_of_plain_seeding():
    seed_everything(5)
    expected = [draw(), draw()]
    seed_everything(5)
    private = PrivateRandomness()
    with private.active(5):
        inside = [draw()]
    outside = [draw()]
    with private.active():
        inside.append(draw())
    assert inside == [*outside, draw()] == expected


class Reseeds(Plain):
    def reset(self, *, seed=None, options=None):
        random.seed(0)
        np.random.seed(0)
        torch.manual_seed(0)
        return super().reset(seed=seed)


@pytest.mark.parametrize("env", [Reseeds, odd_envs.GlobalNoise])
def test_the_agents_noise_is_untouched(env):
    seed_everything(3)
    expected = [draw() for _ in range(6)]
    seed_everything(3)
    with open_given(env, 2, max_episode_steps=2) as envs:
        envs.reset()
        assert [play(envs, 1) and draw() for _ in range(6)] == expected


def test_rare_global_noise_and_info_are_the_same_inline_and_in_workers():
    options = EnvOptions(info_keys=("steps",), extras={"goal": (2,)})
    keys = {"options": options, "kwargs": {"period": 150}, "max_episode_steps": 160}
    with open_envs(NOISE, 2, **keys) as inline, open_parallel(NOISE, **keys) as parallel:
        for envs in (inline, parallel):
            envs.reset()
        steps = play(inline, 170)
        assert_same_steps(steps, play(parallel, 170))
        assert parallel.step_limit == 160
    assert steps[149].reward[0] != steps[149].reward[1]
    assert [episode.info for episode in steps[159].episodes] == [{"steps": 160, "success": 1}] * 2


def test_global_noise_follows_the_seed_and_resumes_exactly():
    def first_rewards(seeding):
        with open_envs(NOISE, 1, seeding) as envs:
            envs.reset()
            return tuple(rewards(envs, 5).ravel())

    seedings = [EnvSeeding(0), EnvSeeding(0), EnvSeeding(1), EnvSeeding(0, evaluation=True)]
    assert len(set(map(first_rewards, seedings))) == 3
    assert_resumes_exactly(NOISE, kwargs={"period": 2})


DRAWS = {"python": random.random, "numpy": np.random.random, "torch": lambda: torch.rand(1).item()}


@pytest.mark.parametrize(
    ("name", "swapped"), [("python", {"python"}), ("numpy", set()), ("torch", {"torch"})]
)
def test_a_generator_that_has_moved_once_stays_the_envs_own(name, swapped, monkeypatch):
    """NumPy's always is. The envs draw in a watched step, and again long after the watching."""
    monkeypatch.setattr(randomness, "WATCHED_STEPS", 3)
    monkeypatch.setattr(randomness, "WATCHED_FRAMES", 0)

    class Rare(Plain):
        def pay(self):
            return DRAWS[name]() if self.steps in (2, 9) else 0.0

    expected = []
    for row in range(2):
        with PrivateRandomness().active(EnvSeeding(0).episode_seed(row, 0)):
            expected.append([DRAWS[name](), DRAWS[name]()])
    with open_given(Rare, 2) as envs:
        envs.reset()
        np.testing.assert_allclose(rewards(envs, 9)[[1, 8]].T, expected, rtol=1e-6)
        assert envs.backend.randomness.used == swapped


def test_noise_in_a_wrappers_function_belongs_to_the_env():
    def make():
        return gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), lambda _: np.random.normal())

    with open_given(make) as first, open_given(make) as second:
        first.reset()
        second.reset()
        np.testing.assert_array_equal(rewards(first, 3), rewards(second, 3))


@pytest.mark.parametrize("steps", [1, 8, 11])
def test_an_envs_own_state_resumes(steps):
    with open_envs(SAVED, 2) as envs, open_envs(SAVED, 2) as resumed:
        envs.reset()
        play(envs, steps)
        resumed.reset()
        assert resumed.restore(stored(envs.state_dict())) is not None
        assert_same_steps(play(envs, 8), play(resumed, 8))


def test_an_envs_own_state_outlasts_episodes_that_restart():
    with open_envs(SAVED) as envs, open_envs(SAVED) as resumed:
        envs.reset()
        play(envs, 17)  # The fifth episode is running.
        assert resumed.restore(stored(envs.state_between_episodes())) is None
        resumed.reset()
        assert rewards(resumed, 4).sum() == 6


@pytest.mark.parametrize("steps", [8, 16, 17, 19])
def test_other_rewards_in_the_replay_lose_the_episode(steps):
    name = "odd_envs:OddCurriculum-v0"
    with open_envs(name) as envs, open_envs(name) as resumed:
        envs.reset()
        play(envs, steps)
        resumed.reset()
        assert resumed.restore(stored(envs.state_dict())) is None


def test_a_checkpoint_of_the_first_release_restores():
    with open_envs("Pendulum-v1") as envs:
        envs.reset(first_episode=3)
        observation = envs.step(np.float32([[0.5]])).observation
        envs.reset()
        state = {"0": {"episode": 3, "length": 1, "actions": "0000003f"}}
        np.testing.assert_array_equal(envs.restore(state), observation)


def test_own_state_is_stored_without_pickle_and_keeps_its_types():
    state = {
        "map": np.eye(2, dtype=np.int8),
        (1, "b"): [np.float32(0.5), b"raw", {3}, None, ["array", 1]],
        "generator": np.random.default_rng(0).bit_generator.state,
        "recent": collections.deque([1.0], 5),
        "weights": torch.ones(2),
    }
    assert repr(from_plain(stored(to_plain(state)))) == repr(state)


def test_own_state_that_cannot_be_stored_gives_a_notice(capsys):
    class Unstorable(odd_envs.SavedCurriculum):
        def state_dict(self):
            return {"planner": object()}

    with open_given(Unstorable) as envs:
        envs.reset()
        assert stored(envs.state_dict())["0"]["own_state"] is None
    assert capsys.readouterr().out.count("state_dict() is not saved") == 1
