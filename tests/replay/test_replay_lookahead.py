"""`sample_ahead`: a row and its next steps, which never come from another episode or env."""

import pytest
import torch
from tensordict import TensorDict

from sotarl.common.errors import UserError
from sotarl.common.replay import ReplayBuffer

ENVS = 3
STEPS = 23
LENGTH = 4


@pytest.mark.parametrize("options", [{}, {"prioritized": True, "n_step": 3}, {"share_frames": True}])
@pytest.mark.parametrize("size", [30, 300])
def test_steps_stop_at_an_episodes_end_and_at_the_newest_row(size, options):
    numbers = torch.arange(ENVS * STEPS).view(ENVS, STEPS, 1).float()
    done = torch.rand(ENVS, STEPS, 1, generator=torch.Generator().manual_seed(0)) < 0.2
    after = {"observation": numbers + 1, "reward": -numbers, "done": done}
    buffer = ReplayBuffer(size, 1000, seed=0, num_envs=ENVS, lookahead=LENGTH, **options)
    for step in TensorDict({"observation": numbers, "next": after}, [ENVS, STEPS]).split(1, 1):
        buffer.extend(step)

    batch = buffer.sample_ahead()
    assert batch.shape == (1000, LENGTH)
    assert len(batch["observation"][:, 0].unique()) == len(buffer)
    assert torch.equal(batch["next", "reward"], -batch["observation"])
    assert torch.equal(batch["next", "observation"], batch["observation"] + 1)
    is_last = done.flatten().tolist()
    for found, valid in zip(
        batch["observation"][..., 0].tolist(), batch["valid"][..., 0].tolist(), strict=True
    ):
        expected = [int(found[0])]
        while len(expected) < LENGTH and not is_last[expected[-1]] and expected[-1] % STEPS < STEPS - 1:
            expected.append(expected[-1] + 1)
        repeats = LENGTH - len(expected)
        assert found == expected + expected[-1:] * repeats
        assert valid == [True] * len(expected) + [False] * repeats


@pytest.mark.parametrize(
    ("options", "key", "message"),
    [
        ({"lookahead": None}, "done", "lookahead=STEPS"),
        ({"lookahead": 0}, "done", "lookahead is 0"),
        ({"storage": "list"}, "done", "storage='tensor'"),
        ({"slice_length": 2}, "done", "Drop slice_length"),
        ({"num_envs": 2}, "done", "tell the envs apart"),
        ({}, "finished", "lookahead.*done"),
    ],
)
def test_refusals(options, key, message):
    with pytest.raises(UserError, match=message):
        buffer = ReplayBuffer(8, 2, **{"lookahead": 2} | options)
        buffer.extend(TensorDict({("next", key): torch.zeros(4, 1, dtype=torch.bool)}, [4]))
        buffer.sample_ahead()
