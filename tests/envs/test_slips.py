"""Small slips in an env, or in how it is named, give the right run or one message."""

import random
import sys

import gymnasium
import numpy as np
import pytest
import torch
from env_helpers import assert_resumes_exactly, open_envs, play, rewards
from gymnasium import spaces

import sotarl
from sotarl.common.envs.seeding import EnvSeeding


class Slip(gymnasium.Env):
    """`pay` gives the reward and `terminated`."""

    def __init__(self, observe=None, pay=None, build=None, space=None, seeds=True):
        self.observation_space = space or spaces.Box(-1, 1, (1,))
        self.action_space = spaces.Box(-1, 1, (1,))
        self.observe = observe or (lambda env: np.zeros(env.observation_space.shape, np.uint8))
        self.pay = pay or (lambda env: (0.0, False))
        self.seeds = seeds
        if build:
            build()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed if self.seeds else None)
        self.steps = 0
        return self.observe(self), {}

    def step(self, action):
        self.steps += 1
        return self.observe(self), *self.pay(self), self.steps == 5, {}


@pytest.fixture
def slip():
    def register(entry_point=None, **arguments):
        gymnasium.register("Slip-v0", entry_point or (lambda: Slip(**arguments)))
        return "Slip-v0"

    yield register
    gymnasium.registry.pop("Slip-v0", None)


def run(name, **keys):
    with open_envs(name, 1, EnvSeeding(0, evaluation=True), **keys) as envs:
        envs.reset()
        return play(envs, 35)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"pay": lambda env: (0, -0.5 * (env.steps == 3))}, "terminated=-0.5"),
        ({"pay": lambda env: (False, 1.0)}, "look swapped"),
        ({"pay": lambda env: sys.exit()}, "called sys.exit"),
        ({"observe": lambda env: sys.exit(0)}, "called sys.exit"),
        ({"space": spaces.Box(0, 1, (0,))}, "observation space is empty"),
        ({"entry_point": lambda size: Slip()}, "Set env.kwargs.size"),
    ],
)
def test_a_fault_is_named(arguments, message, slip):
    with pytest.raises(sotarl.UserError, match=message):
        run(slip(**arguments))


@pytest.mark.parametrize("name", ["./odd.py:Foo-v0", "odd.py:Foo-v0"])
def test_a_file_is_named_as_its_module(name):
    with pytest.raises(sotarl.UserError, match=r"Write env\.name=odd:Foo-v0"):
        run(name)


@pytest.mark.parametrize("wrapper", ["GrayscaleObservation", "vector.NormalizeReward"])
def test_a_wrapper_that_does_not_fit_is_named(wrapper):
    with pytest.raises(sotarl.UserError, match=f"env.wrappers: gymnasium.wrappers.{wrapper}"):
        run("CartPole-v1", wrappers=[f"gymnasium.wrappers.{wrapper}"])


@pytest.mark.parametrize(
    ("arguments", "notice"),
    [
        ({"space": spaces.Box(0, 255, (8, 8, 3), np.uint8)}, "all black"),
        ({"pay": lambda env: (env.np_random.random(), False), "seeds": False}, "does not seed it"),
        ({"build": lambda: np.random.rand()}, "differs between training and evaluation"),
        ({"build": lambda: torch.set_default_dtype(torch.float64)}, "default dtype to torch.float64"),
        ({"pay": lambda env: (env.np_random.random(), False)}, ""),
        ({"seeds": False}, ""),
    ],
)
def test_one_notice_or_none(arguments, notice, slip, capsys):
    run(slip(**arguments))
    lines = capsys.readouterr().out.splitlines()
    assert [notice in line for line in lines] == [True] * bool(notice)
    assert torch.get_default_dtype() == torch.float32


def test_samples_of_a_space_follow_the_seed_and_resume(slip):
    name = slip(pay=lambda env: (env.action_space.sample().item(), False))
    drawn = []
    for seed in (0, 0, 1):
        with open_envs(name, 2, EnvSeeding(seed)) as envs:
            envs.reset()
            drawn.append(rewards(envs, 10))
    np.testing.assert_array_equal(drawn[0], drawn[1])
    assert len(np.unique(drawn[1:])) == 40
    assert_resumes_exactly(name)


def test_an_observation_may_require_a_gradient(slip):
    steps = run(slip(observe=lambda env: torch.full((1,), 0.5, requires_grad=True)))
    assert steps[0].observation.tolist() == [[0.5]]


def test_pythons_generator_is_kept_apart(slip):
    before = random.getstate()
    steps = run(slip(pay=lambda env: (random.random(), False)))
    expected = random.Random(EnvSeeding(0, evaluation=True).episode_seed(0, 0))
    assert [step.reward.item() for step in steps[:3]] == pytest.approx([expected.random() for _ in range(3)])
    assert random.getstate() == before


def test_torchs_modes_in_the_caller_or_the_env_change_nothing(slip, tmp_path):
    def action(name, **arguments):
        gymnasium.registry.pop("Slip-v0", None)
        config = {"budget": "smoke", "device": "cpu", "env.name": slip(**arguments)}
        return sotarl.train("sac", config, folder=tmp_path / name).policy(np.ones(1, np.float32))

    def pay_with_no_gradients(env):
        torch.set_grad_enabled(False)
        return 0.0, False

    expected = action("plain")
    torch.set_default_dtype(torch.float64)
    try:
        with torch.no_grad():
            assert action("other", pay=pay_with_no_gradients) == expected
            assert (torch.is_grad_enabled(), torch.get_default_dtype()) == (False, torch.float64)
    finally:
        torch.set_default_dtype(torch.float32)
