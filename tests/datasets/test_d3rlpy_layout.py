"""HDF5 files with the keys that d3rlpy 1.0.0, 1.1.1 and 2.8.1 write."""

import h5py
import numpy as np
import pytest
from test_d4rl_layout import SPEC, six_rows, write

from sotarl.common.datasets import columns
from sotarl.common.datasets.load import load_dataset
from sotarl.common.errors import UserError

VERSION_1 = {key: six_rows()[key] for key in ("observations", "actions", "rewards")} | {
    "terminals": np.float32([0, 0, 0, 0, 0, 1]),
    "episode_terminals": np.float32([0, 0, 1, 0, 0, 1]),
    "discrete_action": False,
}


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(columns, "BLOCK_BYTES", 48)


def version_2(as_tuple=False):
    arrays = {
        "columns": ["observations", "actions", "rewards", "terminated"],
        "num_episodes": 2,
        "version": "2.1",
    }
    for episode, rows in enumerate([slice(0, 3), slice(3, 6)]):
        observations = VERSION_1["observations"][rows]
        if as_tuple:
            arrays[f"observations_{episode}_0"] = observations[:, :1]
            arrays[f"observations_{episode}_1"] = observations[:, 1:]
        else:
            arrays[f"observations_{episode}"] = observations
        arrays[f"actions_{episode}"] = VERSION_1["actions"][rows]
        arrays[f"rewards_{episode}"] = VERSION_1["rewards"][rows, None]
        arrays[f"terminated_{episode}"] = episode == 1
    return arrays


@pytest.mark.parametrize("arrays", [VERSION_1 | {"version": "1.0"}, version_2(), version_2(as_tuple=True)])
def test_the_files_own_episodes_are_read_whatever_the_envs_limit(arrays, capsys):
    data = load_dataset(write("data.h5", arrays), None, False, max_episode_steps=4)
    assert data.lengths.tolist() == [3, 3]
    assert data.has_next.tolist() == [1, 1, 0, 1, 1, 1]
    assert data.fingerprint == load_dataset(write("d4rl.h5", six_rows()), SPEC, False).fingerprint
    assert "Not read" not in capsys.readouterr().out


def test_before_1_1_a_reward_and_a_terminal_follow_their_action(capsys):
    arrays = VERSION_1 | {"create_mask": False, "mask_size": 1, "mine": np.zeros(6)}
    data = load_dataset(write("data.h5", arrays), SPEC, False)
    assert data.observation[:, 0].tolist() == [0, 2, 6, 8]
    assert data.next_observation[:, 0].tolist() == [2, 4, 8, 10]
    assert data.action[:, 0].tolist() == [-1, -0.5, 0.5, 1]
    assert data.reward.tolist() == [3, 5, 1, 1]
    assert data.done.tolist() == [0, 1, 0, 1]
    assert data.terminated.tolist() == [0, 0, 0, 1]
    assert [line for line in capsys.readouterr().out.splitlines() if "Not read" in line] == [
        "Not read: mine."
    ]


@pytest.mark.parametrize(
    ("marks", "lengths"), [({"version": "1.0"}, [3, 3]), ({"create_mask": False}, [2, 2])]
)
def test_a_terminal_that_is_also_flagged_a_row_early_ends_one_episode(marks, lengths):
    data = load_dataset(write("data.h5", VERSION_1 | marks | {"terminals": [0, 1, 1, 0, 1, 1]}), SPEC, False)
    assert data.lengths.tolist() == lengths and np.array_equal(data.terminated, data.done)


def test_a_version_2_file_names_what_is_unread_or_missing(capsys):
    arrays = version_2()
    arrays["columns"].append("weights")
    load_dataset(write("data.h5", arrays), SPEC, False)
    assert "Not read: weights." in capsys.readouterr().out
    with h5py.File("data.h5", "a") as file:
        del file["actions_1"]
    with pytest.raises(UserError, match="episode 1 has no array 'actions'"):
        load_dataset("data.h5", SPEC, False)
