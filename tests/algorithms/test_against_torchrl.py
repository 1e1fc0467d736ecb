"""Losses and their gradients against TorchRL's loss modules, on the same weights, batch and noise."""

import copy

import pytest
import torch
from reference import ACTIONS, STATE, make_agent
from tensordict import TensorDict
from tensordict.nn import InteractionType, TensorDictModule
from torch import nn
from torchrl import modules, objectives
from torchrl.data import Bounded, Categorical
from torchrl.objectives.value import GAE

GAMMA = 0.9
ROWS = 64
BOUNDS = Bounded(-1, 1, (ACTIONS,))

# These tests never move the targets.
pytestmark = pytest.mark.filterwarnings("ignore:No target network updater")


class Wrapped(nn.Module):
    """A copy of one of our networks. `finish` turns its outputs into what TorchRL takes."""

    def __init__(self, network, finish=lambda outputs: outputs):
        super().__init__()
        self.network = copy.deepcopy(network).requires_grad_()
        self.finish = finish

    def forward(self, *inputs):
        return self.finish(self.network(*inputs))


def separate_critics(ensemble):
    critics = [Wrapped(ensemble), Wrapped(ensemble)]
    for index, critic in enumerate(critics):
        for parameter in critic.parameters():
            parameter.data = parameter.data[index].clone()
    return [modules.ValueOperator(critic, ["observation", "action"]) for critic in critics]


def stochastic_actor(network, finish, distribution):
    return modules.ProbabilisticActor(
        TensorDictModule(Wrapped(network, finish), ["observation"], ["loc", "scale"]),
        in_keys=["loc", "scale"],
        spec=BOUNDS,
        distribution_class=distribution,
        default_interaction_type=InteractionType.RANDOM,
        return_log_prob=True,
    )


def gaussian_actor(network, log_std, squash=lambda mean: mean):
    scale = log_std.detach().exp()
    return stochastic_actor(
        network, lambda outputs: (squash(outputs), scale.expand_as(outputs)), modules.IndependentNormal
    )


def transitions(agent):
    """With terminations, and with time limits, which bootstrap."""
    terminated = torch.rand(ROWS, 1) < 0.2
    after = {
        "observation": torch.randn(ROWS, STATE),
        "reward": 2 * torch.randn(ROWS, 1),
        "terminated": terminated,
        "done": terminated | (torch.rand(ROWS, 1) < 0.2),
    }
    rows = {"observation": torch.randn(ROWS, STATE), "action": agent.spec.action.random(ROWS), "next": after}
    return TensorDict(rows | {"discount": GAMMA * ~terminated, "weight": torch.ones(ROWS, 1)}, [ROWS])


def from_one_seed(loss, batch, *more):
    torch.manual_seed(1)
    return loss(batch.clone(), *more)[0]


def assert_same_loss(ours, theirs, network, their_parameters):
    """Also the gradient for each of the network's parameters."""
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-5)
    by_name = {".".join(key).rpartition("network.")[2]: x for key, x in their_parameters.items(True, True)}
    names, parameters = zip(*network.named_parameters(), strict=True)
    found = torch.autograd.grad(ours, parameters)
    expected = torch.autograd.grad(theirs, [by_name[name] for name in names])
    assert all(grad.abs().max() > 1e-5 for grad in expected)
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-5)


def with_targets(build, networks, targets, *names):
    """TorchRL's loss on `networks`, whose target parameters of these names are those of `targets`."""
    loss = build(*networks)
    lagging = build(*targets)
    for name in names:
        getattr(loss, f"target_{name}_params").update_(getattr(lagging, f"{name}_params").data)
    loss.make_value_estimator(gamma=GAMMA)
    return loss


def test_sac():
    agent = make_agent("sac", "loss.alpha_init=0.5")

    def build(critics):
        actor = stochastic_actor(
            agent.actor,
            lambda outputs: (outputs[:, :ACTIONS], outputs[:, ACTIONS:].exp()),
            modules.TanhNormal,
        )
        return objectives.SACLoss(actor, separate_critics(critics), loss_function="l2", alpha_init=0.5)

    loss = with_targets(build, [agent.critics], [agent.target_critics], "qvalue_network")
    batch = transitions(agent)
    # The paper halves the squared error, and TorchRL does not.
    ours = 2 * from_one_seed(agent.critic_loss, batch)
    assert_same_loss(
        ours, from_one_seed(loss.qvalue_v2_loss, batch), agent.critics, loss.qvalue_network_params
    )

    torch.manual_seed(1)
    ours, metrics = agent.actor_loss(batch)
    torch.manual_seed(1)
    theirs, extras = loss.actor_loss(batch.clone())
    assert_same_loss(ours, theirs, agent.actor, loss.actor_network_params)
    alpha_loss, _ = agent.alpha_loss(metrics["entropy"])
    torch.testing.assert_close(alpha_loss, loss._alpha_loss(extras["log_prob"]).mean())


