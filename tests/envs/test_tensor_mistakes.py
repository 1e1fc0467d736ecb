"""A mistake in a user's tensor env, or in its keys, is one clear error."""

import numpy as np
import pytest
import torch
from probe_tensor_envs import Clock

import sotarl
from sotarl.common.envs.tensor import TensorEnv
from sotarl.common.errors import NonFiniteError

SMOKE = {"budget": "smoke", "device": "cpu", "compile.compile": False}


def changed(**attributes):
    return type("Broken", (Clock,), attributes)


def stepping(change):
    """`change` takes the env and the four results of its step."""
    return changed(step=lambda self, state, action: change(self, *Clock.step(self, state, action)))


def counting(self, *results):
    self.steps = getattr(self, "steps", 0) + 1
    return results


def seeding(self, count, device):
    torch.manual_seed(0)
    return Clock.reset(self, count, device)


BROKEN = {
    "must define reset and step": type("Empty", (TensorEnv,), {}),
    "needs an action_space": changed(action_space=None),
    "max_episode_steps=0": changed(max_episode_steps=0),
    "one row for each env": changed(reset=lambda *_: torch.zeros(7, 2)),
    r"tensor of shape \[2, 2\]": changed(observe=lambda self, state: state["time"]),
    "must return": stepping(lambda self, state, reward, ended, info: (state, reward, ended, ended, info)),
    "Keep its keys": stepping(lambda self, state, *rest: (state | {"time": state["time"].long()}, *rest)),
    "gave reward as a float": stepping(lambda self, state, reward, *rest: (state, 1.0, *rest)),
    "torch.bool": stepping(lambda self, state, reward, ended, info: (state, reward, ended.float())),
    r"changes self\.steps": stepping(counting),
    "seeds torch": changed(reset=seeding),
    "two results": stepping(lambda self, state, reward, *rest: (state, reward + np.random.rand(), *rest)),
}


@pytest.mark.parametrize("message", BROKEN)
def test_a_broken_env_is_refused(message, tmp_path):
    with pytest.raises(sotarl.UserError, match=message):
        sotarl.train("ppo", SMOKE, env=BROKEN[message], folder=tmp_path)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"env.name": "CartPole-v2"}, "CartPole-v1"),
        ({"env.name": "probe_envbases:Noisy"}, "needs a subclass"),
        ({"env.frame_stack": 2}, "takes no env.frame_stack"),
        ({"collector.mode": "parallel"}, "collector.mode=inline"),
        ({"env.kwargs.gravity": 3}, "gravity"),
    ],
)
def test_keys_that_cannot_apply_are_refused(keys, message, tmp_path):
    with pytest.raises(sotarl.UserError, match=message):
        sotarl.train("ppo", SMOKE | {"env.library": "tensor"} | keys, folder=tmp_path)


@pytest.mark.parametrize("name", ["ppo", "sac"])
@pytest.mark.parametrize("culprit", ["reward", "observation"])
def test_a_non_finite_value_is_blamed_on_the_env(name, culprit, tmp_path):
    def spoil(self, state, reward, *rest):
        poison = torch.where(state["time"] == 2, torch.nan, 0)
        if culprit == "reward":
            return state, reward + poison, *rest
        return state | {"noise": state["noise"] + poison}, reward, *rest

    with pytest.raises(NonFiniteError, match=f"The env gave a non-finite {culprit}"):
        sotarl.train(name, SMOKE, env=stepping(spoil), folder=tmp_path)


def test_an_env_that_branches_on_a_value_cannot_be_compiled(tmp_path):
    env = stepping(lambda self, state, reward, *rest: (state, reward if reward.sum() > 0 else -reward, *rest))
    with pytest.raises(sotarl.UserError, match=r"use torch\.where"):
        sotarl.train("a2c", SMOKE | {"compile.compile": True}, env=env, folder=tmp_path)
