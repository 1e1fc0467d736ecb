"""The decision transformers: their windows, their network, their losses and how they act."""

import copy

import numpy as np
import pytest
import torch
from reference import ACTIONS, STATE, dataset_of, make_agent
from torch import distributions, nn

from sotarl.common.batches.episodes import EpisodeReplay, EpisodeWindows

RAW = ["env.normalize_observation=false", "network.dropout=0", "network.context=3", "optim.batch_size=400"]


def agent_and_episodes(name, rewards, *overrides):
    agent = make_agent(name, *RAW, *["network.acting_context=3"] * (name == "online_dt"), *overrides)
    agent.study(dataset := dataset_of(rewards))
    episodes_type = EpisodeReplay if name == "online_dt" else EpisodeWindows
    return agent, episodes_type(agent.cfg, agent, dataset)


def windows(episodes, key="return_to_go"):
    """Each distinct window, with None for its padding."""
    batch = episodes.sample()
    rows = zip(batch[key].reshape(batch.shape).tolist(), batch["mask"].tolist(), strict=True)
    return [tuple(value if real else None for value, real in zip(*row, strict=True)) for row in rows]


def test_windows_hold_returns_to_go_and_are_padded_on_the_left():
    _, episodes = agent_and_episodes("dt", [[2, 3, 5], [7]])
    drawn = windows(episodes)
    assert set(drawn) == {(10, 8, 5), (None, 8, 5), (None, None, 5), (None, None, 7)}
    assert drawn.count((None, None, 7)) == pytest.approx(100, abs=30)  # In proportion to length.
    assert set(windows(episodes, "timestep")) == {(0, 1, 2), (None, 1, 2), (None, None, 2), (None, None, 0)}


def test_collected_episodes_are_relabelled_and_push_out_the_worst_and_then_the_oldest():
    _, episodes = agent_and_episodes(
        "online_dt", [[9], [1], [5]], "replay_buffer.num_episodes=3", "replay_buffer.size=4"
    )

    def play(*rewards):
        for count, reward in enumerate(rewards, 1):
            step = {"observation": np.zeros((1, 1, STATE), "f"), "action": np.zeros((1, 1, ACTIONS), "f")}
            after = {
                ("next", "reward"): np.full((1, 1, 1), reward, "f"),
                ("next", "done"): np.full((1, 1, 1), count == len(rewards)),
            }
            episodes.add(step | after)
        return {value for window in windows(episodes) for value in window} - {None}

    assert play(20) == {5, 9, 20}
    assert play(30, 40) == {9, 20, 70, 40}
    assert play(50, 60) == {70, 40, 110, 60}  # The steps no longer fit, so two episodes go.


@pytest.mark.parametrize("scale", ["10", "null"])
def test_acting_sees_what_training_sees(scale):
    agent, episodes = agent_and_episodes("dt", [[2, 3, 5, 0]], f"loss.return_scale={scale}")
    seen = []
    carry = agent.first_carry(1)
    actions = []
    agent.actor.register_forward_pre_hook(
        lambda _, arguments: seen.append(arguments[0][0].flatten().tolist())
    )
    for row, reward in enumerate([0.0, 2, 3, 5]):
        action, carry = agent.step(torch.full((1, STATE), float(row)), torch.tensor([[reward]]), carry)
        actions.append(action)
    assert seen[2] == pytest.approx([1, 0.8, 0.5]) and seen[3] == pytest.approx([0.8, 0.5, 0])

    batch = episodes.sample()
    actions = torch.cat(actions)
    for start, steps in ((0, slice(0, 3)), (1, slice(2, 3))):
        window = batch[(batch["timestep"][:, 0] == start) & batch["mask"][:, 0]][:1]
        window["action"] = actions[None, start : start + 3]
        torch.testing.assert_close(agent.predict(window).tanh()[0, steps], actions[start : start + 3][steps])


def torch_layer(block, heads):
    width, inner = block.widen.weight.shape
    layer = nn.TransformerEncoderLayer(width, heads, inner, dropout=0, batch_first=True, norm_first=True)
    attention = [block.query, block.key_and_value]
    layer.self_attn.in_proj_weight.data = torch.cat([part.weight for part in attention], 1).T
    layer.self_attn.in_proj_bias.data = torch.cat([part.bias[0] for part in attention])
    for theirs, ours in (
        (layer.self_attn.out_proj, block.mix),
        (layer.linear1, block.widen),
        (layer.linear2, block.narrow),
    ):
        theirs.weight.data = ours.weight.T
        theirs.bias.data = ours.bias[0]
    layer.norm1 = block.attention_norm
    layer.norm2 = block.mlp_norm
    return layer


