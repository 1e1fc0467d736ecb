"""Columns of the user's own come back beside the right step, with every way of sampling."""

import itertools

import numpy as np
import pytest
import torch

from sotarl.common.replay import ReplayBuffer

ENVS = 2
EPISODE_STEPS = 7
STEPS = 60


def one_step(step):
    """Env e's row has the number 100 e + step, and every column follows from that number."""
    number = (100 * np.arange(ENVS) + step)[:, None, None]
    done = np.full((ENVS, 1, 1), step % EPISODE_STEPS == EPISODE_STEPS - 1)
    stack = (number + np.arange(2)).astype(np.uint8)[..., None]
    return {
        "observation": stack,
        "number": number[..., 0],
        "mask": number % np.array([2, 3, 5]) == 0,
        "carry": np.repeat(number, 300, -1).astype(np.float32),  # Wide enough for a block of its own.
        ("memory", "cell"): -number.astype(np.float64),
        ("next", "observation"): stack + 1,
        ("next", "reward"): np.ones((ENVS, 1, 1), np.float32),
        ("next", "done"): done,
        ("next", "success"): number[..., 0].astype(np.float32) / 2,
        ("next", "goal"): (number[..., None] + np.arange(6).reshape(2, 3)).astype(np.int16),
    }


@pytest.mark.parametrize(
    ("n_step", "prioritized", "slice_length", "frame_stack"),
    list(itertools.product([1, 3], [False, True], [None, 4], [1, 2])),
)
def test_extra_columns_follow_their_step(tmp_path, n_step, prioritized, slice_length, frame_stack):
    options = {"n_step": n_step, "prioritized": prioritized, "slice_length": slice_length}
    saved, buffer = (
        ReplayBuffer(50, 200, num_envs=ENVS, frame_stack=frame_stack, **options) for _ in range(2)
    )
    for step in range(STEPS):
        saved.extend(one_step(step))
    saved.save(tmp_path)
    buffer.load(tmp_path)

    batch = buffer.sample().reshape(-1)
    number = batch["number"]
    step = number % 100
    steps_left = torch.minimum(EPISODE_STEPS - 1 - step % EPISODE_STEPS, STEPS - 1 - step)
    last = number + steps_left.clamp(max=n_step - 1)
    assert len(number.unique()) > 20
    assert torch.equal(batch["mask"], number[:, None] % torch.tensor([2, 3, 5]) == 0)
    assert torch.equal(batch["carry"], number[:, None].float().expand(-1, 300))
    assert torch.equal(batch["memory", "cell"][:, 0], -number.double())
    assert torch.equal(batch["next", "success"], last / 2)
    assert torch.equal(batch["next", "goal"], (last[:, None, None] + torch.arange(6).view(2, 3)).short())
    assert torch.equal(batch["next", "observation"][:, 0, 0].long(), last + 1)
