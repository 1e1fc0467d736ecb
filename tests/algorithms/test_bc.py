"""Behaviour cloning: its losses, and what it learns from demonstrations of each kind of action."""

import numpy as np
import pytest
import torch
from helpers import compose, train
from reference import ROWS, STATE, Reference
from tensordict import TensorDict
from torch.nn import functional

import sotarl
from sotarl.algos.bc.bc import BC
from sotarl.common.errors import UserError
from sotarl.common.spec import ActionSpec, ObservationSpec, Part, Spec

QUIET = ["logger.eval_iter=1000", "checkpoint.interval=1000", "compile.compile=false"]
RATES = [pytest.param(1e-2, id="learns"), pytest.param(0, id="rate_of_zero")]


def agent_for(kind, low, high):
    dtype = "float32" if kind == "continuous" else "int64"
    action = ActionSpec(kind=kind, shape=(len(low),), dtype=dtype, low=low, high=high)
    spec = Spec(observation=ObservationSpec(parts=[Part(kind="values", shape=(STATE,))]), action=action)
    torch.manual_seed(0)
    return BC(compose("bc", "optim.lr=1e-2"), spec)


def two_cross_entropies(outputs, action):
    first = functional.cross_entropy(outputs[:, :2], action[:, 0])
    return first + functional.cross_entropy(outputs[:, 2:], action[:, 1])


@pytest.mark.parametrize(
    ("kind", "low", "high", "loss_of"),
    [
        ("continuous", (-1, 0), (1, 5), lambda outputs, action: functional.mse_loss(outputs.tanh(), action)),
        ("continuous", (-np.inf, 0), (np.inf, 5), functional.mse_loss),
        ("discrete", (0,), (3,), lambda outputs, action: functional.cross_entropy(outputs, action[:, 0])),
        ("multi_discrete", (0, 0), (1, 2), two_cross_entropies),
    ],
)
def test_updates_agree_with_torchs_own_losses(kind, low, high, loss_of):
    agent = agent_for(kind, low, high)
    reference = Reference(agent)
    for _ in range(4):
        observation = torch.randn(ROWS, STATE)
        action = agent.spec.action.random(ROWS)
        found = agent.update(TensorDict({"observation": observation, "action": action}, [ROWS]))
        loss = loss_of(reference.nets.actor(observation), action)
        reference.descend("actor", loss)
        torch.testing.assert_close(found["cloning_loss"], loss, rtol=1e-3, atol=1e-4)
    torch.testing.assert_close(agent.actor.state_dict(), reference.nets.actor.state_dict(), rtol=0, atol=1e-3)


def demonstrations(folder, observations, actions):
    """Every episode is cut after one step, so no row has a next observation."""
    path = folder / "demonstrations.npz"
    flags = np.zeros(len(actions), bool)
    rewards = np.zeros(len(actions))
    np.savez(
        path, observations=observations, actions=actions, rewards=rewards, terminals=flags, timeouts=~flags
    )
    return f"replay_buffer.dataset={path}"


@pytest.mark.parametrize("rate", RATES)
@pytest.mark.parametrize("pairs", [False, True])
def test_it_clones_discrete_choices(pairs, rate, tmp_path):
    cues = np.arange(6).repeat(10)
    actions = np.stack(divmod(cues % 4, 2), 1) if pairs else cues % 4 - 1
    task = ["env.name=tiny_envs:Cue-v0", f"env.kwargs.pairs={pairs}", "logger.num_test_episodes=40"]
    data = demonstrations(tmp_path, cues, actions)
    score = train("bc", tmp_path / "run", data, *task, *QUIET, f"optim.lr={rate}", "optim.gradient_steps=50")
    assert (score == 1) == bool(rate)


@pytest.mark.parametrize("rate", RATES)
@pytest.mark.parametrize("bound", ["30", "inf"])
def test_it_clones_continuous_actions_and_their_spread(bound, rate, tmp_path):
    random = np.random.default_rng(0)
    observations = random.uniform(-1, 1, (2000, 2))
    actions = 10 * observations[:, :1] + random.normal(0, 2, (2000, 1))
    data = demonstrations(tmp_path, observations, actions)
    task = ["env.name=tiny_envs:Steady-v0", f"env.kwargs.bound={bound}"]
    optim = [f"optim.lr={rate}", "optim.anneal_lr=true", "optim.gradient_steps=500"]
    train("bc", tmp_path / "run", data, *task, *QUIET, *optim)

    policy = sotarl.load_policy(tmp_path / "run")
    error = policy.batch(observations) - 10 * observations[:, :1]
    spread = policy.batch(np.zeros((2000, 2)), sample=True).std()
    assert (abs(error).mean() < 0.5) == bool(rate)
    assert (abs(spread - 2) < 0.3) == bool(rate)


def test_it_refuses_to_scale_rewards():
    with pytest.raises(UserError, match="reads no rewards"):
        compose("bc", "env.normalize_reward=true")
