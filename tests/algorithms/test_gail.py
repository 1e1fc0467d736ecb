"""GAIL's loss and reward against plain calculations, and that it learns from the demonstrations alone."""

import collections
import copy
import functools

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import assert_identical, checkpoint, compose, open_loop, summary, train
from tensordict import TensorDict
from torch.nn import functional

import sotarl
from sotarl.algos.gail.gail import GAIL

ENVS, STEPS = 2, 8
SMOKE = {"budget": "smoke", "device": "cpu", "compile.compile": False}
QUICK = {"preset": "gail/small", "compile.compile": False, "network.hidden_sizes": [32], "optim.lr": 5e-3}
QUICK |= {
    "collector.frames_per_batch": 256,
    "collector.total_frames": 5120,
    "optim.epochs": 4,
    "optim.batch_size": 128,
}
QUICK |= {"logger.log_iter": 1024, "logger.test_sample": True, "logger.num_test_episodes": 20}
SHORTER = {"collector.total_frames": 7680}


class Corridor(gymnasium.Env):
    """Three steps forwards reach the goal, which ends the episode. Each step pays `pay`."""

    observation_space = spaces.Dict({"place": spaces.Box(0, 3, (1,)), "lamp": spaces.Discrete(2)})

    def __init__(self, continuous=False, pay=-1.0):
        self.action_space = spaces.Box(-2, 4, (1,)) if continuous else spaces.Discrete(2)
        self.pay = pay

    def show(self):
        return {"place": np.float32([self.place]), "lamp": int(self.np_random.integers(2))}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.steps = 0
        return self.show(), {}

    def step(self, action):
        self.place = max(self.place + (1 if np.sum(action) >= 1 else -1), 0)
        self.steps += 1
        return self.show(), self.pay, self.place == 3, self.steps == 30, {}


def record(env, rule, episodes, rewards=False):
    """`rule` gets the observation and the number of the step."""
    rows = collections.defaultdict(list)
    for seed in range(episodes):
        observation, _ = env.reset(seed=seed)
        for step in range(1000):
            action = rule(observation, step)
            after, reward, terminated, truncated, _ = env.step(action)
            row = {"observations": observation, "actions": action, "terminals": terminated}
            for key, value in (
                row | {"timeouts": truncated} | ({"rewards": reward} if rewards else {})
            ).items():
                rows[key].append(value)
            observation = after
            if terminated or truncated:
                break
    seen = rows.pop("observations")
    is_dict = isinstance(seen[0], dict)
    seen = {key: np.array([each[key] for each in seen]) for key in seen[0]} if is_dict else np.array(seen)
    return {key: np.array(values) for key, values in rows.items()} | {"observations": seen}


def walks(continuous=False, **options):
    return record(Corridor(continuous), lambda *_: np.float32([4]) if continuous else 1, 10, **options)


def balance(observation, step):
    return int(observation @ [0.1, 0.5, 10, 2] > 0)


def fall(observation, step):
    return balance(observation, step) if step < 10 else 1


def episode_length(run):
    return run.metrics[-1]["eval/episode_length"]


def make_rollout(agent):
    """The first env terminates twice, and the second is truncated."""
    torch.manual_seed(0)
    seen = torch.randn(ENVS, STEPS + 1, agent.spec.observation.state_size)
    terminated = torch.zeros(ENVS, STEPS, 1, dtype=torch.bool)
    terminated[0, [2, 6]] = True
    done = terminated.clone()
    done[1, 3] = True
    after = {"observation": seen[:, 1:], "reward": torch.full((ENVS, STEPS, 1), torch.nan)}
    after |= {"done": done, "terminated": terminated}
    is_continuous = agent.spec.action.kind == "continuous"
    action = 2 * torch.randn(ENVS, STEPS, 1) if is_continuous else torch.randint(2, (ENVS, STEPS, 1))
    return TensorDict({"observation": seen[:, :-1], "action": action, "next": after}, [ENVS, STEPS])


def plain_inputs(observation, action):
    action = action.clamp(-1, 1) if action.is_floating_point() else functional.one_hot(action[:, 0], 2)
    return torch.cat([observation, action, torch.zeros(len(action), 1)], -1)


