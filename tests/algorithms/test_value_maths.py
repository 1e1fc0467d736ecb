"""PQN's and Rainbow's updates, against a second, plain statement of each."""

import copy
import math

import pytest
import torch
from helpers import TESTS, compose, open_loop
from reference import ACTIONS, ROWS, STATE, Reference, make_agent
from tensordict import TensorDict
from torch.nn import functional

from sotarl.common.errors import UserError

QUANTILES = 5
STRICT = ["env.name=task_envs:Strict", "env.action_mask=true"]
PARTS = ("network.implicit_quantiles", "loss.munchausen", "network.noisy", "network.dueling")


def pqn_q(network, x):
    *hidden, head = network.layers
    for layer in hidden:
        x = x @ layer.weight + layer.bias
        x = functional.layer_norm(x, x.shape[-1:], layer.norm.weight[0], layer.norm.bias[0]).relu()
    return x @ head.weight + head.bias


@pytest.mark.parametrize("td_lambda", [0, 0.65, 1])
def test_pqns_returns_follow_the_formula_through_both_kinds_of_end(td_lambda):
    agent = make_agent("pqn", f"loss.td_lambda={td_lambda}", "optim.gamma=0.9")
    steps = 7
    terminated = torch.zeros(2, steps, 1, dtype=torch.bool)
    terminated[0, 2] = True
    done = terminated.clone()
    done[1, 4] = True
    after = {"observation": torch.randn(2, steps, STATE), "reward": torch.randn(2, steps, 1)}
    rollout = TensorDict({"next": after | {"done": done, "terminated": terminated}}, [2, steps])

    expected = torch.zeros(2, steps, 1)
    for env in range(2):
        for step in reversed(range(steps)):
            future = pqn_q(agent.network, after["observation"][env, step]).max()
            if terminated[env, step]:
                future = 0
            elif not done[env, step] and step + 1 < steps:
                future = (1 - td_lambda) * future + td_lambda * expected[env, step + 1]
            expected[env, step] = after["reward"][env, step] + 0.9 * future
    torch.testing.assert_close(agent.targets(rollout)["q_target"], expected)


def test_pqns_update_is_clipped_radam_on_half_the_squared_error():
    agent = make_agent("pqn", "optim.max_grad_norm=2")
    network = copy.deepcopy(agent.network)
    optimizer = torch.optim.RAdam(network.parameters(), 1e-2)
    for _ in range(12):  # RAdam starts to adapt at its sixth step.
        rows = {"observation": torch.randn(ROWS, STATE), "action": agent.spec.action.random(ROWS)}
        target = 3 * torch.randn(ROWS, 1)
        found = agent.update(TensorDict(rows | {"q_target": target}, [ROWS]))
        loss = functional.mse_loss(pqn_q(network, rows["observation"]).gather(1, rows["action"]), target) / 2
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 2)
        optimizer.step()
        torch.testing.assert_close(found["q_loss"], loss)
    torch.testing.assert_close(agent.network.state_dict(), network.state_dict(), rtol=0, atol=1e-5)


def noisy_layer(layer, noise, x):
    inputs = len(layer.weight)
    draws = torch.randn(sum(layer.weight.shape))
    scaled = draws.sign() * draws.abs() ** 0.5
    deviation = ((x * scaled[:inputs]) @ noise.weight_spread + noise.bias_spread) * scaled[inputs:]
    return x @ layer.weight + layer.bias + deviation


def rainbow_quantiles(network, observation, on):
    """[rows, quantiles, actions], and the fractions [rows, quantiles]."""

    def stream(mlp, x):
        if "network.noisy" not in on:
            return mlp.head(mlp.hidden[0](x).relu())
        return noisy_layer(mlp.head, mlp.noises[1], noisy_layer(mlp.hidden[0], mlp.noises[0], x).relu())

    fractions = torch.rand(QUANTILES, ROWS).T
    features = network.shared[0](observation).relu()[:, None]
    if "network.implicit_quantiles" in on:
        cosines = torch.stack([torch.cos(math.pi * index * fractions) for index in range(64)], -1)
        features = features * network.embedding.layer(cosines).relu()
    quantiles = stream(network.advantage, features)
    if "network.dueling" in on:
        quantiles = quantiles - quantiles.mean(2, keepdim=True) + stream(network.value, features)
    return quantiles, fractions


def of_action(quantiles, action):
    return quantiles[torch.arange(ROWS), :, action.flatten()]


