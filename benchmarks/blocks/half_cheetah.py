"""Random transitions shaped like HalfCheetah's, and buffers full of them."""

import functools

import torch
from tensordict import TensorDict

SIZE = 1_000_000
BATCH_SIZE = 256
EPISODE_STEPS = 1000


@functools.cache
def rows(count):
    done = (torch.arange(1, count + 1) % EPISODE_STEPS == 0)[:, None]
    following = {
        "observation": torch.rand(count, 17),
        "reward": torch.rand(count, 1),
        "done": done,
        "terminated": torch.zeros_like(done),
    }
    return TensorDict(
        observation=torch.rand(count, 17), action=torch.rand(count, 6), next=following, batch_size=count
    )


def filled(buffer, size=SIZE):
    buffer.extend(rows(size))
    return buffer
