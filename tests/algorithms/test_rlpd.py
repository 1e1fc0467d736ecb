"""RLPD against a second, plain statement of the paper, and the batches that it shares with a dataset."""

import numpy as np
import pytest
import torch
from helpers import assert_same_training, budget, compose, normalized, open_loop, train
from plain_critics import plain_critics
from reference import ACTIONS, Reference, make_agent, squashed_sample

from sotarl.common.errors import UserError

STEADY = "env.name=tiny_envs:Steady-v0"  # It pays 1, and its observations are 0.
REPLAY_OPTIONS = ["replay_buffer.prb=true", "replay_buffer.n_step=3"]


@pytest.mark.parametrize("deterministic", [False, True])
def test_updates_agree_with_the_paper(deterministic):
    def values(critics, observation, action):
        return plain_critics(critics, observation, action, torch.relu, norm_first=True)

    def step(ref, nets, count):
        alpha = nets.log_alpha.exp().detach()
        a2, log_prob = squashed_sample(nets.actor(ref.s2))
        first, second = torch.rand(5).topk(2, largest=False).indices
        next_q = values(nets.target_critics, ref.s2, a2)
        next_value = torch.min(next_q[first], next_q[second]) - (0 if deterministic else alpha * log_prob)
        loss = ref.squared_errors(values(nets.critics, ref.s, ref.a), next_value) / 2
        ref.descend("critics", loss)
        ref.track("critics", 0.1)
        if count % 3:
            return {"q_loss": loss}
        action, log_prob = squashed_sample(nets.actor(ref.s))
        actor_loss = (alpha * log_prob - sum(values(nets.critics, ref.s, action)) / 5).mean()
        ref.descend("actor", actor_loss)
        alpha_loss = nets.log_alpha * (ACTIONS / 2 - log_prob.detach().mean())
        ref.descend("log_alpha", alpha_loss)
        return {"q_loss": loss, "actor_loss": actor_loss, "alpha_loss": alpha_loss}

    keys = ["optim.utd_ratio=3", "loss.num_critics=5", f"loss.deterministic_backup={deterministic}"]
    agent = make_agent("rlpd", "optim.target_update_polyak=0.9", *keys)
    Reference(agent).check(agent, step)
    assert not any("norm" in name for name in agent.actor.state_dict())


@pytest.fixture
def dataset(tmp_path):
    """Row i sees i + 1 and pays 2 ** i. A terminal ends rows 0 to 3, and a time limit ends rows 4 to 6."""
    rows = np.arange(7)
    np.savez(
        tmp_path / "data.npz",
        observations=np.stack([rows + 1.0] * 2, 1),
        actions=np.zeros((7, 1)),
        rewards=2.0**rows,
        terminals=rows == 3,
        timeouts=rows == 6,
    )
    return f"replay_buffer.dataset={tmp_path}/data.npz"


@pytest.mark.parametrize(("share", "rows"), [(0.5, 16), (0.25, 8)])
def test_the_dataset_keeps_its_share_after_the_buffer_wraps(share, rows, dataset):
    keys = [f"replay_buffer.dataset_share={share}", "replay_buffer.size=5"]
    with open_loop("rlpd", STEADY, dataset, *keys) as loop:
        for _ in range(20):
            loop.iterate()
        is_logged = loop.replay.sample()["observation"][:, 0] > 0
    assert is_logged.tolist() == [False] * (32 - rows) + [True] * rows


def test_the_datasets_n_step_rows_stop_where_its_episodes_end(dataset):
    with open_loop(
        "rlpd", STEADY, dataset, *REPLAY_OPTIONS, "optim.gamma=0.5", "optim.batch_size=400"
    ) as loop:
        loop.iterate()
        batch = loop.replay.sample()[200:]
    after = batch["next"]
    columns = [batch["observation"][:, :1] - 1, after["reward"], batch["discount"], batch["discounted_steps"]]
    assert torch.cat(columns, 1).unique(dim=0).tolist() == [
        [0, 3, 0.125, 1.75],
        [1, 6, 0, 1.75],
        [2, 8, 0, 1.5],
        [3, 8, 0, 1],
        [4, 32, 0.25, 1.5],  # Row 6 has no next observation.
        [5, 32, 0.5, 1],
    ]
    goes_on = batch["discount"][:, 0] > 0
    assert set(after["observation"][goes_on, 0].tolist()) == {4, 7}
    assert (batch["weight"] == 1).all()


def test_a_run_with_a_dataset_resumes_exactly(dataset, tmp_path):
    settings = [STEADY, "env.kwargs.spread=1", dataset, *REPLAY_OPTIONS[1:], *normalized("rlpd")]
    train("rlpd", tmp_path / "whole", *settings, budget("rlpd", 150))
    train("rlpd", tmp_path / "split", *settings, budget("rlpd", 139))
    train("rlpd", tmp_path / "split", *settings, budget("rlpd", 150))
    assert_same_training(tmp_path / "whole", tmp_path / "split")


def test_a_share_that_rounds_to_no_rows_is_refused(dataset):
    with pytest.raises(UserError, match="leaves no row for the dataset"):
        compose("rlpd", dataset, "replay_buffer.dataset_share=0.01")
