"""What a user's `update` and `targets` may do and return."""

import numpy as np
import pytest
import torch
from helpers import checkpoint, open_loop, small_task
from torch import distributions

import sotarl
from sotarl.algos.ppo.ppo import PPO
from sotarl.algos.sac.sac import SAC
from sotarl.algos.tqc.tqc import TQC
from sotarl.common.actor_critic_agent import ValueHead
from sotarl.common.compile.compiler import Compiler
from sotarl.common.errors import NonFiniteError, UserError


@pytest.fixture
def train(tmp_path, monkeypatch):
    def run(agent, compile=False, **settings):
        monkeypatch.setattr(Compiler, "_compile_graph", lambda _, graph, inputs: torch.no_grad()(graph))
        config = {"budget": "smoke", "device": "cpu", "compile.compile": compile} | settings
        return sotarl.train(agent, config, env="Pendulum-v1", folder=tmp_path / agent.__name__)

    return run


def with_metrics(base, metrics):
    class Logging(base):
        def update(self, batch):
            return super().update(batch) | metrics(self, batch)

    return Logging


@pytest.mark.parametrize("compile", [False, True])
def test_only_real_rollouts_and_steps_count(compile, train):
    class Counting(PPO):
        def __init__(self, cfg, spec):
            super().__init__(cfg, spec)
            self.register_buffer("rollouts", torch.zeros(()))
            self.register_buffer("visits", torch.zeros(()))

        def targets(self, rollout):
            self.rollouts += 1
            return super().targets(rollout)

        def acting_extras(self, observation, action, carry):
            self.visits += len(observation)
            return {"effort": action.square()}

    run = train(Counting, compile, **{"collector.frames_per_batch": 64})
    state = checkpoint(run.folder)["loop"]["agent"]
    assert (state["rollouts"], state["visits"]) == (4, 256)


def test_a_replaced_reward_is_learnt_from_but_not_logged(train):
    class Unpaid(PPO):
        def after_rollout(self, rollout):
            rollout["next", "reward"] *= 0 * self.model.log_std
            return {}

        def update(self, batch):
            return super().update(batch) | {"target": batch["value_target"].mean()}

    row = train(Unpaid, **{"optim.gamma": 0, "env.max_episode_steps": 30}).metrics[-1]
    assert abs(row["train/target"]) < 1e-6 and row["train/reward"] < -10


@pytest.mark.parametrize("memory", ["null", "lstm"])
def test_a_value_head_bootstraps_from_the_next_steps_value(memory):
    with open_loop("ppo", *small_task("ppo"), f"network.recurrent={memory}", "optim.lr=0") as loop:
        loop.iterate()
    rollout = loop.rollout
    head = ValueHead(loop.agent).requires_grad_(False)
    reward = rollout["action"].square()
    _, target = head.estimate(rollout, reward, 0.5, 0.0)
    value = head(rollout.reshape(-1)).reshape(reward.shape)
    goes_on = ~rollout["next", "done"][:, :-1]
    torch.testing.assert_close(target[:, :-1][goes_on], (reward[:, :-1] + 0.5 * value[:, 1:])[goes_on])
    with pytest.raises(UserError, match="reward has the shape"):
        head.estimate(rollout, reward.squeeze(-1), 0.5, 0.0)
    with pytest.raises(UserError, match="target has the shape"):
        head.update(rollout.reshape(-1), target.flatten())


@pytest.mark.parametrize("base", [PPO, SAC])
def test_metrics_that_take_turns_keep_their_names(base, train):
    def in_turns(agent, batch):
        agent.turn = not getattr(agent, "turn", False)
        return {"disc_loss": torch.tensor(100.0)} if agent.turn else {"gen_loss": torch.tensor(0.0)}

    row = train(with_metrics(base, in_turns)).metrics[-1]
    assert (row["train/disc_loss"], row["train/gen_loss"]) == (100, 0)


