"""N-step transitions, put together when sampled, so that each step is stored once."""

import torch

from sotarl.common.replay.arrays import Array, arange, library, to_tensor
from sotarl.common.replay.layout import REWARD, Rows, path_of
from sotarl.common.replay.ring import Ring
from sotarl.common.replay.storage import PackedRows


def read_n_step(storage: PackedRows, ring: Ring, slots: Array, n_step: int, gamma: float) -> Rows:
    """The rows in `slots`. "next" is `n_step` steps later, or fewer where the episode or the data ends."""
    xp = library(slots)
    window = ring.following(slots, n_step)
    offsets = arange(0, n_step, slots)
    done = storage.ends_episode(window)
    episode_end = xp.amin(xp.where(done, offsets, n_step - 1), 1)
    # How many steps after each slot its transition ends.
    last = xp.minimum(episode_end, ring.steps_after(slots))

    next_keys = [key for key in storage.fields if path_of(key)[0] == "next"]
    rows = storage.read(slots, [key for key in storage.fields if key not in next_keys])
    rows.update(storage.read((slots + last * ring.num_envs) % ring.size, next_keys))

    rewards = storage.column(REWARD)[to_tensor(window)].reshape(*window.shape, -1)
    dtype = torch.promote_types(rewards.dtype, torch.float32)
    discounted = rewards * gamma ** to_tensor(offsets[:, None]).to(dtype)
    taken = to_tensor(offsets[:, None] <= last[:, None, None])
    rows[REWARD] = torch.where(taken, discounted, 0).sum(1).view_as(rows[REWARD])
    rows["steps_to_next_obs"] = to_tensor(last + 1)
    rows["gamma"] = gamma ** rows["steps_to_next_obs"][:, None].to(dtype)
    return rows