def plain_logits(network, inputs):
    for layer in network.layers[:-1]:
        inputs = torch.tanh(inputs @ layer.weight + layer.bias)
    return (inputs @ network.layers[-1].weight + network.layers[-1].bias)[:, 0]


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
def test_the_discriminator_takes_a_step_on_the_plain_loss(env):
    keys = ["loss.gradient_penalty=3", "optim.lr=0.01", "optim.discriminator_lr_ratio=2", "optim.gamma=0.9"]
    with open_loop("gail", f"env.name={env}", "optim.max_grad_norm=null", *keys) as loop:
        loop.iterate()  # The normaliser moves on from the demonstrations' own statistics.
        agent = loop.agent
    agent.discriminator_optim.reset()
    rollout = make_rollout(agent)
    agent.after_rollout(rollout)
    with torch.no_grad():
        batch = rollout.update(agent.targets(rollout)).reshape(-1)

    network = copy.deepcopy(agent.discriminator.network)
    torch.manual_seed(1)
    rows = torch.randint(len(agent.expert_action), (4,))
    moments = agent.normalizer.states
    seen = ((agent.expert_observation[rows] - moments.mean) / moments.variance.sqrt()).float()
    expert = plain_inputs(seen, agent.expert_action[rows])
    policy = plain_inputs(batch["observation"][:4], batch["action"][:4])
    absorbing = torch.eye(expert.shape[1])[-1:]
    ends = agent.expert_termination_rate.item()
    assert 0.02 < ends < 0.1 if env == "CartPole-v1" else ends == 0 and batch["action"][:4].abs().max() > 1
    loss = 0
    for inputs, label, rate in ((expert, 1.0, ends), (policy, 0.0, 2 / 16)):
        chance = plain_logits(network, torch.cat([inputs, absorbing])).sigmoid()
        weight = torch.tensor([1, 1, 1, 1, 4 * rate * 9]) / 4
        errors = functional.binary_cross_entropy(chance, torch.full((5,), label), reduction="none")
        loss = loss + (weight * errors).sum()
    slopes = torch.autograd.functional.jacobian(
        lambda inputs: plain_logits(network, inputs), torch.cat([expert, policy]), create_graph=True
    )
    penalty = slopes[..., :-1].square().sum() / 8
    (loss + 3 * penalty).backward()
    torch.optim.Adam(network.parameters(), 0.02, eps=1e-5).step()

    torch.manual_seed(1)
    logged = agent.update(batch)
    assert logged["discriminator_loss"].item() == pytest.approx(loss.item(), rel=1e-5)
    assert logged["squared_slope"].item() == pytest.approx(penalty.item(), rel=1e-4)
    torch.testing.assert_close(
        agent.discriminator.network.state_dict(), network.state_dict(), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("shift", [0, 5, -5])
@torch.no_grad()
def test_a_termination_pays_for_the_absorbing_state_and_a_constant_changes_nothing(shift):
    with open_loop("gail", "env.name=Pendulum-v1", "optim.gamma=0.9") as loop:
        agent = loop.agent
    rollout = make_rollout(agent)
    rows = rollout.reshape(-1)
    network = agent.discriminator.network
    logits = plain_logits(network, plain_inputs(rows["observation"], rows["action"]))
    absorbing = plain_logits(network, torch.eye(5)[-1:]) - logits.mean()
    wanted = logits - logits.mean()
    wanted[[2, 6]] += sum(0.9**step * absorbing for step in range(1, 300))

    network.layers[-1].bias += shift
    agent.after_rollout(rollout)
    torch.testing.assert_close(rollout["next", "reward"].flatten(), 0.1 * wanted)


@pytest.mark.parametrize("options", [{}, {"network.recurrent": "gru", "optim.sequence_length": 8}])
def test_no_reward_of_the_env_or_the_data_changes_the_weights(options, tmp_path):
    for name, pay in (("cost", -1.0), ("prize", 1000.0)):
        env, data = functools.partial(Corridor, pay=pay), walks(rewards=pay > 0)
        sotarl.train("gail", SMOKE | options, env=env, dataset=data, folder=tmp_path / name)
    assert summary(tmp_path / "cost")["objective"] < 0 < summary(tmp_path / "prize")["objective"]
    left, right = (checkpoint(tmp_path / name)["loop"] for name in ("cost", "prize"))
    assert left["updates"] > 0
    assert_identical(left["agent"], right["agent"])


def test_what_would_read_the_reward_is_refused(tmp_path):
    with pytest.raises(sotarl.UserError, match=r"env\.normalize_reward=false"):
        compose("gail", "env.normalize_reward=true")
    with pytest.raises(sotarl.UserError, match="cannot learn from a teacher"):
        train("gail", tmp_path, "teacher=random")


def test_it_needs_demonstrations_and_a_discount(tmp_path):
    with pytest.raises(sotarl.UserError, match=r"none is given\. Set replay_buffer\.dataset"):
        train("gail", tmp_path, "budget=full", "env.name=Pendulum-v1")
    with pytest.raises(sotarl.UserError, match=r"optim\.gamma below 1"):
        compose("gail", "optim.gamma=1")


def test_a_run_does_not_continue_on_other_demonstrations(tmp_path):
    data = record(gymnasium.make("CartPole-v1"), fall, 3)
    keys = ["env.name=CartPole-v1", f"replay_buffer.dataset={tmp_path}/data.npz"]
    np.savez(tmp_path / "data.npz", **data)
    train("gail", tmp_path / "run", *keys, "collector.total_frames=64")
    np.savez(tmp_path / "data.npz", **data | {"actions": 1 - data["actions"]})
    with pytest.raises(sotarl.UserError, match="data"):
        train("gail", tmp_path / "run", *keys)


class AlwaysPaid(GAIL):
    """The paper's reward, which is positive and stops with the episode."""

    @torch.no_grad()
    def after_rollout(self, rollout):
        rows = rollout.reshape(-1)
        logits, _ = self.discriminator(self.discriminator.inputs(rows["observation"], rows["action"]))
        rollout["next", "reward"] = 0.1 * functional.softplus(logits).unflatten(0, rollout.shape)
        return {}


def learn_to_walk(folder, continuous=False, algorithm="gail", **keys):
    env = functools.partial(Corridor, continuous)
    return sotarl.train(algorithm, QUICK | keys, env=env, dataset=walks(continuous), folder=folder)


def learn_cartpole(folder, rule, algorithm="gail", **keys):
    data = record(gymnasium.make("CartPole-v1"), rule, 10, rewards=True)
    config = QUICK | {"env.name": "CartPole-v1", "collector.total_frames": 20_480} | keys
    return sotarl.train(algorithm, config, dataset=data, folder=folder)


@pytest.mark.parametrize("continuous", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_it_learns_to_go_to_the_goal_and_does_not_linger(continuous, tmp_path):
    run = learn_to_walk(tmp_path, continuous)
    assert episode_length(run) < 3.5
    assert (run.verdict.learnt, run.verdict.findings) == (True, [])


@pytest.mark.slow
@pytest.mark.parametrize("continuous", [False, True])
def test_it_does_not_learn_with_a_rate_of_zero(continuous, tmp_path):
    assert episode_length(learn_to_walk(tmp_path, continuous, **{"optim.lr": 0})) > 6


def test_demonstrations_that_fall_do_not_teach_it_to_survive(tmp_path):
    run = learn_cartpole(tmp_path, fall, **SHORTER)
    assert episode_length(run) < 25  # The demonstrations last 19 steps.
    assert (run.verdict.learnt, run.verdict.findings) == (None, [])
    assert "The demonstrations score 19.3" in run.verdict.text


def test_an_env_with_no_reward_gets_no_false_verdict(tmp_path):
    config = SMOKE | {"logger.num_test_episodes": 5}
    run = sotarl.train("gail", config, env=lambda: Corridor(pay=0.0), dataset=walks(), folder=tmp_path)
    assert (run.verdict.learnt, run.verdict.findings) == (None, [])
    assert "Every episode had the same return" in run.verdict.text


def test_falling_short_of_good_demonstrations_is_a_failure(tmp_path):
    run = learn_cartpole(tmp_path, balance, **{"collector.total_frames": 256, "optim.lr": 1e-9})
    assert run.verdict.learnt is False


@pytest.mark.slow
def test_demonstrations_that_balance_teach_it_to_survive(tmp_path):
    assert episode_length(learn_cartpole(tmp_path, balance)) > 300


@pytest.mark.slow
def test_without_the_absorbing_state_these_tasks_would_leak(tmp_path):
    assert episode_length(learn_to_walk(tmp_path / "walk", algorithm=AlwaysPaid)) > 10
    assert episode_length(learn_cartpole(tmp_path / "fall", fall, AlwaysPaid, **SHORTER)) > 25
