"""The actor's own rate, the cosine schedule, and what `sample=True` draws from."""

import math

import pytest
import torch
from helpers import ALGORITHMS, checkpoint, compose, open_loop, small_task, train
from reference import ACTIONS, STATE, make_agent
from tensordict import TensorDict

from sotarl.common.acting import policy_step
from sotarl.common.errors import UserError
from sotarl.common.nn.optim import Optimizer
from sotarl.policy.saved import SavedPolicy

WITHOUT_ACTOR = ("dqn", "discrete_cql_offline", "discrete_cql_online", "reinforce", "dt", "online_dt", "bc")
WITHOUT_ACTOR += ("pqn", "rainbow", "self_play", "dagger", "flow_bc")
COSINE_AT_A_QUARTER = (1 + math.cos(math.pi / 4)) / 2


def rates_at_a_quarter(agent):
    """The rate of each trained parameter, by its name."""
    names = {id(parameter): name for name, parameter in agent.named_parameters()}
    rates = {}
    for optimizer in agent.modules():
        if isinstance(optimizer, Optimizer):
            optimizer.schedule(0.25)
            for lr, indices in optimizer.groups(optimizer.params):
                rates |= {names[id(optimizer.params[index])]: lr.item() for index in indices}
    return rates


@pytest.mark.parametrize("name", ALGORITHMS)
def test_the_cosine_schedule_applies_to_every_optimiser(name):
    agent = make_agent(name, "optim.cosine_lr=true", "optim.anneal_lr=true", "optim.final_lr_ratio=0")
    optimizers = [module for module in agent.modules() if isinstance(module, Optimizer)]
    rates_at_a_quarter(agent)
    shares = [optimizer.lr.item() / optimizer.base_lr for optimizer in optimizers]
    assert shares and shares == pytest.approx([COSINE_AT_A_QUARTER] * len(shares))


@pytest.mark.parametrize(("key", "share"), [("cosine_lr", COSINE_AT_A_QUARTER), ("anneal_lr", 0.75)])
def test_a_schedule_falls_towards_the_final_ratio(key, share):
    rates = rates_at_a_quarter(make_agent("sac", f"optim.{key}=true", "optim.final_lr_ratio=0.2"))
    assert list(rates.values()) == pytest.approx([1e-2 * (0.2 + 0.8 * share)] * len(rates))


@pytest.mark.parametrize("name", [name for name in ALGORITHMS if name not in WITHOUT_ACTOR])
def test_only_the_actor_takes_the_actors_rate(name):
    keys = ["optim.actor_lr_ratio=0.5", "optim.cosine_actor_lr=true", "optim.anneal_lr=false"]
    rates = rates_at_a_quarter(make_agent(name, *keys, "optim.final_lr_ratio=0"))
    actor = {key for key in rates if key.startswith(("actor.", "log_std", "model.network.", "model.log_std"))}
    if name.startswith("cql"):  # Its authors give the temperature the actor's rate.
        actor.add("log_alpha")
    expected = pytest.approx(1e-2 * 0.5 * COSINE_AT_A_QUARTER)
    assert actor and actor != set(rates)
    assert {key for key, rate in rates.items() if rate == expected} == actor


@pytest.mark.parametrize("name", ["ppo", "a2c"])
@pytest.mark.parametrize("key", ["optim.actor_lr_ratio=0.5", "optim.cosine_actor_lr=true"])
def test_a_shared_network_refuses_an_actors_rate(name, key):
    with pytest.raises(UserError, match=r"network\.shared=false"):
        compose(name, "network.shared=true", key)


def test_a2c_takes_one_step_for_each_minibatch():
    keys = ["collector.env_per_collector=2", "collector.frames_per_batch=20", "compile.compile=false"]
    with open_loop("a2c", *small_task("a2c"), *keys, "optim.batch_size=5") as loop:
        loop.iterate()
        assert loop.agent.optim.steps == 4
    with pytest.raises(UserError, match=r"multiple of optim\.batch_size=3"):
        compose("a2c", *keys, "optim.batch_size=3")


def test_iql_shifts_each_step_of_an_n_step_reward():
    agent = make_agent("iql_online", "loss.reward_shift=-1")
    state = torch.zeros(1, STATE)
    action = torch.zeros(1, ACTIONS)
    columns = {
        "observation": state,
        "action": action,
        "weight": torch.ones(1, 1),
        "discount": torch.zeros(1, 1),
    }
    batch = TensorDict(columns | {"next": {"observation": state, "reward": torch.zeros(1, 1)}}, [1])
    batch["discounted_steps"] = torch.tensor([[1 + 0.99 + 0.99**2]])
    with torch.no_grad():
        agent.critics.layers[-1].weight.zero_()
        agent.critics.layers[-1].bias.zero_()
    agent.critic_loss(batch)
    assert batch["td_error"].item() == pytest.approx(2.9701)


@torch.no_grad()
def sampled_and_best(agent, count=2000):
    inputs = torch.zeros(count, STATE), torch.zeros(count, 1), agent.first_carry(count)
    return policy_step(agent, sample=True)(*inputs), agent.step(*inputs)


def test_dqn_samples_at_its_last_epsilon():
    (sampled, _), (best, _) = sampled_and_best(make_agent("dqn", "loss.eps_start=1", "loss.eps_end=0.3"))
    assert (sampled != best).float().mean() == pytest.approx(0.3 * (ACTIONS - 1) / ACTIONS, abs=0.04)


@pytest.mark.parametrize("name", ["td3_bc", "discrete_cql_offline", "dt"])
def test_a_policy_with_no_distribution_samples_its_one_action(name):
    (sampled, _), (best, _) = sampled_and_best(make_agent(name), 50)
    assert torch.equal(sampled, best)


def test_online_dt_samples_at_the_target_return():
    agent = make_agent("online_dt", "loss.target_return=100", "loss.exploration_return=900")
    (sampled, carry), (best, best_carry) = sampled_and_best(agent, 4)
    assert not torch.equal(sampled, best)
    assert torch.equal(carry[:, :-ACTIONS], best_carry[:, :-ACTIONS])


def test_a_saved_iql_policy_samples_with_the_spread_that_it_learnt(tmp_path):
    train(
        "iql_offline", tmp_path, *small_task("iql_offline"), "optim.gradient_steps=8", "compile.compile=false"
    )
    learnt = checkpoint(tmp_path)["loop"]["agent"]["log_std"]
    agent = SavedPolicy(tmp_path).build_agent()
    assert learnt.any() and torch.equal(agent.log_std, learnt) and agent.can_sample
