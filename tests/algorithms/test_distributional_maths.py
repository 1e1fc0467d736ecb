"""FlashSAC's, XQC's and TQC's whole updates against a second, plain statement of each paper."""

import math

import numpy as np
import pytest
import torch
from helpers import compose, open_loop
from reference import ACTIONS, ROWS, STATE, Reference, make_agent, squashed_sample
from torch import distributions
from torch.nn import functional

from sotarl.common.acting import has_memory
from sotarl.common.errors import UserError
from sotarl.common.nn.distributional import Atoms, quantile_huber_loss

SUPPORT = torch.linspace(-5, 5, 101)


def member_of(tensor, member):
    return tensor if member is None else tensor[member]


def run_network(network, x, train, member=None, residual=False):
    """One member, on torch's own batch norm. Its running variance is kept biased, as in Flax."""

    def normalize(norm, x):
        weight, bias, mean, variance = (
            member_of(tensor, member)[0] for tensor in (norm.weight, norm.bias, norm.mean, norm.variance)
        )
        eps = 1e-5 if residual else 1e-3
        if not train:
            return functional.batch_norm(x, mean.clone(), variance.clone(), weight, bias, eps=eps)
        mean.lerp_(x.detach().mean(0), 0.01)
        variance.lerp_(x.detach().var(0, correction=0), 0.01)
        return functional.batch_norm(x, None, None, weight, bias, training=True, eps=eps)

    def layer(module, x):
        return normalize(module.norm, x @ member_of(module.linear.weight, member)).tanh()

    x = normalize(network.input_norm, x)
    body = network.body
    if residual:
        x = x @ member_of(body.embed.weight, member)
        for block in body.blocks:
            x = x + layer(block.narrow, layer(block.widen, x))
        x = functional.rms_norm(x, x.shape[-1:], member_of(body.last_norm.weight, member)[0], 1e-6)
    else:
        for module in body.layers:
            x = layer(module, x)
    return x @ member_of(network.head.weight, member) + member_of(network.head.bias, member)


@torch.no_grad()
def project(network, norm_layers):
    parameters = dict(network.named_parameters())
    for name, weight in parameters.items():
        if name.endswith("norm.weight") and norm_layers:
            bias = parameters.get(name.replace("weight", "bias"), torch.zeros_like(weight))
            length = torch.cat([weight, bias], -1).norm(dim=-1, keepdim=True)
            for tensor in (weight, bias):
                tensor *= math.sqrt(weight.shape[-1]) / length
        elif name.endswith("weight") and "norm" not in name:
            weight /= weight.norm(dim=-2, keepdim=True)


def categorical_projection(returns, probabilities):
    """Algorithm 1 of Bellemare et al., 2017, keeping the mass that lands on an atom."""
    projected = np.zeros((len(returns), 101))
    for row, (values, masses) in enumerate(zip(returns.tolist(), probabilities.tolist(), strict=True)):
        for value, mass in zip(values, masses, strict=True):
            place = (min(max(value, -5), 5) + 5) / 0.1
            below = min(math.floor(place), 99)
            projected[row, below] += mass * (below + 1 - place)
            projected[row, below + 1] += mass * (place - below)
    return torch.tensor(projected, dtype=torch.float32)


def sample_policy(outputs):
    """The log-density is in float64, as the spread can be as small as exp(-10)."""
    noise = torch.randn(len(outputs), ACTIONS)
    mean = outputs[:, :ACTIONS].double()
    std = (6 * outputs[:, ACTIONS:].double().tanh() - 4).exp()
    unsquashed = mean + std * noise
    log_slope = distributions.TanhTransform().log_abs_det_jacobian(unsquashed, unsquashed.tanh())
    log_prob = distributions.Normal(mean, std).log_prob(unsquashed) - log_slope
    return unsquashed.tanh().float(), log_prob.sum(1, keepdim=True).float()


@pytest.mark.parametrize("name", ["flashsac", "xqc"])
def test_flashsac_and_xqc(name):
    is_flash = name == "flashsac"
    target_entropy = distributions.Normal(0, 0.15).entropy() * ACTIONS if is_flash else -ACTIONS / 2

    def both_critics(network, s, a, train):
        x = torch.cat([s, a], 1)
        return [run_network(network, x, train, member, is_flash).softmax(1) for member in (0, 1)]

    def actor_step(ref, nets):
        outputs = run_network(nets.actor, torch.cat([ref.s, ref.s2]), True, residual=is_flash)
        action, log_prob = sample_policy(outputs[:ROWS])
        q = torch.min(*(p @ SUPPORT for p in both_critics(nets.critics, ref.s, action, False)))
        loss = (nets.log_alpha.exp().detach() * log_prob[:, 0] - q).mean()
        ref.descend("actor", loss)
        project(nets.actor, is_flash)
        ref.descend("log_alpha", -(nets.log_alpha * (log_prob.detach() + target_entropy)).mean())
        return {"actor_loss": loss}

    def critic_step(ref, nets):
        with torch.no_grad():
            a2, log_prob = sample_policy(run_network(nets.actor, ref.s2, False, residual=is_flash))
            joint = torch.cat([ref.s, ref.s2]), torch.cat([ref.a, a2])
            next_p = torch.stack(both_critics(nets.target_critics, *joint, True))[:, ROWS:]
            lower = next_p[(next_p @ SUPPORT).argmin(0), range(ROWS)]
            returns = ref.r + ref.discount * (SUPPORT - nets.log_alpha.exp() * log_prob)
            target = categorical_projection(returns, lower)
        predicted = torch.stack(both_critics(nets.critics, *joint, True))[:, :ROWS]
        ref.td_error = ((predicted.detach() - target) @ SUPPORT).abs().amax(0)
        loss = sum(-(ref.w[:, 0] * (target * p.log()).sum(1)).mean() for p in predicted) / 2
        ref.descend("critics", loss)
        project(nets.critics, is_flash)
        ref.track("critics", 0.1)
        return {"q_loss": loss}

    def step(ref, nets, count):
        if is_flash:
            return (actor_step(ref, nets) if count % 2 == 0 else {}) | critic_step(ref, nets)
        return critic_step(ref, nets) | (actor_step(ref, nets) if count % 3 == 0 else {})

    agent = make_agent(
        name, "optim.target_update_polyak=0.9", "loss.alpha_init=0.1", "network.activation=tanh"
    )
    # The next batch norm removes this shift, so its gradient is rounding noise, which Adam would magnify.
    for network in [agent.actor, agent.critics] * (not is_flash):
        network.input_norm.bias.requires_grad_(False)
    Reference(agent).check(agent, step)