def test_the_loss_is_that_of_torchs_transformer_on_unpadded_windows():
    agent, episodes = agent_and_episodes("dt", [[2, 3, 5, 1], [7]], "network.heads=2", "optim.batch_size=12")
    network = agent.actor
    batch = episodes.sample()
    errors = []
    for parameter in network.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    for window in batch:
        real = window[window["mask"]]
        parts = real["return_to_go"] / 1000, real["observation"], real["action"]
        embedded = [
            embed(part) + network.timesteps(real["timestep"])
            for embed, part in zip(network.embeddings, parts, strict=True)
        ]
        x = network.first_norm(
            torch.stack([tokens[step] for step in range(len(real)) for tokens in embedded])
        )
        for block in network.blocks:
            x = torch_layer(block, 2)(x, nn.Transformer.generate_square_subsequent_mask(len(x)))
        errors.append(network.head(network.last_norm(x))[1::3].tanh() - real["action"])
    assert not batch["mask"].all()
    torch.testing.assert_close(agent.update(batch)["action_loss"], torch.cat(errors).square().mean())


def test_dt_steps_as_torchs_adamw_with_a_warm_up_and_a_clip():
    agent, episodes = agent_and_episodes(
        "dt", [[2, 3, 5, 1]], "optim.weight_decay=0.5", "optim.warmup_steps=3"
    )
    twin = copy.deepcopy(agent)
    optimizer = torch.optim.AdamW(twin.actor.parameters(), weight_decay=0.5)
    for rate in (1 / 3, 2 / 3, 1, 1):
        agent.update(batch := episodes.sample())
        optimizer.zero_grad()
        (twin.predict(batch).tanh() - batch["action"])[batch["mask"]].square().mean().backward()
        nn.utils.clip_grad_norm_(twin.actor.parameters(), 0.25)
        optimizer.param_groups[0]["lr"] = 1e-2 * rate
        optimizer.step()
    torch.testing.assert_close(agent.predict(batch), twin.predict(batch), rtol=0, atol=1e-3)


def test_online_dts_loss_temperature_and_lamb_step():
    agent, episodes = agent_and_episodes(
        "online_dt", [[2, 3, 5, 1]], "optim.warmup_steps=0", "optim.temperature_lr=0.1"
    )
    twin = copy.deepcopy(agent)
    batch = episodes.sample()
    with torch.random.fork_rng():
        found = agent.update(batch)
    mean, spread = twin.predict(batch).chunk(2, -1)
    normal = distributions.Normal(mean, (-5 + 7 * (spread.tanh() + 1) / 2).exp())
    policy = distributions.TransformedDistribution(normal, distributions.TanhTransform(cache_size=1))
    entropy = -policy.log_prob(policy.rsample()).sum(-1)[batch["mask"]].mean()
    surprise = -policy.log_prob(batch["action"]).sum(-1)[batch["mask"]].mean()
    torch.testing.assert_close(
        [found["action_loss"], found["entropy"]], [surprise, entropy], rtol=1e-3, atol=1e-3
    )
    assert (agent.log_temperature - twin.log_temperature).item() == pytest.approx(
        -0.1 * np.sign(entropy.item() + ACTIONS), abs=1e-4
    )

    before = twin.actor.head.weight
    after = agent.actor.head.weight
    (gradient,) = torch.autograd.grad(surprise - 0.1 * entropy, before)
    assert (after - before).norm().item() == pytest.approx(1e-2 * before.norm().item(), rel=1e-4)
    assert torch.equal((after - before).sign(), -gradient.sign())


@pytest.mark.parametrize(("target", "explored"), [(3600, 7200), (-200, -100)])
def test_online_dt_explores_with_a_better_return_than_it_is_tested_with(target, explored):
    agent = make_agent("online_dt", f"loss.target_return={target}")
    assert (agent.target_return(False), agent.target_return(True)) == (target, explored)
