"""CQL, IQL and TD3+BC against a second, plain statement of each paper."""

import math

import pytest
import torch
from helpers import open_loop
from reference import ACTIONS, ROWS, Reference, dataset_of, make_agent, squashed_sample
from torch import distributions


def lagrange_step(ref, penalties, threshold):
    """The critics' term, after the multiplier's own step of ascent."""
    log_multiplier = ref.nets.penalty.log_multiplier
    before = log_multiplier.exp().detach()
    ref.descend(
        "penalty", -sum(log_multiplier.exp() * (p.detach() - threshold) for p in penalties) / len(penalties)
    )
    return sum(before * (p - threshold) for p in penalties)


@pytest.mark.parametrize(("lagrange", "entropy_backup"), [(False, False), (True, True)])
def test_cql(lagrange, entropy_backup):
    def ten_actions(outputs):
        normal = distributions.Normal(outputs[:, :ACTIONS], outputs[:, ACTIONS:].clamp(-20, 2).exp())
        policy = distributions.TransformedDistribution(normal, distributions.TanhTransform(cache_size=1))
        actions = policy.rsample((10,))
        return list(
            zip(actions.detach(), policy.log_prob(actions).sum(-1, keepdim=True).detach(), strict=True)
        )

    def step(ref, nets, count):
        a2, log_prob = squashed_sample(nets.actor(ref.s2))
        next_value = (
            torch.min(*nets.target_critics(ref.s2, a2)) - entropy_backup * nets.log_alpha.exp() * log_prob
        )
        q = nets.critics(ref.s, ref.a)
        td_loss = ref.squared_errors(q, next_value)
        thirty = [(action, ACTIONS * math.log(0.5)) for action in 2 * torch.rand(10, ROWS, ACTIONS) - 1]
        thirty += ten_actions(nets.actor(ref.s)) + ten_actions(nets.actor(ref.s2))
        total = sum(((nets.critics(ref.s, action) - density) / 2).exp() for action, density in thirty)
        gaps = [(ref.w * gap).mean() for gap in 2 * total.log() - q]
        penalties = [5 * gap for gap in gaps]
        ref.descend("critics", td_loss + (lagrange_step(ref, penalties, 10) if lagrange else sum(penalties)))
        ref.track("critics", 0.1)

        outputs = nets.actor(ref.s)
        normal = distributions.Normal(outputs[:, :ACTIONS], outputs[:, ACTIONS:].exp())
        likelihood = (normal.log_prob(ref.a.atanh()) - (1 - ref.a**2).log()).sum(1, keepdim=True)
        goal = (
            (lambda action: likelihood)
            if count <= 2
            else lambda action: torch.min(*nets.critics(ref.s, action))
        )
        return ref.soft_actor(outputs, goal) | {"q_loss": td_loss, "cql_gap": sum(gaps) / 2}

    keys = ["loss.num_random=10", "loss.temperature=2", "loss.cloning_steps=2", "optim.actor_lr_ratio=1"]
    keys += [f"loss.with_lagrange={lagrange}", f"loss.deterministic_backup={not entropy_backup}"]
    agent = make_agent("cql_offline", "optim.target_update_polyak=0.9", *keys)
    Reference(agent).check(agent, step, updates=4)


@pytest.mark.parametrize("lagrange", [False, True])
def test_discrete_cql(lagrange):
    def step(ref, nets, count):
        values = nets.network(ref.s)
        target = ref.r + ref.discount * nets.target_network(ref.s2).amax(1, keepdim=True)
        error = (values.gather(1, ref.a) - target).abs()
        ref.td_error = error.detach()[:, 0]
        td_loss = (ref.w * torch.where(error < 1, error**2 / 2, error - 0.5)).mean()
        gap = -(ref.w * values.softmax(1).gather(1, ref.a).log()).mean()
        ref.descend("network", td_loss + (lagrange_step(ref, [3 * gap], 0.5) if lagrange else 3 * gap))
        return {"q_loss": td_loss, "cql_gap": gap}

    agent = make_agent("discrete_cql_offline", "loss.cql_weight=3", f"loss.with_lagrange={lagrange}")
    Reference(agent).check(agent, step)


def test_iql():
    def step(ref, nets, count):
        q = torch.min(*nets.target_critics(ref.s, ref.a))
        error = q - nets.value(ref.s)
        value_loss = (ref.w * (0.7 - (error < 0).float()).abs() * error**2).mean()
        ref.descend("value", value_loss)
        weight = (30 * (q - nets.value(ref.s))).exp().clamp(max=100).detach()
        policy = distributions.Normal(nets.actor(ref.s).tanh(), nets.log_std.exp())
        actor_loss = -(ref.w * weight * policy.log_prob(ref.a).sum(1, keepdim=True)).mean()
        nets.actor_and_std = torch.nn.ParameterList([*nets.actor.parameters(), nets.log_std])
        ref.descend("actor_and_std", actor_loss)
        del nets.actor_and_std
        ref.r = 2 * ref.r - 1
        q_loss = ref.squared_errors(nets.critics(ref.s, ref.a), nets.value(ref.s2))
        ref.descend("critics", q_loss)
        ref.track("critics", 0.1)
        return {"value_loss": value_loss, "actor_loss": actor_loss, "q_loss": q_loss}

    agent = make_agent(
        "iql_offline", "optim.target_update_polyak=0.9", "loss.temperature=30", "loss.reward_shift=-1"
    )
    agent.study(dataset_of([[100, 200], [-200]]))  # Returns 500 apart, so rewards are doubled.
    Reference(agent).check(agent, step, updates=3)


def test_only_iqls_actor_follows_a_cosine():
    with open_loop("iql_offline", "optim.lr=1e-3") as loop:
        while loop.step <= 64:
            loop.iterate()
        rates = [
            optim.lr.item()
            for optim in (loop.agent.actor_optim, loop.agent.value_optim, loop.agent.critic_optim)
        ]
    assert rates == pytest.approx([1e-3 * math.cos(math.pi / 8) ** 2, 1e-3, 1e-3])


def test_td3_bc():
    def step(ref, nets, count):
        a2 = (nets.target_actor(ref.s2).tanh() + (0.2 * torch.randn(ROWS, ACTIONS)).clamp(-0.5, 0.5)).clamp(
            -1, 1
        )
        loss = ref.squared_errors(nets.critics(ref.s, ref.a), torch.min(*nets.target_critics(ref.s2, a2)))
        ref.descend("critics", loss)
        if count % 2:
            return {"q_loss": loss}
        action = nets.actor(ref.s).tanh()
        q = nets.critics(ref.s, action)[0]
        actor_loss = -2.5 / q.abs().mean().item() * q.mean() + torch.nn.functional.mse_loss(action, ref.a)
        ref.descend("actor", actor_loss)
        ref.track("actor", 0.1)
        ref.track("critics", 0.1)
        return {"q_loss": loss, "actor_loss": actor_loss}

    agent = make_agent("td3_bc", "optim.target_update_polyak=0.9")
    Reference(agent).check(agent, step)
