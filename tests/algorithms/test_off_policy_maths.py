"""Whole updates against a second, plain statement of each paper, on torch.distributions and torch.optim."""

import copy
import math

import pytest
import torch
from helpers import compose
from tensordict import TensorDict
from torch import distributions

from sotarl.common.run.scripts import Script
from sotarl.common.spec import ActionSpec, ObservationSpec, Part, Spec

ROWS, STATE, ACTIONS = 16, 5, 3


def make_agent(name, *overrides):
    agent_type = Script(name).load()
    if "continuous" in agent_type.action_kinds:
        action = ActionSpec(kind="continuous", shape=(3,), dtype="float32", low=(-1,) * 3, high=(1,) * 3)
    else:
        action = ActionSpec(kind="discrete", shape=(), dtype="int64", low=(0,), high=(ACTIONS - 1,))
    spec = Spec(observation=ObservationSpec(parts=[Part(kind="values", shape=(STATE,))]), action=action)
    torch.manual_seed(0)
    agent = agent_type(compose(name, "optim.lr=1e-2", *overrides), spec)
    for key, parameter in agent.named_parameters():
        if key.startswith("target"):  # Or using the wrong copy would go unseen.
            parameter += 0.1 * torch.randn_like(parameter)
    return agent


class Reference:
    """Works on its own copy of an agent's networks. `step` returns the metrics that it checks."""

    def __init__(self, agent):
        self.nets, self.optimizers = copy.deepcopy(agent), {}

    def descend(self, name, loss, lr=1e-2, **options):
        owner = getattr(self.nets, name)
        parameters = [owner] if isinstance(owner, torch.Tensor) else list(owner.parameters())
        optimizer = self.optimizers.setdefault(name, torch.optim.Adam(parameters, lr, **options))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    @torch.no_grad()
    def track(self, name, tau):
        pairs = getattr(self.nets, f"target_{name}").parameters(), getattr(self.nets, name).parameters()
        for target, source in zip(*pairs, strict=True):
            target.copy_(tau * source + (1 - tau) * target)

    def check(self, agent, step, updates=6):
        for count in range(1, updates + 1):
            self.s, self.s2, self.a = (
                torch.randn(ROWS, STATE),
                torch.randn(ROWS, STATE),
                agent.spec.action.random(ROWS),
            )
            self.r, self.w = 3 * torch.randn(ROWS, 1), torch.rand(ROWS, 1)
            self.discount = 0.9 * (torch.rand(ROWS, 1) > 0.3)
            rows = {"observation": self.s, "action": self.a, "discount": self.discount, "weight": self.w}
            batch = TensorDict(rows | {"next": {"observation": self.s2, "reward": self.r}}, [ROWS])
            with torch.random.fork_rng():
                found = agent.update(batch)
                if agent.delay and count % agent.delay == 0:
                    found |= agent.delayed_update(batch)
            for key, value in step(self, self.nets, count).items():
                torch.testing.assert_close(found[key], value, rtol=1e-3, atol=1e-4, msg=key)
            torch.testing.assert_close(batch["td_error"], self.td_error, rtol=1e-3, atol=1e-3)
        ours, theirs = dict(agent.named_parameters()), dict(self.nets.named_parameters())
        torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-3)

    def squared_errors(self, q_values, next_value):
        errors = [q - (self.r + self.discount * next_value.detach()) for q in q_values]
        self.td_error = torch.cat(errors, 1).detach().abs().amax(1)
        return sum((self.w * error**2).mean() for error in errors)

    def soft_actor(self, outputs, q_of, **adam):
        action, log_prob = squashed_sample(outputs)
        loss = (self.nets.log_alpha.exp().detach() * log_prob - q_of(action)).mean()
        self.descend("actor", loss, **adam)
        alpha_loss = -(self.nets.log_alpha * (log_prob.detach() - ACTIONS)).mean()
        self.descend("log_alpha", alpha_loss)
        return {"actor_loss": loss, "alpha_loss": alpha_loss}


