"""robomimic's HDF5 file: a group `data/demo_<number>` for each episode, and lists of those under `mask`."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np

from sotarl.common.datasets.columns import Column, blocks
from sotarl.common.datasets.dataset import Dataset
from sotarl.common.datasets.features import FIELDS, Features
from sotarl.common.datasets.files import columns_in, open_arrays, read_small_array
from sotarl.common.datasets.joined import JoinedEpisodes
from sotarl.common.datasets.request import Request
from sotarl.common.errors import UserError

NAME = "a robomimic file"
COLUMN_KEYS = (*FIELDS, "subset")


def claims(path: Path) -> bool:
    if not path.is_file() or not h5py.is_hdf5(path):
        return False
    with open_arrays(path) as file:
        return isinstance(file.get("data"), h5py.Group) and bool(_demos(file))


def read(path: Path, request: Request) -> Dataset:
    with open_arrays(path) as file:
        masks = {name: set(file[f"mask/{name}"][()].astype(str)) for name in file.get("mask", ())}
        subset = request.columns.subset
        if subset is not None and str(subset) not in masks:
            raise UserError(f"it has no mask '{subset}'. Its masks are: {', '.join(masks) or 'none'}.")
        demos = sorted(masks.get(str(subset), _demos(file)), key=lambda name: (len(name), name))
        episodes = JoinedEpisodes(
            lambda index, key: read_small_array(file, f"data/{demos[index]}/{key}"), demos, "actions"
        )
        first = {key: x for key, x in columns_in(file["data"][demos[0]]).items() if x.holds_numbers}
        observed = {key.removeprefix("obs/"): key for key in first if key.startswith("obs/")}
        if not observed:
            raise UserError("its demos have no obs. Add them with robomimic's dataset_states_to_obs.py.")
        own = {key: key for key in first if not key.startswith(("obs/", "next_obs/"))}
        usual = {"action": "actions", "reward": "rewards", "terminated": "dones"}
        keys = own | {name: key for name, key in observed.items() if name not in usual.values()}
        shapes = {name: first[key].shape[1:] for name, key in keys.items()}
        cameras = [x for x in keys if shapes[x][2:] == (3,) and first[keys[x]].dtype == np.uint8]
        chosen = {key: [name] if name in own else [] for key, name in usual.items()}
        chosen["observation"] = [name for name in keys if keys[name] != name]
        features = Features(shapes, cameras, chosen, request)

        def read_feature(name: str, prefix: str = "") -> Column | Iterator[np.ndarray]:
            column = episodes.column(prefix + keys[name])
            frames = (row for block in blocks(len(column), column.width) for row in column.read(*block))
            return frames if name in cameras else column

        has_next = request.needs_rewards and any(key.startswith("next_obs/") for key in first)
        read_next = (lambda name: read_feature(name, "next_")) if has_next else None
        dataset = features.build(episodes.lengths, [path], read_feature, read_next)
    valid = masks.get(f"{subset}_valid", masks.get("valid", set()))
    held_out = tuple(index for index, demo in enumerate(demos) if demo in valid)
    return replace(dataset, held_out=held_out if len(held_out) < len(demos) else ())


def _demos(file: h5py.File) -> list[str]:
    return [name for name in file["data"] if re.fullmatch(r"demo_\d+", name)]
