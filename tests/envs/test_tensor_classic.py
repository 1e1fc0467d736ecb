"""The envs that ship, beside Gymnasium's own."""

import gymnasium
import numpy as np
import pytest
import torch

from sotarl.common.envs.tensor.classic import BY_ID

CPU = torch.device("cpu")
CASES = [
    ("CartPole-v1", {}),
    ("CartPole-v1", {"sutton_barto_reward": True}),
    ("Pendulum-v1", {}),
    ("Pendulum-v1", {"g": 3.0}),
    ("Acrobot-v1", {}),
]


def first_state(theirs):
    theirs.reset()
    theirs.state = np.array(theirs.state, np.float64)
    return torch.tensor(theirs.state)[None]


@pytest.mark.parametrize(("name", "kwargs"), CASES)
def test_each_step_is_gymnasiums(name, kwargs):
    """Both take their own course for up to 40 steps, after which chaos would tell them apart."""
    ours = BY_ID[name](**kwargs)
    theirs = gymnasium.make(name, **kwargs).unwrapped
    theirs.reset(seed=0)
    theirs.action_space.seed(0)
    state = first_state(theirs)
    endings = 0
    for step in range(1, 601):
        action = theirs.action_space.sample()
        if name == "Acrobot-v1":
            action = np.int64(2 if theirs.state[3] > 0 else 0)  # This swings it up.
        elif name == "Pendulum-v1":
            action = 1.5 * action.astype(np.float64)  # Some are out of bounds.
        observation, reward, terminated, _, _ = theirs.step(action)
        state, our_reward, our_terminated = ours.step(state, torch.tensor(action)[None])
        np.testing.assert_allclose(ours.observe(state)[0], observation, atol=1e-5)
        assert our_reward.item() == pytest.approx(reward, abs=1e-6)
        assert our_terminated.item() == terminated
        endings += terminated
        if terminated:
            state = first_state(theirs)
        elif step % 40 == 0:
            theirs.state = state[0].numpy().copy()
    assert (endings > 0) == (name != "Pendulum-v1")


@pytest.mark.parametrize("name", BY_ID)
def test_the_spaces_limits_and_starts_are_gymnasiums(name):
    ours = BY_ID[name]()
    theirs = gymnasium.make(name)
    assert ours.observation_space == theirs.observation_space
    assert ours.action_space == theirs.action_space
    assert ours.max_episode_steps == theirs.spec.max_episode_steps
    theirs.reset(seed=0)
    their_starts = np.concatenate([first_state(theirs.unwrapped) for _ in range(2000)])
    torch.manual_seed(0)
    our_starts = ours.reset(2000, CPU)
    quantiles = [0, 0.25, 0.5, 0.75, 1]
    difference = np.quantile(our_starts, quantiles, 0) - np.quantile(their_starts, quantiles, 0)
    assert (abs(difference) < 0.06 * np.ptp(their_starts, axis=0)).all()