def squashed_sample(outputs):
    normal = distributions.Normal(outputs[:, :ACTIONS], outputs[:, ACTIONS:].clamp(-20, 2).exp())
    policy = distributions.TransformedDistribution(normal, distributions.TanhTransform(cache_size=1))
    action = policy.rsample()
    return action, policy.log_prob(action).sum(1, keepdim=True)


def test_sac():
    def step(ref, nets, count):
        a2, log_prob = squashed_sample(nets.actor(ref.s2))
        next_value = torch.min(*nets.target_critics(ref.s2, a2)) - nets.log_alpha.exp() * log_prob
        loss = ref.squared_errors(nets.critics(ref.s, ref.a), next_value) / 2
        ref.descend("critics", loss)
        metrics = ref.soft_actor(nets.actor(ref.s), lambda action: torch.min(*nets.critics(ref.s, action)))
        ref.track("critics", 0.1)
        return metrics | {"q_loss": loss}

    agent = make_agent("sac", "optim.target_update_polyak=0.9", "loss.alpha_init=0.5")
    Reference(agent).check(agent, step)


def test_redq():
    def step(ref, nets, count):
        a2, log_prob = squashed_sample(nets.actor(ref.s2))
        first, second = torch.rand(10).argsort()[:2]
        next_q = nets.target_critics(ref.s2, a2)
        next_value = torch.min(next_q[first], next_q[second]) - nets.log_alpha.exp() * log_prob
        loss = ref.squared_errors(nets.critics(ref.s, ref.a), next_value) / 2
        ref.descend("critics", loss)
        ref.track("critics", 0.1)
        if count % 3:
            return {"q_loss": loss}
        return ref.soft_actor(nets.actor(ref.s), lambda action: sum(nets.critics(ref.s, action)) / 10)

    agent = make_agent("redq", "optim.target_update_polyak=0.9", "optim.utd_ratio=3")
    Reference(agent).check(agent, step)


def test_crossq():
    def step(ref, nets, count):
        a2, log_prob = squashed_sample(nets.actor(ref.s2, train=False))
        joint = nets.critics(torch.cat([ref.s, ref.s2]), torch.cat([ref.a, a2.detach()]), train=True)
        next_value = torch.min(*joint[:, ROWS:]) - nets.log_alpha.exp() * log_prob
        loss = ref.squared_errors(joint[:, :ROWS], next_value) / 2
        ref.descend("critics", loss, betas=(0.5, 0.999))
        if count % 3:
            return {"q_loss": loss}
        outputs = nets.actor(ref.s, train=True)
        return ref.soft_actor(
            outputs, lambda a: torch.min(*nets.critics(ref.s, a, train=False)), betas=(0.5, 0.999)
        )

    agent = make_agent("crossq", "network.activation=tanh", "network.renorm_warmup=3")
    assert not any("target" in name for name in agent.state_dict())
    Reference(agent).check(agent, step)


def test_discrete_sac():
    def step(ref, nets, count):
        alpha, p2 = nets.log_alpha.exp().detach(), nets.actor(ref.s2).softmax(1)
        next_value = (p2 * (torch.min(*nets.target_critics(ref.s2)) - alpha * p2.log())).sum(1, keepdim=True)
        loss = ref.squared_errors([q.gather(1, ref.a) for q in nets.critics(ref.s)], next_value) / 2
        ref.descend("critics", loss, eps=1e-4)
        p = nets.actor(ref.s).softmax(1)
        actor_loss = (p * (alpha * p.log() - torch.min(*nets.critics(ref.s)))).sum(1).mean()
        ref.descend("actor", actor_loss, eps=1e-4)
        gap = (p * (p.log() + 0.98 * math.log(ACTIONS))).sum(1).mean().detach()
        alpha_loss = -nets.log_alpha * gap
        ref.descend("log_alpha", alpha_loss, eps=1e-4)
        ref.track("critics", float(count % 4 == 0))
        return {"q_loss": loss, "actor_loss": actor_loss, "alpha_loss": alpha_loss}

    agent = make_agent("discrete_sac", "optim.target_update_interval=4")
    Reference(agent).check(agent, step)


