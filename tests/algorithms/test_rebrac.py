"""ReBRAC against a second, plain statement of the paper, and the next actions that it is given."""

import dataclasses

import numpy as np
import pytest
import torch
from plain_critics import plain_critics
from reference import ACTIONS, ROWS, Reference, dataset_of, make_agent

from sotarl.common.batches.choice import make_batches
from sotarl.common.errors import UserError


def test_updates_agree_with_the_paper():
    next_action = 2 * torch.rand(ROWS, ACTIONS) - 1
    has_action = torch.arange(ROWS)[:, None] % 4 > 0

    def step(ref, nets, count):
        noise = (0.2 * torch.randn(ROWS, ACTIONS)).clamp(-0.5, 0.5)
        a2 = (nets.target_actor(ref.s2).tanh() + noise).clamp(-1, 1)
        penalty = torch.where(has_action, (a2 - next_action).norm(dim=1, keepdim=True) ** 2, 0)
        next_value = torch.min(*plain_critics(nets.target_critics, ref.s2, a2, torch.relu)) - 0.7 * penalty
        loss = ref.squared_errors(plain_critics(nets.critics, ref.s, ref.a, torch.relu), next_value)
        ref.descend("critics", loss)
        if count % 2:
            return {"q_loss": loss}
        action = nets.actor(ref.s).tanh()
        q = torch.min(*plain_critics(nets.critics, ref.s, action, torch.relu))[:, 0]
        actor_loss = (0.3 * (action - ref.a).norm(dim=1) ** 2 - q / q.abs().mean().item()).mean()
        ref.descend("actor", actor_loss)
        ref.track("actor", 0.1)
        ref.track("critics", 0.1)
        return {"q_loss": loss, "actor_loss": actor_loss}

    weights = ["loss.cloning_weight=0.3", "loss.critic_cloning_weight=0.7"]
    agent = make_agent("rebrac", "optim.target_update_polyak=0.9", *weights)
    reference = Reference(agent)
    update = agent.update
    extras = {"next": {"action": next_action, "has_action": has_action}}
    agent.update = lambda batch: update(batch.update(extras))
    reference.check(agent, step)
    assert not any("norm" in name for name in agent.actor.state_dict())


def test_the_next_action_is_the_following_rows_within_an_episode():
    agent = make_agent("rebrac", "optim.batch_size=200")
    batch = make_batches(agent.cfg, agent, dataset_of([[0, 0, 0], [0], [0, 0]])).sample()
    rows = batch["observation"][:, 0]
    has_action = batch["next", "has_action"][:, 0]
    assert set(rows[has_action].tolist()) == {0, 1, 4}
    assert set(rows[~has_action].tolist()) == {2, 3, 5}
    torch.testing.assert_close(batch["next", "action"][has_action, 0], (rows[has_action] + 1).sin())


def test_shuffled_rows_are_refused_unless_the_critics_have_no_penalty():
    shuffled = dataclasses.replace(dataset_of(np.ones((4, 1))), in_order=False)
    with pytest.raises(UserError, match=r"loss\.critic_cloning_weight=0"):
        make_agent("rebrac").study(shuffled)
    make_agent("rebrac", "loss.critic_cloning_weight=0").study(shuffled)
