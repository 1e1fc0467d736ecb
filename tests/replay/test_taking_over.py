"""A buffer takes the rows of a rank that is gone."""

import numpy as np
import pytest
import torch
from helpers import TESTS, open_loop
from tensordict import TensorDict

from sotarl.common.replay import ReplayBuffer


def filled(first, steps, **options):
    """Two envs whose observations count up, and whose episodes never end."""
    buffer = ReplayBuffer(40, 500, num_envs=2, seed=0, **options)
    count = (first + torch.arange(steps) + torch.tensor([[0], [100]]))[..., None].float()
    after = {"observation": count + 1, "reward": count * 0, "done": count < 0}
    buffer.extend(TensorDict({"observation": count, "next": after}, [2, steps]))
    return buffer


@pytest.mark.parametrize(
    "options", [{}, {"n_step": 3, "prioritized": True}, {"slice_length": 3}, {"share_frames": True}]
)
def test_the_newest_rows_fill_the_free_slots_and_nothing_crosses_a_join(options, tmp_path):
    filled(1000, 25, **options).save(tmp_path)
    buffer = filled(0, 12, **options)
    assert (buffer.extend_from(tmp_path, limit=50), buffer.extend_from(tmp_path, limit=50)) == (16, 0)
    batch = buffer.sample()
    steps = [*range(12), *range(1017, 1025)]
    assert batch["observation"].unique().tolist() == sorted([*steps, *(100 + step for step in steps)])
    first, last = (x.reshape(500, -1) for x in (batch["observation"], batch["next", "observation"]))
    assert set((last[:, -1] - first[:, 0]).tolist()) <= {1, 2, 3}


def test_hindsight_goals_stay_with_their_rows_and_episodes(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(TESTS / "goals")
    keys = ["env.name=goal_envs:Reach", "replay_buffer.her=true", "collector.env_per_collector=2"]
    with open_loop("sac", *keys, "seed=1") as other, open_loop("sac", *keys) as loop:
        for _ in range(3):
            other.collect()
            loop.collect()
        loop.take_over(other.save(tmp_path), tmp_path)
        history = loop.replay.history
        stored = loop.replay.buffer.read(torch.arange(12))["next"]
        np.testing.assert_array_equal(
            history.achieved[:12], stored["observation"][:, history.layout.achieved]
        )
        done = stored["done"].flatten().tolist()
        assert len(history) == 12 and all(done[4:6] + done[10:])
        assert history.steps_left[:12].tolist() == [done[slot::2].index(True) for slot in range(12)]
