"""d3rlpy's HDF5 files.

| Written by | Known by | Layout |
|---|---|---|
| 2.x | `columns` and `num_episodes` | An array for each key and episode, such as `rewards_0`. |
| 1.1 | `episode_terminals` | Flat already, so `arrays` reads it. |
| 1.0 | `create_mask`, with no `version` | Flat. A reward and a terminal are one row after their action. |
"""

import itertools
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np

from sotarl.common.datasets.build import build_dataset
from sotarl.common.datasets.columns import Columns, check_lengths, take, unread_keys
from sotarl.common.datasets.dataset import Dataset
from sotarl.common.datasets.episodes import terminal_column
from sotarl.common.datasets.files import columns_in, has_keys, open_arrays, read_small_array
from sotarl.common.datasets.formats import arrays
from sotarl.common.datasets.joined import JoinedEpisodes
from sotarl.common.datasets.request import Request
from sotarl.common.errors import UserError

NAME = "a d3rlpy file"
VERSION_2_KEYS = ("observations", "actions", "rewards", "terminated")
# For each key, how many rows after a step's observation its value is.
VERSION_1_DELAYS = {"observations": 0, "actions": 0, "rewards": 1, "terminals": 1, "episode_terminals": 1}


def claims(path: Path) -> bool:
    return _is_version_2(path) or has_keys(path, "create_mask", *VERSION_1_DELAYS, without="version")


def read(path: Path, request: Request) -> Dataset:
    is_version_2 = _is_version_2(path)
    if request.is_plain_d4rl and not is_version_2:
        return arrays.read(path, request)
    with open_arrays(path) as file:
        dataset = _version_2(file, request) if is_version_2 else _version_1_0(columns_in(file), request)
    return arrays.with_d4rl_returns(dataset, path, request)


def _is_version_2(path: Path) -> bool:
    return has_keys(path, "columns", "num_episodes", without="rewards") and h5py.is_hdf5(path)


def _version_2(file: h5py.File, request: Request) -> Dataset:
    def read_episode(episode: int, key: str) -> np.ndarray:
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
    episodes = JoinedEpisodes(read_episode, range(count))
    request.note_unread([name for name in names if name not in VERSION_2_KEYS])
    indices = itertools.takewhile(lambda index: f"observations_0_{index}" in file, itertools.count())
    observation_keys = [f"observations/_index_{index}" for index in indices] or ["observations"]
    columns = {key: episodes.column(key) for key in (*observation_keys, "actions", "rewards")}
    ended = np.array([episodes.read(episode, "terminated").any() for episode in range(count)])
    columns["terminals"] = terminal_column("terminated", ended, episodes.lengths, request)
    return build_dataset(columns, request, lengths=episodes.lengths)


def _version_1_0(stored: Columns, request: Request) -> Dataset:
    """An episode of T rows has T - 1 steps. Its first reward and its last action belong to no step."""
    check_lengths([take(stored, key) for key in VERSION_1_DELAYS])
    is_last = stored["episode_terminals"].flags()
    acted = np.flatnonzero(~is_last[:-1])
    request.notes.append(
        "d3rlpy 1.0 or older wrote this file, so each action's reward and terminal are read from the next "
        "row."
    )
    request.note_unread(unread_keys(stored, VERSION_1_DELAYS, len(is_last)))
    columns = {key: stored[key].select(acted + delay) for key, delay in VERSION_1_DELAYS.items()}
    columns["next_observations"] = replace(stored["observations"].select(acted + 1), key="next_observations")
    return build_dataset(columns, request)