@pytest.mark.parametrize("compile", [False, True])
def test_plain_numbers_are_logged(compile, train):
    numbers = {"a": 0.5, "b": 3, "c": np.float32(0.25), "d": True}
    row = train(with_metrics(PPO, lambda *_: numbers), compile).metrics[-1]
    assert {name: row[f"train/{name}"] for name in numbers} == numbers


@pytest.mark.parametrize("compile", [False, True])
def test_a_value_of_the_wrong_shape_is_named(compile, train):
    class Scalar(PPO):
        def targets(self, rollout):
            return super().targets(rollout) | {"multiplier": rollout["next", "reward"].mean()}

    with pytest.raises(UserError, match=r"^The metric 'actions' has the shape \[\d+, 1\]"):
        train(with_metrics(SAC, lambda _, batch: {"actions": batch["action"]}), compile)
    with pytest.raises(UserError, match=r"^targets\(\) gave 'multiplier' the shape \[\]"):
        train(Scalar, compile)


def divergences(agent, batch):
    mean = batch["action"]
    normal = distributions.Independent(distributions.Normal(mean, mean.exp()), 1)
    beta = distributions.Beta(1 + mean.exp(), 2.0)
    choice = distributions.Categorical(logits=batch["observation"])
    return {
        "kl": distributions.kl_divergence(normal.base_dist, distributions.Normal(0.0, 1.0)).mean(),
        "normal": normal.log_prob(normal.rsample() + normal.sample()).mean(),
        "beta": beta.log_prob(beta.sample()).mean(),
        "choice": choice.log_prob(choice.sample()).mean() + choice.entropy().mean(),
    }


@pytest.mark.parametrize("inductor", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_torchs_distributions_compile(inductor, train, tmp_path):
    agent = with_metrics(PPO, divergences)
    settings = {"budget": "smoke", "device": "cpu", "compile.compile": inductor}
    other = sotarl.train(agent, settings, env="Pendulum-v1", folder=tmp_path / "other").metrics[-1]
    row = train(agent, True).metrics[-1]
    for name in ("kl", "normal", "beta", "choice"):
        assert row[f"train/{name}"] == pytest.approx(other[f"train/{name}"], rel=1e-3)


def test_a_step_that_cannot_be_traced_gives_the_users_line(train):
    def branching(agent, batch):
        return {"large": 1.0} if batch["action"].mean() > 0 else {}

    line = branching.__code__.co_firstlineno + 1
    with pytest.raises(UserError, match=rf"torch\.where.*test_own_updates\.py, line {line}\)"):
        train(with_metrics(PPO, branching), True)


@pytest.mark.parametrize("compile", [False, True])
def test_a_non_finite_gradient_is_named_where_it_began(compile, train):
    class RootAtZero(PPO):
        def policy_and_value(self, batch):
            policy, value = super().policy_and_value(batch)
            return policy, value + (value - value.detach()).abs().sqrt()

    with pytest.raises(NonFiniteError, match=r"gradient of model\.critic\S+ became.*set_detect_anomaly"):
        train(RootAtZero, compile)


def test_a_non_finite_loss_is_named_with_advice_that_is_not_yet_followed(train):
    class InfiniteTargets(PPO):
        def targets(self, rollout):
            targets = super().targets(rollout)
            return targets | {"value_target": targets["value_target"] + torch.inf}

    with pytest.raises(NonFiniteError, match=r"diverged: (critic|value)_loss is non-finite") as error:
        train(InfiniteTargets, **{"optim.max_grad_norm": 0.5})
    assert "max_grad_norm" not in str(error.value)


def test_an_override_that_nothing_would_call_is_refused(train):
    class Pessimistic(TQC):
        def policy_q(self, observation, action):
            return self.critics(observation, action).amin((0, 2))

    with pytest.raises(UserError, match=r"Pessimistic\.policy_q would never be called"):
        train(Pessimistic)
