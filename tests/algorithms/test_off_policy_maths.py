"""Whole updates against a second, plain statement of each paper, on torch.distributions and torch.optim."""

import math

import pytest
import torch
from reference import ACTIONS, ROWS, STATE, Reference, make_agent, squashed_sample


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
        alpha = nets.log_alpha.exp().detach()
        p2 = nets.actor(ref.s2).softmax(1)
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
    first = 0.01 * torch.randn(2, ACTIONS)
    second = 0.01 * torch.randn(2, ACTIONS)
    torch.manual_seed(0)
    _, carry = agent.step(observation, None, agent.first_carry(2), exploring=True)
    carry[0] = 0  # As the collector does when the episode ends.
    noise = agent.step(observation, None, carry, exploring=True)[0] - agent.act(observation)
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
