"""N-step transitions, put together when sampled, so that each step is stored once."""

import torch
from torch import Tensor

from sotarl.common.replay.layout import DONE, REWARD, Rows, path_of
from sotarl.common.replay.ring import Ring
from sotarl.common.replay.storage import TensorStorage


def read_n_step(storage: TensorStorage, ring: Ring, slots: Tensor, n_step: int, gamma: float) -> Rows:
    """The rows in `slots`, with "next" up to `n_step` steps on: fewer at an episode's end or the newest row."""
    window = ring.following(slots, n_step)
    offsets = torch.arange(n_step, device=slots.device)
    done = storage.column(DONE)[window].view_as(window)
    last = torch.minimum(torch.where(done, offsets, n_step - 1).amin(1), ring.steps_after(slots))[:, None]

    next_keys = [key for key in storage.fields if path_of(key)[0] == "next"]
    rows = storage.read(slots, [key for key in storage.fields if key not in next_keys])
    rows.update(storage.read(window.gather(1, last)[:, 0], next_keys))

    rewards = storage.column(REWARD)[window].reshape(*window.shape, -1)
    dtype = torch.promote_types(rewards.dtype, torch.float32)
    discounted = rewards * (gamma ** offsets.to(dtype))[:, None]
    total = torch.where((offsets <= last)[..., None], discounted, 0).sum(1)
    rows[REWARD] = total.view_as(rows[REWARD])
    rows["gamma"] = gamma ** (last + 1).to(dtype)
    rows["steps_to_next_obs"] = last[:, 0] + 1
    return rows
