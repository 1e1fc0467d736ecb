"""N-step transitions, put together when sampled, so that each step is stored once."""

import torch

from sotarl.common.replay.arrays import Array, arange, library, to_tensor
from sotarl.common.replay.layout import REWARD, Rows, path_of
from sotarl.common.replay.ring import Ring
from sotarl.common.replay.storage import PackedRows


def _last_offsets(storage: PackedRows, ring: Ring, window: Array) -> Array:
    """For each row of consecutive slots, the place of the last one that is written and in its episode."""
    xp = library(window)
    length = window.shape[1]
    episode_end = xp.amin(xp.where(storage.ends_episode(window), arange(0, length, window), length - 1), 1)
    return xp.minimum(episode_end, ring.steps_after(window[:, 0]))


def slots_ahead(storage: PackedRows, ring: Ring, slots: Array, length: int) -> tuple[Array, Array]:
    """[len(slots), length]: each slot and its episode's next ones, and which are not repeats of the last."""
    last = _last_offsets(storage, ring, ring.following(slots, length))[:, None]
    offsets = arange(0, length, slots)
    ahead = (slots[:, None] + ring.num_envs * library(slots).minimum(offsets, last)) % ring.size
    return ahead, offsets <= last


def read_n_step(storage: PackedRows, ring: Ring, slots: Array, n_step: int, gamma: float) -> Rows:
    """The rows in `slots`. "next" is `n_step` steps later, or fewer where the episode or the data ends."""
    window = ring.following(slots, n_step)
    offsets = arange(0, n_step, slots)
    last = _last_offsets(storage, ring, window)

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
