"""The on-policy losses and targets against values worked out by hand, and how the loop feeds them."""

import math

import pytest
import torch
from helpers import open_loop
from tensordict import TensorDict

STEADY = ["env.name=tiny_envs:Steady-v0", "env.kwargs.discrete=true", "optim.gamma=0.5"]


def column(*values):
    return torch.tensor(values).unsqueeze(-1)


@torch.no_grad()
def make_agent(name, *overrides):
    """Whatever it sees, it takes action 0 with probability 0.75, and its value is 2."""
    with open_loop(name, *STEADY, *overrides) as loop:
        agent = loop.agent
    model = agent.model
    model.network.layers[-1].weight.zero_()
    model.network.layers[-1].bias.copy_(torch.tensor([0.75, 0.25]).log())
    if name != "reinforce":
        model.critic.layers[-1].weight.zero_()
        model.critic.layers[-1].bias.fill_(2)
    return agent


ENTROPY = -0.75 * math.log(0.75) - 0.25 * math.log(0.25)
# A step, a truncation, a termination, and a step that the rollout's end cuts off.
AFTER = {
    "observation": torch.zeros(4, 2),
    "reward": column(1.0, 2.0, 3.0, 4.0),
    "done": column(False, True, True, False),
    "terminated": column(False, False, True, False),
}
ROWS = {"observation": torch.zeros(4, 2), "action": column(0, 0, 1, 1)}
ROLLOUT = TensorDict(ROWS | {"next": AFTER}, [4]).unsqueeze(0)


@pytest.mark.parametrize(("name", "first_advantage"), [("ppo", 0.475), ("a2c", 0.5)])
def test_advantages(name, first_advantage):
    targets = make_agent(name).targets(ROLLOUT)  # The TD errors are 0, 1, 1 and 3.
    advantage = column(first_advantage, 1.0, 1.0, 3.0)
    torch.testing.assert_close(targets["advantage"][0], advantage)
    torch.testing.assert_close(targets["value_target"][0], advantage + 2)
    torch.testing.assert_close(targets["log_prob"][0], column(0.75, 0.75, 0.25, 0.25).log())


@pytest.mark.parametrize("clip_value", [False, True])
@pytest.mark.parametrize("normalize", [False, True])
def test_ppo_losses(normalize, clip_value):
    agent = make_agent("ppo", f"loss.normalize_advantage={normalize}", f"loss.clip_value={clip_value}")
    stored = {
        "log_prob": column(0.5, 0.5, 0.5, 0.5).log(),  # The ratios are 1.5, 1.5, 0.5 and 0.5.
        "advantage": column(1.0, -1.0, 1.0, -1.0) + 5 * normalize,
        "value": column(1.0, 1.0, 2.0, 2.0),
        "value_target": column(3.0, 0.0, 2.0, 4.0),
    }
    found = agent.update(TensorDict(ROWS | stored, [4]))

    scale = math.sqrt(3 / 4) if normalize else 1
    assert found["actor_loss"].item() == pytest.approx(-scale * (1.2 - 1.5 + 0.5 - 0.8) / 4, abs=1e-6)
    assert found["value_loss"].item() == pytest.approx(((1.8**2 if clip_value else 1) + 4 + 0 + 4) / 8)
    assert found["entropy"].item() == pytest.approx(ENTROPY)
    assert found["approx_kl"].item() == pytest.approx(-math.log(0.75) / 2)


def test_ppo_adds_its_terms_with_their_weights(monkeypatch):
    agent = make_agent("ppo", "loss.entropy_coeff=0.1", "loss.critic_coeff=0.3")
    losses = []
    monkeypatch.setattr(agent.optim, "minimize", losses.append)
    found = agent.update(ROLLOUT.copy().update(agent.targets(ROLLOUT))[0])
    torch.testing.assert_close(losses, [found["actor_loss"] + 0.3 * found["value_loss"] - 0.1 * ENTROPY])


def test_a2c_loss():
    stored = {"advantage": column(1.0, 2.0, -1.0, 0.0), "value_target": column(3.0, 4.0, 1.0, 2.0)}
    loss, _ = make_agent("a2c").loss(TensorDict(ROWS | stored, [4]))
    policy_loss = -(3 * math.log(0.75) - math.log(0.25)) / 4
    assert loss.item() == pytest.approx(policy_loss + 0.5 * 6 / 4 - 0.01 * ENTROPY)


def test_reinforce_completes_cut_episodes_with_the_last_mean_return():
    agent = make_agent("reinforce")
    returns = agent.targets(ROLLOUT)["return"][0]
    torch.testing.assert_close(returns, column(2.0, 2.0, 3.0, 4.0))
    agent.update(TensorDict(ROWS | {"return": returns}, [4]))
    torch.testing.assert_close(
        agent.targets(ROLLOUT)["return"][0], returns + 2.75 * column(0.25, 0.5, 0.0, 0.5)
    )


@pytest.mark.parametrize(("normalize", "first", "second"), [(False, 5, 1), (True, 1, -1)])
def test_reinforce_loss(normalize, first, second):
    agent = make_agent("reinforce", f"loss.normalize_advantage={normalize}")
    loss, _ = agent.loss(TensorDict(ROWS | {"return": column(5.0, 5.0, 1.0, 1.0)}, [4]))
    assert loss.item() == pytest.approx(-(first * math.log(0.75) + second * math.log(0.25)) / 2)


def test_each_epoch_visits_each_frame_once_in_a_new_order(monkeypatch):
    with open_loop("ppo", "env.name=tiny_envs:Steady-v0", "env.kwargs.spread=1") as loop:
        seen = []
        update = loop.agent.update
        monkeypatch.setattr(loop.agent, "update", lambda batch: seen.append(batch) or update(batch))
        loop.iterate()

    first, second = torch.cat(seen).split(64)
    collected = loop.rollout["action"].flatten().sort().values
    assert len(seen) == 4 and not torch.equal(first["action"], second["action"])
    for epoch in (first, second):
        assert torch.equal(epoch["action"].flatten().sort().values, collected)
    assert collected.abs().max() > 1, "the rollout holds the actions before clipping"


def test_the_first_update_of_a_rollout_sees_the_policy_that_acted(monkeypatch):
    task = ["env.name=tiny_envs:Steady-v0", "env.kwargs.spread=9", "env.normalize_observation=true"]
    with open_loop("ppo", *task, "optim.batch_size=64", "optim.epochs=1") as loop:
        acted = []
        learnt = []
        explore = loop.agent.explore
        update = loop.agent.update
        loop.iterate()
        monkeypatch.setattr(loop.agent, "explore", lambda seen: acted.append(seen) or explore(seen))
        monkeypatch.setattr(loop.agent, "update", lambda batch: learnt.append(batch) or update(batch))
        loop.iterate()

    assert torch.equal(learnt[0]["observation"], torch.stack(acted, 1).flatten(0, 1))
    assert loop.latest_metrics["approx_kl"] == pytest.approx(0, abs=1e-7)
