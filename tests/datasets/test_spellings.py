"""The other names that people give their arrays, and the other ways to mark an episode's end."""

import h5py
import numpy as np
import pytest
from test_d4rl_layout import SPEC, six_rows, write

from sotarl.common.datasets.load import load_dataset
from sotarl.common.errors import UserError

NO_FLAGS = {key: six_rows()[key] for key in ("observations", "actions", "rewards")}


def at(*rows):
    return np.isin(np.arange(6), rows)


def load(arrays, limit=None, **options):
    return load_dataset(write("data.npz", arrays), SPEC, False, limit, **options)


@pytest.mark.parametrize(
    "names",
    [
        "obs acts rews terminations truncations next_obs",
        "observation action reward terminal timeout next_observation",
        "states act rew terminated truncated next_states",
        "Observations ACTIONS Rewards is_terminal time_outs Next-Obs",
    ],
)
def test_other_spellings_are_read(names, capsys):
    arrays = six_rows() | {"next_observations": -six_rows()["observations"]}
    expected = load(arrays).fingerprint
    assert load(dict(zip(names.split(), arrays.values(), strict=True))).fingerprint == expected
    assert "Not read" not in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "limit", "lengths", "terminals"),
    [
        ({"terminals": at(5), "dones": at(1, 5)}, 3, [2, 4], [5]),
        ({"dones": at(1, 5), "timeouts": at(1)}, None, [2, 4], [5]),
        ({"dones": at(1, 5)}, 4, [2, 4], [1]),
        ({"dones": at(1, 5)}, None, [2, 4], [1, 5]),
        ({"dones": at(5)}, 4, [4, 2], [5]),
        ({"terminals": at(5), "episode_starts": at(0, 2)}, 3, [2, 4], [5]),
        ({"episode_starts": at(0, 1, 4)}, 3, [1, 3, 2], [0]),
        ({"episode_starts": at(0, 1, 4)}, None, [1, 3, 2], []),
        ({"terminals": at(), "episode": 2**40 + np.array([1, 1, 0, 0, 0, 2])}, None, [2, 3, 1], []),
        ({"terminals": at(1, 3), "episode": [0, 0, 1, 1, 0, 0]}, None, [2, 2, 2], [1, 3]),
        ({"terminals": at(1, 5), "episode_starts": [0, 2]}, None, [2, 4], [1, 5]),
        ({"is_terminal": at(5), "is_last": at(1, 5)}, None, [2, 4], [5]),
        ({"terminals": at(5), "episode_ends": [1, 3, 6]}, None, [1, 2, 3], [5]),
        ({"terminals": at(1, 5), "episode_ends": [7, 7]}, None, [2, 4], [1, 5]),
        ({"episode_ends": [2, 6]}, 4, [2, 4], [1]),
        ({"dones_float": at(1, 5), "masks": ~at(1)}, None, [2, 4], [1]),
        ({"dones": at(1, 5), "masks": ~at(3)}, None, [2, 4], [1, 5]),
    ],
)
def test_episode_ends_and_terminals(flags, limit, lengths, terminals, capsys):
    data = load(NO_FLAGS | flags, limit)
    assert data.lengths.tolist() == lengths
    assert np.flatnonzero(data.terminated).tolist() == terminals
    is_exact = bool({"terminals", "is_terminal", "dones_float"} & flags.keys())
    assert ("has no 'terminals'. Assumed" in capsys.readouterr().out) != is_exact


def test_a_last_episode_needs_no_flag_where_the_others_have_none():
    assert load(NO_FLAGS | {"episode": [0, 0, 0, 0, 1, 1]}).whole.returns.tolist() == [11, 2]


def test_interleaved_episodes_are_refused():
    with pytest.raises(UserError, match="'episode' leaves an episode after row 0, and comes back"):
        load(NO_FLAGS | {"episode": [0, 1] * 3})


@pytest.mark.parametrize("name", ["data.npz", "data.h5"])
def test_every_unread_key_is_named(name, capsys):
    extra = {"infos/qpos": np.zeros((6, 2)), "cut": at(1), "goals": np.zeros(7), "sizes": [1, 2]}
    extra |= {"seed": 3, "policy/weight": np.zeros((2, 2)), "policy/bias": np.zeros(2)}
    load_dataset(write(name, six_rows() | extra), SPEC, False)
    assert "Not read: cut, goals, infos/qpos, policy/, sizes.\n" in capsys.readouterr().out


def test_links_inside_a_file_are_followed_once():
    with h5py.File(write("data.h5", NO_FLAGS | {"extra/flags": at(2, 5)}), "a") as file:
        file["terminals"] = file["extra/flags"]
        file["extra/root"] = h5py.SoftLink("/")
    assert load_dataset("data.h5", SPEC, False).lengths.tolist() == [3, 3]


def test_two_keys_that_mean_the_same(capsys):
    assert load(six_rows() | {"truncations": at(1)}).lengths.tolist() == [3, 3]
    assert "Not read: truncations." in capsys.readouterr().out
    arrays = NO_FLAGS | {"terminals": at(5), "truncations": at(1)}
    assert load(arrays | {"truncated": at(1).astype(float)}).lengths.tolist() == [2, 4]
    with pytest.raises(
        UserError, match="'truncations' and 'truncated' mean the same, but their values differ"
    ):
        load(arrays | {"truncated": at(2)})
    arrays["obs"] = arrays.pop("observations")
    assert np.array_equal(load(arrays | {"states": np.zeros((6, 9))}).observation, arrays["obs"])


def test_a_run_keeps_the_reading_that_it_began_with(capsys):
    arrays = six_rows() | {"next_obs": -six_rows()["observations"]}
    # The first release gave this for the file, as it did not know next_obs.
    released = "6-1f602a01"
    assert load(arrays, stored_fingerprint=released).fingerprint == released
    assert "the data that it began with: next_obs." in capsys.readouterr().out
    today = load(arrays).fingerprint
    assert today != released
    assert load(arrays, stored_fingerprint=today).fingerprint == today