@pytest.mark.parametrize(
    "on",
    [
        PARTS,
        *(tuple(part for part in PARTS if part != off) for off in PARTS),
        ("network.implicit_quantiles", "network.noisy", "loss.double"),
        (),
    ],
    ids=lambda on: "+".join(part.partition(".")[2] for part in on),
)
def test_rainbow_with_each_part_off(on):
    def targets(ref, nets, online):
        following, _ = rainbow_quantiles(nets.target_network, ref.s2, on)
        if "loss.munchausen" not in on:
            chooser = rainbow_quantiles(nets.network, ref.s2, on)[0] if "loss.double" in on else following
            return ref.r + ref.discount * of_action(following, chooser.mean(1).argmax(1))
        log_policy = (online.mean(1) / 0.03).log_softmax(1).gather(1, ref.a)
        next_log_policy = (following.mean(1, keepdim=True) / 0.03).log_softmax(2)
        soft_value = (next_log_policy.exp() * (following - 0.03 * next_log_policy)).sum(2)
        return ref.r + 0.9 * (0.03 * log_policy).clip(-1, 0) + ref.discount * soft_value

    def step(ref, nets, count):
        online, fractions = rainbow_quantiles(nets.network, ref.s, on)
        with torch.no_grad():
            target = targets(ref, nets, online)
        errors = target[:, None, :] - of_action(online, ref.a)[:, :, None]
        losses = torch.where(errors.abs() < 1, errors**2 / 2, errors.abs() - 0.5)
        if "network.implicit_quantiles" in on:
            losses = losses * (fractions[:, :, None] - (errors < 0).float()).abs()
        loss = (ref.w[:, 0] * losses.mean(2).sum(1)).mean()
        ref.td_error = errors.detach().abs().mean((1, 2))
        ref.descend("network", loss, eps=0.005 / 256)
        ref.track("network", float(count % 4 == 0))
        return {"q_loss": loss}

    switches = [f"{part}={part in on}" for part in (*PARTS, "loss.double")]
    sizes = [f"loss.num_quantiles={QUANTILES}", "optim.batch_size=256", "optim.target_update_interval=4"]
    agent = make_agent("rainbow", *switches, *sizes, "optim.max_grad_norm=null")
    with torch.no_grad():  # One action is then so much worse that the Munchausen bonus clips.
        agent.network.advantage.head.bias[0, 0] -= 2
    Reference(agent).check(agent, step)


def test_rainbow_learns_the_quantiles_of_a_reward():
    """With rewards this large, the Huber threshold barely biases them."""
    agent = make_agent("rainbow", "loss.munchausen=false", "network.noisy=false", "optim.lr=2e-2")
    observation = torch.ones(64, STATE)
    rows = {"observation": observation, "action": torch.zeros(64, 1, dtype=torch.long)}
    rows |= {"discount": torch.zeros(64, 1), "weight": torch.ones(64, 1)}
    for _ in range(150):
        after = {"observation": observation, "reward": 40 * torch.rand(64, 1)}
        agent.update(TensorDict(rows | {"next": after}, [64]))
    quantiles = agent.network(observation[:1], torch.tensor([0.2, 0.5, 0.8]).view(3, 1, 1), with_noise=False)
    assert quantiles[:, 0, 0].tolist() == pytest.approx([8, 20, 32], abs=4)


def test_rainbow_explores_by_noise_alone_once_epsilon_stops():
    agent = make_agent("rainbow", "loss.eps_end=0.5", "loss.eps_stop_frames=1000")
    observation = torch.randn(50, STATE)
    agent.frames.fill_(999)
    assert agent.epsilon == 0.5
    agent.frames.fill_(1000)
    assert agent.epsilon == 0
    assert len({agent.explore(observation)[0].item() for _ in range(60)}) == ACTIONS
    assert torch.equal(agent.act(observation), agent.act(observation))

    without_noise = make_agent("rainbow", "loss.eps_end=0.5", "loss.eps_stop_frames=0", "network.noisy=false")
    without_noise.frames.fill_(1000)
    assert without_noise.epsilon == 0.5


def test_double_and_munchausen_targets_are_refused_together():
    with pytest.raises(UserError, match=r"loss\.munchausen=false"):
        compose("rainbow", "loss.double=true")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("pqn", []),
        ("rainbow", []),
        ("rainbow", ["loss.munchausen=false"]),
        ("rainbow", ["loss.munchausen=false", "loss.double=true"]),
    ],
)
def test_a_next_value_counts_only_legal_actions(name, options, monkeypatch):
    monkeypatch.syspath_prepend(TESTS / "tasks")
    plain = ["network.dueling=false", "network.noisy=false"] * (name == "rainbow")
    with open_loop(name, *STRICT, *plain, *options) as loop:
        agent = loop.agent
        if name == "pqn":
            heads = [agent.network.layers[-1]]
        else:
            heads = [agent.network.advantage.head, agent.target_network.advantage.head]
        for head in heads:
            head.weight.data.zero_()
            head.bias.data[:] = torch.tensor([-1.0, -2, -3, 4])
        observations = torch.tensor([[0.0, 0, 0, 1, 1, 0], [0, 0, 1, 1, 1, 1]])
        if name == "pqn":
            values = agent.next_value(TensorDict({"next": {"observation": observations}}, [2]))
        else:
            values = agent.next_returns(observations).mean(0)
        assert values.flatten().tolist() == pytest.approx([-2, 4])