def test_td3():
    def step(ref, nets, count):
        noise = (0.8 * torch.randn(ROWS, ACTIONS)).clamp(-0.9, 0.9)
        a2 = (nets.target_actor(ref.s2).tanh() + noise).clamp(-1, 1)
        loss = ref.squared_errors(nets.critics(ref.s, ref.a), torch.min(*nets.target_critics(ref.s2, a2)))
        ref.descend("critics", loss)
        if count % 2:
            return {"q_loss": loss}
        actor_loss = -nets.critics(ref.s, nets.actor(ref.s).tanh())[0].mean()
        ref.descend("actor", actor_loss)
        ref.track("actor", 0.1)
        ref.track("critics", 0.1)
        return {"q_loss": loss, "actor_loss": actor_loss}

    agent = make_agent(
        "td3", "optim.target_update_polyak=0.9", "loss.policy_noise=0.8", "loss.noise_clip=0.9"
    )
    Reference(agent).check(agent, step)


def test_ddpg():
    def step(ref, nets, count):
        next_value = nets.target_critic(ref.s2, nets.target_actor(ref.s2).tanh())
        loss = ref.squared_errors([nets.critic(ref.s, ref.a)], next_value)
        ref.descend("critic", loss, weight_decay=1e-2)
        actor_loss = -nets.critic(ref.s, nets.actor(ref.s).tanh()).mean()
        ref.descend("actor", actor_loss, lr=1e-3)
        ref.track("actor", 0.1)
        ref.track("critic", 0.1)
        return {"q_loss": loss, "actor_loss": actor_loss}

    agent = make_agent("ddpg", "optim.target_update_polyak=0.9")
    assert [len(layer.weight) for layer in agent.critic.layers] == [STATE, 32 + ACTIONS, 32]
    Reference(agent).check(agent, step)


def test_ddpg_noise_is_correlated_within_an_episode_of_one_env():
    agent = make_agent("ddpg", "collector.env_per_collector=2", "loss.exploration_noise=0.01")
    observation = torch.zeros(2, STATE)
    torch.manual_seed(0)
    first, second = 0.01 * torch.randn(2, ACTIONS), 0.01 * torch.randn(2, ACTIONS)
    torch.manual_seed(0)
    agent.explore(observation)
    agent.end_episodes(torch.tensor([True, False]))
    noise = agent.explore(observation) - agent.act(observation)
    torch.testing.assert_close(noise, torch.stack([second[0], 0.85 * first[1] + second[1]]))


@pytest.mark.parametrize(("double", "dueling"), [(False, False), (True, False), (True, True)])
def test_dqn(double, dueling):
    def q_values(network, observation):
        out = network(observation)
        return out[:, :1] + out[:, 1:] - out[:, 1:].mean(1, keepdim=True) if dueling else out

    def step(ref, nets, count):
        best = q_values(nets.network if double else nets.target_network, ref.s2).argmax(1, keepdim=True)
        target = ref.r + ref.discount * q_values(nets.target_network, ref.s2).gather(1, best)
        error = (q_values(nets.network, ref.s).gather(1, ref.a) - target).abs()
        ref.td_error = error.detach()[:, 0]
        loss = (ref.w * torch.where(error < 1, error**2 / 2, error - 0.5)).mean()
        ref.descend("network", loss)
        ref.track("network", float(count % 4 == 0))
        return {"q_loss": loss}

    agent = make_agent(
        "dqn", f"loss.double={double}", f"network.dueling={dueling}", "optim.target_update_interval=4"
    )
    Reference(agent).check(agent, step)


@pytest.mark.parametrize(("frames", "epsilon"), [(0, 1), (500, 0.55), (5000, 0.1)])
def test_dqn_explores_on_a_schedule_in_frames(frames, epsilon):
    agent = make_agent("dqn", "loss.annealing_frames=1000", "loss.eps_end=0.1")
    agent.frames.fill_(frames)
    observation = torch.zeros(20_000, STATE)
    off_greedy = (agent.explore(observation) != agent.act(observation)).float().mean()
    assert off_greedy.item() == pytest.approx(epsilon * (ACTIONS - 1) / ACTIONS, abs=0.015)
