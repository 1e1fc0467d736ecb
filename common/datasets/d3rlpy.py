"""d3rlpy's HDF5 files, presented as flat arrays.

| Written by | Known by | Layout |
|---|---|---|
| 2.x | `columns` and `num_episodes` | An array for each key and episode, such as `rewards_0`. |
| 1.1 | `episode_terminals` | Flat already, so it needs nothing from this module. |
| 1.0 | `create_mask`, with no `version` | Flat. A reward and a terminal are one row after their action. |
"""

import itertools
from dataclasses import replace

import h5py
import numpy as np

from sotarl.common.datasets.columns import Column, array_column, check_lengths
from sotarl.common.datasets.files import Arrays, Header
from sotarl.common.datasets.joined import JoinedEpisodes, limit_metadata_cache, read_small_array
from sotarl.common.datasets.request import Request
from sotarl.common.errors import UserError

VERSION_2_KEYS = ("observations", "actions", "rewards", "terminated")


def is_version_2(file: object) -> bool:
    return (
        isinstance(file, h5py.File) and "columns" in file and "num_episodes" in file and "rewards" not in file
    )


def version_2_arrays(file: h5py.File, request: Request) -> Arrays:
    limit_metadata_cache(file)

    def read(episode: int, key: str) -> np.ndarray:
        # The arrays of a tuple observation are observations_<episode>_<index>.
        name, _, index = key.partition("/_index")
        return read_small_array(file, f"{name}_{episode}{index}")

    try:
        count = int(file["num_episodes"][()])
        names = list(file["columns"].asstr()[()])
    except TypeError:
        raise UserError(
            "its 'num_episodes' or 'columns' is not as d3rlpy writes it. Save it again."
        ) from None
    episodes = JoinedEpisodes(read, count)
    request.note_unread([name for name in names if name not in VERSION_2_KEYS])

    dones = np.zeros(len(episodes.rewards), bool)
    dones[episodes.last_rows] = True
    terminals = dones.copy()
    terminals[episodes.last_rows] = [episodes.read(episode, "terminated").any() for episode in range(count)]
    columns = [
        *(episodes.column(key) for key in _observation_keys(file)),
        episodes.column("actions"),
        episodes.rewards,
        array_column("terminals", terminals),
        array_column("dones", dones),
        array_column("episode", np.repeat(np.arange(count), episodes.lengths)),
    ]
    return _as_arrays({column.key: column for column in columns})


def _observation_keys(file: h5py.File) -> list[str]:
    indices = itertools.takewhile(lambda index: f"observations_0_{index}" in file, itertools.count())
    return [f"observations/_index_{index}" for index in indices] or ["observations"]


def is_version_1_0(arrays: Arrays) -> bool:
    keys = {"observations", "actions", "rewards", "terminals", "episode_terminals", "create_mask"}
    return keys <= set(arrays.headers) and "version" not in arrays.headers


def version_1_0_arrays(arrays: Arrays, request: Request) -> Arrays:
    """An episode of T rows has T - 1 steps. Its first reward and its last action belong to no step."""
    is_last = arrays.column("episode_terminals").flags()
    is_last[-1] = True
    acted = np.flatnonzero(~is_last)
    rows_by_key = {
        "observations": acted,
        "actions": acted,
        "rewards": acted + 1,
        "terminals": acted + 1,
        "episode_terminals": acted + 1,
    }
    check_lengths([arrays.column(key) for key in rows_by_key])
    columns = {key: arrays.column(key).select(rows) for key, rows in rows_by_key.items()}
    next_observations = arrays.column("observations").select(acted + 1)
    columns["next_observations"] = replace(next_observations, key="next_observations")
    request.notes.append(
        "d3rlpy 1.0 or older wrote this file, so each action's reward and terminal are read from the next "
        "row."
    )
    request.note_unread(arrays.unread(columns, len(is_last)))
    return _as_arrays(columns)


def _as_arrays(columns: dict[str, Column]) -> Arrays:
    headers = {key: Header(column.shape, column.dtype) for key, column in columns.items()}
    return Arrays(headers, columns.__getitem__)
