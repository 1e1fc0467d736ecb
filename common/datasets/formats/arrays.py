"""An HDF5 or .npz file, as D4RL has it: an array for each key, with a row a step and episodes end to end."""

import re
from dataclasses import replace
from pathlib import Path

from sotarl.common.datasets.build import build_dataset
from sotarl.common.datasets.columns import Columns, top_key, top_keys
from sotarl.common.datasets.dataset import Dataset
from sotarl.common.datasets.files import columns_in, is_array_file, open_arrays
from sotarl.common.datasets.keys import D4RL_KEYS, field_of
from sotarl.common.datasets.request import Request

NAME = "an HDF5 or .npz file"
# From Farama-Foundation/D4RL: the returns that a normalised score maps to 0 and 100.
REFERENCE_RETURNS = {
    "hopper": (-20.27, 3234.3),
    "halfcheetah": (-280.18, 12135.0),
    "walker2d": (1.63, 4592.3),
}
D4RL_FILE = re.compile(
    r"(?P<task>hopper|halfcheetah|walker2d)[-_]"
    r"(random|medium|expert|medium[-_](replay|expert)|full[-_]replay)-v[012]"
)

claims = is_array_file


def read(path: Path, request: Request) -> Dataset:
    with open_arrays(path) as file:
        columns = columns_in(file)
        if request.is_plain_d4rl:
            columns = _only_d4rl_keys(columns, request.notes)
        return with_d4rl_returns(build_dataset(columns, request), path, request)


def with_d4rl_returns(dataset: Dataset, path: Path, request: Request) -> Dataset:
    """D4RL's own MuJoCo files are known by their names."""
    if not (match := D4RL_FILE.fullmatch(path.stem)):
        return dataset
    # Of the three tasks, only Walker2d has other physics in Gymnasium's v5.
    if match["task"] == "walker2d" and (request.env_name or "").rpartition(":")[2] == "Walker2d-v5":
        request.notes.append(
            "Walker2d-v5 is not the env that D4RL recorded in: its right foot has a friction of 1.9, not "
            "0.9. For scores that compare with published ones, set env.name=Walker2d-v4."
        )
    return replace(dataset, reference_returns=REFERENCE_RETURNS[match["task"]])


def _only_d4rl_keys(columns: Columns, notes: list[str]) -> Columns:
    if newer := [key for key in top_keys(columns) if field_of(key) and key not in D4RL_KEYS]:
        why = "so that the run continues on the data that it began with"
        notes.append(f"Not read, {why}: {', '.join(newer)}.")
    return {key: column for key, column in columns.items() if top_key(key) in D4RL_KEYS}
