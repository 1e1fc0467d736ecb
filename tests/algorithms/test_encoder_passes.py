"""How often a user's encoder runs in an update, and in which mode."""

import pytest
import torch
from helpers import open_loop, small_task
from reference import make_agent
from torch import nn


class FrozenBackbone(nn.Module):
    def __init__(self, space):
        super().__init__()
        self.backbone = nn.Sequential(nn.BatchNorm1d(space.shape[0])).requires_grad_(False).eval()
        self.norm = nn.BatchNorm1d(space.shape[0])

    def forward(self, batch):
        return self.norm(self.backbone(batch))


@pytest.mark.parametrize(
    ("name", "actor_passes", "critic_passes"),
    [
        # CrossQ's next action, and the critics in its actor's loss, are in eval mode.
        ("crossq", 1 / 3, 1),
        # CQL's critics encode once for their own loss, and once for the actor's.
        ("cql_online", 4, 2),
    ],
)
def test_passes_in_train_mode_for_each_update(name, actor_passes, critic_passes):
    with open_loop(name, *small_task(name), "network.encoder=test_encoder_passes:FrozenBackbone") as loop:
        while loop.updates < 6:
            loop.iterate()
        for network, passes in ((loop.agent.actor, actor_passes), (loop.agent.critics, critic_passes)):
            encoder = network.encoder.module
            assert encoder.norm.num_batches_tracked == int(passes * loop.updates)
            assert torch.equal(encoder.backbone[0].running_var, torch.ones(3))


def test_cqls_temperature_follows_the_actors_rate_and_schedule():
    agent = make_agent("cql_offline", "optim.actor_lr_ratio=0.1", "optim.cosine_actor_lr=true")
    agent.alpha_optim.schedule(2 / 3)
    assert agent.alpha_optim.lr.item() == pytest.approx(1e-2 * 0.1 / 4)
