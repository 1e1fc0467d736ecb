"""Datasets that are given from Python, as a dict of arrays or a DataFrame."""

import numpy as np
import pandas as pd
import pytest
import torch

from sotarl.common.datasets.given import store_arrays
from sotarl.common.datasets.load import load_dataset
from sotarl.common.errors import UserError

ROWS = {
    "observations": np.arange(66, dtype=np.float32).reshape(6, 11),
    "actions": np.float32([[-2], [-1], [0], [1], [2], [0.5]]),
    "rewards": np.float32([2, 3, 5, 1, 1, 1]),
    "terminals": np.arange(6) == 5,
    "timeouts": np.arange(6) == 2,
}


def load(data, folder):
    return load_dataset(str(store_arrays(data, folder)), None, False)


def numbered_columns():
    """In the order that sorting them as text gives: obs_10 comes before obs_2."""
    columns = {f"obs_{i}": ROWS["observations"][:, i] for i in sorted(range(11), key=str)}
    columns |= {"action_0": ROWS["actions"][:, 0], "Reward": ROWS["rewards"], "terminated": ROWS["terminals"]}
    return pd.DataFrame(columns | {"episode": list("bbbaaa")}, index=[9, 8, 7, 3, 2, 1])


@pytest.mark.parametrize(
    "data",
    [
        ROWS,
        {key: value.tolist() for key, value in ROWS.items()},
        {key: torch.from_numpy(value) for key, value in ROWS.items()},
        ROWS | {"actions": [torch.tensor(row, requires_grad=True).bfloat16() for row in ROWS["actions"]]},
        pd.DataFrame({key: list(value) for key, value in ROWS.items()}),
        numbered_columns(),
        numbered_columns().convert_dtypes(),
    ],
)
def test_every_form_gives_the_same_steps(data, tmp_path):
    dataset = load(data, tmp_path / "new folder")
    assert np.array_equal(dataset.observation, ROWS["observations"])
    assert np.array_equal(2 * dataset.action, ROWS["actions"])
    assert dataset.returns.tolist() == [10, 3]
    assert dataset.terminated.tolist() == [0, 0, 0, 0, 0, 1]


def test_the_same_data_reuses_its_file(tmp_path):
    path = store_arrays(ROWS, tmp_path)
    inode = path.stat().st_ino
    assert store_arrays(dict(reversed(ROWS.items())), tmp_path) == path
    assert path.stat().st_ino == inode
    other = store_arrays(ROWS | {"rewards": ROWS["rewards"] + 1}, tmp_path)
    assert sorted(tmp_path.iterdir()) == sorted({path, other})
    assert other != path


def test_only_the_arrays_that_are_read_are_stored(tmp_path):
    observations = {"position": ROWS["observations"], "name": ["Ann"] * 6}
    data = ROWS | {"observations": observations, "states": np.ones(6), "masks": np.ones(6), "age": np.ones(6)}
    stored = np.load(store_arrays(data, tmp_path))
    assert set(stored) == ROWS.keys() - {"observations"} | {"observations/position"}


@pytest.mark.parametrize("by_row", [False, True])
def test_dict_observations_lose_only_their_text(by_row, tmp_path, capsys):
    observations = {"b": np.arange(6), "a": np.ones((6, 2)), "mission": ["go"] * 6}
    if by_row:
        observations = [{key: value[row] for key, value in observations.items()} for row in range(6)]
    dataset = load(ROWS | {"observations": observations, "infos": [object()] * 6}, tmp_path)
    assert dataset.observation[4].tolist() == [1, 1, 4]
    printed = capsys.readouterr().out
    assert "Not read from the given dataset: infos." in printed
    assert "Not read: observations/mission." in printed


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([1, 2], "cannot be a list"),
        ({"obs": [1], "act": [1], "payoff": [1]}, "'rewards' is missing. The file has: act, obs, payoff"),
        (ROWS | {"rewards": [1, 2]}, "'rewards' has 2 rows"),
        (ROWS | {"rewards": [1, 2, None, 1, 1, 1]}, "'rewards' has values that are missing"),
        (ROWS | {"rewards": ["1"] * 6}, "'rewards' holds"),
        (ROWS | {"actions": [[1]] * 5 + [[1, 2]]}, "the rows of 'actions' differ in shape"),
        (numbered_columns().rename(columns={"obs_1": "Reward"}), "two columns named 'Reward'"),
    ],
)
def test_bad_data_is_refused_and_leaves_no_file(data, message, tmp_path):
    with pytest.raises(UserError, match=message):
        store_arrays(data, tmp_path)
    assert not list(tmp_path.iterdir())