def test_tqc():
    def step(ref, nets, count):
        a2, log_prob = squashed_sample(nets.actor(ref.s2))
        pool = torch.cat(list(nets.target_critics(ref.s2, a2)), 1).sort(1).values[:, :-10]
        target = (ref.r + ref.discount * (pool - nets.log_alpha.exp() * log_prob)).detach()
        quantiles = nets.critics(ref.s, ref.a)
        ref.td_error = (quantiles.detach().mean(2) - target.mean(1)).abs().amax(0)
        loss = 0
        for index in range(25):
            error = target - quantiles[:, :, index, None]
            huber = functional.huber_loss(error, torch.zeros_like(error), reduction="none")
            loss += (ref.w * ((2 * index + 1) / 50 - (error < 0).float()).abs() * huber).mean() / 25
        ref.descend("critics", loss)
        metrics = ref.soft_actor(nets.actor(ref.s), lambda a: nets.critics(ref.s, a).mean((0, 2))[:, None])
        ref.track("critics", 0.1)
        return metrics | {"q_loss": loss}

    agent = make_agent("tqc", "optim.target_update_polyak=0.9", "loss.alpha_init=0.5")
    Reference(agent).check(agent, step)


def test_a_projection_keeps_the_mass_on_an_atom_and_beyond_the_ends():
    projected = Atoms(5, 2).project(torch.tensor([[1.0, -9.0, 0.25]]), torch.tensor([[0.5, 0.1, 0.4]]))
    torch.testing.assert_close(projected, torch.tensor([[0.1, 0, 0.3, 0.6, 0]]))


def test_the_quantile_loss_is_least_at_the_quantiles():
    fractions = torch.tensor([0.1, 0.5, 0.8])
    quantiles = (1000 * fractions).requires_grad_()
    quantile_huber_loss(quantiles, torch.linspace(0, 1000, 1001), fractions).sum().backward()
    assert quantiles.grad.abs().max() < 1e-3


def test_flashsac_holds_its_noise_for_k_steps_with_a_chance_like_one_over_k_squared():
    agent = make_agent("flashsac")
    observation = torch.zeros(20_000, STATE)
    first, carry = agent.step(observation, None, agent.first_carry(20_000), exploring=True)
    still_held = torch.ones(20_000, dtype=torch.bool)
    noise = carry[:, :ACTIONS]
    weights = 1 / np.arange(1, 17) ** 2
    for steps in range(1, 17):
        action, carry = agent.step(observation, None, carry, exploring=True)
        still_held &= (carry[:, :ACTIONS] == noise).all(1)
        assert torch.equal(action[still_held], first[still_held])
        assert still_held.float().mean().item() == pytest.approx(
            weights[steps:].sum() / weights.sum(), abs=0.01
        )
    assert not still_held.any() and not has_memory(agent)


@pytest.mark.parametrize("as_tensors", [False, True])
@pytest.mark.parametrize(("name", "spike"), [("flashsac", 1), ("flashsac", -500), ("xqc", -500)])
def test_rewards_are_scaled_by_their_discounted_sums(name, spike, as_tensors):
    agent = make_agent(name, "optim.gamma=0.5")
    rewards = np.cos(np.arange(200, dtype=np.float32))
    rewards[50] = spike
    sums = [0.0]
    for reward in rewards:
        sums.append(0.5 * sums[-1] + reward)
    for part in rewards.reshape(4, 1, 50, 1):
        arrays = part, np.zeros_like(part, bool)
        agent.normalizer.observe_rewards(*map(torch.from_numpy, arrays) if as_tensors else arrays)

    scale = max(np.std(sums[1:]), np.abs(sums).max() / 5 * (name == "flashsac"))
    assert agent.normalizer.reward(torch.ones(1)).item() == pytest.approx(1 / scale, rel=1e-4)


@pytest.mark.parametrize(("name", "last_rate"), [("flashsac", 1.5e-4), ("xqc", 3e-5)])
def test_the_rate_ends_at_the_papers(name, last_rate):
    with open_loop(name, "env.name=Pendulum-v1") as loop:
        loop.advance_schedules(loop.total_steps)
        assert loop.agent.critic_optim.lr.item() == pytest.approx(last_rate)


@pytest.mark.parametrize(
    ("name", "setting", "message"),
    [
        ("flashsac", "network.hidden_sizes=[64,32]", "equal widths"),
        ("flashsac", "network.critic_hidden_sizes=[]", "one or more"),
        ("tqc", "loss.dropped_quantiles=25", "less than loss.num_quantiles"),
    ],
)
def test_impossible_settings_are_refused(name, setting, message):
    with pytest.raises(UserError, match=message):
        compose(name, setting)