def test_td3():
    agent = make_agent("td3", "loss.policy_noise=0.8", "loss.noise_clip=0.9")

    def build(actor, critics):
        return objectives.TD3Loss(
            modules.Actor(Wrapped(actor, torch.tanh)),
            separate_critics(critics),
            action_spec=BOUNDS,
            loss_function="l2",
            policy_noise=0.8,
            noise_clip=0.9,
        )

    targets = [agent.target_actor, agent.target_critics]
    loss = with_targets(build, [agent.actor, agent.critics], targets, "actor_network", "qvalue_network")
    batch = transitions(agent)
    ours = from_one_seed(agent.critic_loss, batch)
    assert_same_loss(ours, from_one_seed(loss.value_loss, batch), agent.critics, loss.qvalue_network_params)
    ours = from_one_seed(agent.actor_loss, batch)
    assert_same_loss(ours, from_one_seed(loss.actor_loss, batch), agent.actor, loss.actor_network_params)


@pytest.mark.parametrize("double", [False, True])
def test_dqn(double):
    agent = make_agent("dqn", f"loss.double={double}")

    def build(network):
        actor = modules.QValueActor(Wrapped(network), spec=Categorical(ACTIONS))
        return objectives.DQNLoss(
            actor, loss_function="smooth_l1", action_space="categorical", double_dqn=double
        )

    loss = with_targets(build, [agent.network], [agent.target_network], "value_network")
    batch = transitions(agent)
    theirs = loss(batch.clone().set("action", batch["action"][:, 0]))["loss"]
    assert_same_loss(agent.q_loss(batch)[0], theirs, agent.network, loss.value_network_params)


def test_iql():
    agent = make_agent("iql_offline", "loss.expectile=0.8", "loss.temperature=25")
    nn.init.constant_(agent.log_std, -0.5)

    def build(critics):
        actor = gaussian_actor(agent.actor, agent.log_std, torch.tanh)
        value = modules.ValueOperator(Wrapped(agent.value))
        options = {"loss_function": "l2", "temperature": 25, "expectile": 0.8}
        return objectives.IQLLoss(actor, separate_critics(critics), value, **options)

    loss = with_targets(build, [agent.critics], [agent.target_critics], "qvalue_network")
    batch = transitions(agent)
    target_q = agent.target_critics(batch["observation"], batch["action"]).amin(0)
    for ours, theirs, network, parameters in (
        (agent.value_loss(batch, target_q), loss.value_loss, agent.value, loss.value_network_params),
        (agent.actor_loss(batch, target_q), loss.actor_loss, agent.actor, loss.actor_network_params),
        (agent.critic_loss(batch), loss.qvalue_loss, agent.critics, loss.qvalue_network_params),
    ):
        assert_same_loss(ours[0], from_one_seed(theirs, batch), network, parameters)


@pytest.mark.parametrize("clip_value", [False, True])
def test_ppo(clip_value):
    settings = [f"optim.gamma={GAMMA}", "loss.gae_lambda=0.8", "loss.clip_epsilon=0.1"]
    agent = make_agent("ppo", *settings, f"loss.clip_value={clip_value}", "loss.anneal_clip_epsilon=false")
    model = agent.model

    def their_networks():
        return gaussian_actor(model.network, model.log_std), modules.ValueOperator(Wrapped(model.critic))

    rollout = transitions(agent).reshape(4, -1)
    actor, critic = their_networks()
    with torch.no_grad():
        batch = rollout.clone().update(agent.targets(rollout)).reshape(-1)
        their_batch = GAE(gamma=GAMMA, lmbda=0.8, value_network=None)(with_values(rollout, critic)).reshape(
            -1
        )
        their_batch["action_log_prob"] = actor.get_dist(their_batch.clone()).log_prob(their_batch["action"])
        for parameter in model.parameters():  # As after some epochs, so that the clipping counts.
            parameter += 0.03 * torch.randn_like(parameter)
    for key in ("advantage", "value_target"):
        torch.testing.assert_close(batch[key], their_batch[key], rtol=1e-4, atol=1e-5)

    options = {
        "loss_critic_type": "l2",
        "critic_coeff": 0.5,
        "entropy_coeff": 1.0,
        "normalize_advantage": True,
    }
    loss = objectives.ClipPPOLoss(*their_networks(), clip_epsilon=0.1, clip_value=clip_value, **options)
    theirs = loss(their_batch)
    policy, value = model(batch["observation"])
    ours, metrics = agent.policy_loss(batch, policy.log_prob(batch["action"]))
    assert 0.1 < metrics["clip_fraction"] < 0.9
    assert_same_loss(ours, theirs["loss_objective"], model.network, loss.actor_network_params)
    ours = agent.value_loss(batch, value)
    assert_same_loss(ours, theirs["loss_critic"], model.critic, loss.critic_network_params)
    torch.testing.assert_close(policy.entropy().mean(), -theirs["loss_entropy"])


def with_values(rollout, critic):
    rows = rollout.clone().reshape(-1)
    critic(rows)
    critic(rows["next"])
    return rows.reshape(rollout.shape)
