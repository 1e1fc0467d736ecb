"""HDF5 and .npz files, as people really save them."""

import pickle
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
import psutil
import pytest
from gymnasium import spaces

from sotarl.common.datasets import columns
from sotarl.common.datasets.files import columns_in, open_arrays
from sotarl.common.datasets.load import dataset_env, load_dataset
from sotarl.common.envs.spaces import read_spaces
from sotarl.common.errors import UserError

STATES = spaces.Box(-np.inf, np.inf, (2,))
SPEC = read_spaces(STATES, spaces.Box(-2, 2, (1,)))
CHOICES = read_spaces(STATES, spaces.Discrete(3, start=-1))


@pytest.fixture(params=["hdf5", "npz"])
def save(request, monkeypatch):
    """Saves six rows, with a timeout at 2 and a terminal at 5. None removes a key."""
    monkeypatch.setattr(columns, "BLOCK_BYTES", 64)  # Even these then span blocks.

    def save(stem="data", **changes):
        arrays = {key: value for key, value in (six_rows() | changes).items() if value is not None}
        return write(f"{stem}.{request.param}", arrays)

    return save


def six_rows():
    return {
        "observations": np.arange(12, dtype=np.float32).reshape(6, 2),
        "actions": np.float32([[-2], [-1], [0], [1], [2], [0.5]]),
        "rewards": np.float32([2, 3, 5, 1, 1, 1]),
        "terminals": np.arange(6) == 5,
        "timeouts": np.arange(6) == 2,
    }


def write(name, arrays):
    if name.endswith("npz"):
        np.savez_compressed(name, **arrays)
    else:
        with h5py.File(name, "w") as file:
            file.update(arrays)
    return name


def changed(key, row, value):
    array = six_rows()[key].astype(np.float64)
    array[row] = value
    return {key: array}


def test_no_transition_crosses_episodes_and_dropped_rows_are_reported(save, capsys):
    data = load_dataset(save(), SPEC, False)
    assert data.done.tolist() == [0, 0, 1, 0, 0, 1]
    assert data.terminated.tolist() == [0, 0, 0, 0, 0, 1]
    assert data.has_next.tolist() == [1, 1, 0, 1, 1, 1]
    assert data.next_observation[[0, 1, 3, 4], 0].tolist() == [2, 4, 8, 10]
    assert np.shares_memory(data.observation, data.next_observation)
    assert data.returns.tolist() == [10, 3]
    [line] = capsys.readouterr().out.splitlines()
    assert "2 episodes, 6 steps, mean return 6.5" in line
    assert line.endswith("dropped from TD updates: 1.")


def test_actions_are_scaled_by_the_envs_bounds(save):
    assert load_dataset(save(), SPEC, False).action[:, 0].tolist() == [-1, -0.5, 0, 0.5, 1, 0.25]
    uneven = read_spaces(STATES, spaces.Box(np.float32([0, 3, -np.inf]), np.float32([10, 3, np.inf])))
    actions = np.float32([[i, 3, 100 * i] for i in range(6)])
    data = load_dataset(save(actions=actions), uneven, False)
    assert data.action[5].tolist() == [0, 0, 500]
    np.testing.assert_allclose([uneven.action.decode(row) for row in data.action], actions, atol=1e-6)


@pytest.mark.parametrize(
    "convert",
    [
        lambda array: array.astype(np.float64),
        lambda array: array.astype(">f4"),
        lambda array: array.astype(np.int8) if array.dtype == bool else array,
        lambda array: array.reshape(6, -1),
        np.squeeze,
        np.asfortranarray,
    ],
)
def test_other_dtypes_and_shapes_load_alike(save, convert):
    clean = load_dataset(save(), SPEC, False)
    other = load_dataset(save(**{key: convert(value) for key, value in six_rows().items()}), SPEC, False)
    assert other.fingerprint == clean.fingerprint


def test_a_column_major_array_is_freed_once_it_is_read(tmp_path):
    array = np.ones((10_000, 50), order="F")
    np.savez(tmp_path / "pandas.npz", observations=array)
    with open_arrays(tmp_path / "pandas.npz") as file:
        column = columns_in(file)["observations"]
        tracemalloc.start()
        assert column.numbers().all()
        held, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert held < array.nbytes / 2


@pytest.mark.parametrize("key", six_rows())
def test_the_fingerprint_notices_any_change(save, key):
    before = load_dataset(save(), SPEC, False).fingerprint
    assert load_dataset(save(**changed(key, 0, 1)), SPEC, False).fingerprint != before


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


def test_extra_keys_are_not_read_and_nothing_is_unpickled():
    traps = np.array([Trap()] * 6)
    assert len(load_dataset(write("extra.npz", six_rows() | {"infos": traps}), SPEC, False)) == 6
    assert len(load_dataset(write("extra.h5", six_rows() | {"infos/qpos": [np.nan]}), SPEC, False)) == 6
    with pytest.raises(UserError, match="'rewards' holds object"):
        load_dataset(write("objects.npz", six_rows() | {"rewards": traps}), SPEC, False)
    Path("data.pkl").write_bytes(pickle.dumps(Trap()))
    with pytest.raises(UserError, match="neither an HDF5 file nor an"):
        load_dataset("data.pkl", SPEC, False)
    assert not Path("sprung").exists()


@pytest.mark.parametrize("timeouts", [None, np.zeros(6)])
def test_next_observations_show_where_episodes_end(save, capsys, timeouts):
    following = six_rows()["observations"] + 2
    following[2] = -1
    data = load_dataset(save(next_observations=following, timeouts=timeouts), SPEC, False)
    assert data.lengths.tolist() == [3, 3]
    assert data.has_next.all()
    assert np.array_equal(data.next_observation, following)
    assert "marks no timeouts" in capsys.readouterr().out


def test_rounding_in_next_observations_ends_no_episode(save):
    following = np.nextafter(six_rows()["observations"] + 2, np.float32(np.inf))
    assert load_dataset(save(next_observations=following, timeouts=None), SPEC, False).lengths.tolist() == [6]


@pytest.mark.parametrize("timeouts", [None, np.zeros(6)])
def test_with_no_sign_of_timeouts_the_assumption_is_said(save, capsys, timeouts):
    name = save(timeouts=timeouts, terminals=np.arange(6) == 0)
    data = load_dataset(name, SPEC, False, max_episode_steps=2)
    assert data.lengths.tolist() == [1, 2, 2, 1]
    assert data.has_next.tolist() == [1, 1, 0, 1, 0, 0]
    assert "after the env's 2 steps" in capsys.readouterr().out
    assert load_dataset(name, SPEC, False).lengths.tolist() == [1, 5]
    assert "only terminals end an episode" in capsys.readouterr().out


@pytest.mark.parametrize("timeouts", [None, np.zeros(6), np.arange(6) % 3 == 2])
def test_terminals_that_look_like_timeouts_are_pointed_out(save, capsys, timeouts):
    data = load_dataset(save(timeouts=timeouts, terminals=np.arange(6) % 3 == 2), SPEC, False, 3)
    assert data.terminated.sum() == 2
    assert "Terminals exactly at the env's time limit: 2." in capsys.readouterr().out


def test_noise_past_the_bounds_is_clipped_and_counted(save, capsys):
    assert load_dataset(save(**changed("actions", 1, 2.4)), SPEC, False).action[1] == 1
    assert "Clipped 1 of 6 actions" in capsys.readouterr().out


def test_discrete_actions_count_from_zero(save):
    data = load_dataset(save(actions=np.float64([-1, 0, 1, 1, 0, -1])), CHOICES, True)
    assert data.action.dtype == np.int64
    assert data.action.tolist() == [[0], [1], [2], [2], [1], [0]]
    with pytest.raises(UserError, match=r"'actions' has 2.* in row 4, outside the env's actions, -1 to 1"):
        load_dataset(save(actions=[0, 0, 0, 0, 2, 0]), CHOICES, True)
    with pytest.raises(UserError, match=r"'actions' has 0.5 in row 5, which is not a discrete"):
        load_dataset(save(), None, True)


def test_discrete_and_dict_observations_are_encoded_as_the_envs_are(save):
    spec = read_spaces(spaces.Dict(cell=spaces.Discrete(6, start=1), at=STATES), spaces.Box(-2, 2, (1,)))
    parts = {"observations/cell": np.arange(1, 7), "observations/at": six_rows()["observations"]}
    data = load_dataset(save(observations=None, **parts), spec, False)
    assert np.array_equal(data.observation[4], spec.observation.encode({"cell": 5, "at": [8, 9]}))
    with pytest.raises(UserError, match=r"'observations/cell' has 7.* in row 5, outside"):
        load_dataset(save(observations=None, **parts | {"observations/cell": np.arange(2, 8)}), spec, False)
    with pytest.raises(UserError, match="'observations' is a group"):
        load_dataset(save(observations=None, **parts), SPEC, False)
    assert load_dataset(save(observations=None, **parts), None, False).observation[4].tolist() == [8, 9, 5]


def test_with_no_env_the_spaces_come_from_the_data(save, capsys):
    assert load_dataset(save(), None, False).spec.model_dump() == SPEC.model_dump()
    assert "the data's own range: -2 to 2" in capsys.readouterr().out
    assert load_dataset(save(actions=[-1, 0, 1] * 2), None, True).spec.model_dump() == CHOICES.model_dump()
    images = np.random.default_rng(0).integers(256, size=(6, 5, 4, 3), dtype=np.uint8)
    data = load_dataset(save(observations=images), None, False)
    assert np.array_equal(data.observation, images.transpose(0, 3, 1, 2))
    assert dataset_env(save()) is None


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"terminals": None}, "'terminals' is missing. The file has: actions, observations, rewards"),
        ({"rewards": np.zeros(5)}, "'rewards' has 5 rows, but 'observations' has 6"),
        ({"next_observations": np.zeros((7, 2))}, "'next_observations' has 7 rows"),
        ({key: value[:0] for key, value in six_rows().items()}, "'observations' is empty"),
        ({"rewards": np.zeros((6, 2))}, r"'rewards' has shape \(6, 2\)"),
        ({"rewards": np.array([b"1"] * 6)}, "'rewards' holds"),
        (changed("observations", 5, np.nan), "'observations' has nan in row 5"),
        (changed("observations", 3, 1e300), r"'observations' has 1e\+300 in row 3"),
        (changed("rewards", 4, -np.inf), "'rewards' has -inf in row 4"),
        (changed("actions", 1, np.nan), "'actions' has nan in row 1"),
        (changed("terminals", 2, 0.99), "'terminals' has 0.99 in row 2"),
        (changed("actions", 3, 5), "'actions' has 5.0 in row 3, far outside the env's bounds, -2 to 2"),
        ({"actions": six_rows()["actions"] * 2}, "'actions' has -4.0 in row 0, one of many"),
        (
            {"actions": np.zeros((6, 2))},
            "'actions' has 2 values a row, but the env's continuous action has 1",
        ),
        ({"observations": np.zeros((6, 3))}, r"'observations' has rows of shape \(3,\), but .* \(2,\)"),
    ],
)
def test_bad_data_is_refused_by_key_and_row(save, changes, message):
    with pytest.raises(UserError, match=rf"Dataset data\.\w+: {message}"):
        load_dataset(save(**changes), SPEC, False)


def test_a_file_cut_short_is_refused(save):
    path = Path(save())
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(UserError, match="cannot be read"):
        load_dataset(path.name, SPEC, False)


def test_what_cannot_fit_is_refused_before_it_is_read(save, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=100))
    with pytest.raises(UserError, match=r"its 6 steps need .* GB of memory"):
        load_dataset(save(**changed("rewards", 0, np.nan)), SPEC, False)


@pytest.mark.parametrize(
    ("stem", "env_name", "is_noted"),
    [
        ("walker2d_medium-v2", "Walker2d-v5", True),
        ("walker2d_medium-v2", "Walker2d-v4", False),
        ("halfcheetah_medium-v2", "HalfCheetah-v5", False),
        ("my_walks", "Walker2d-v5", False),
    ],
)
def test_d4rls_walker_in_a_later_env_gets_a_note(save, capsys, stem, env_name, is_noted):
    load_dataset(save(stem), SPEC, False, env_name=env_name)
    assert ("env.name=Walker2d-v4" in capsys.readouterr().out) == is_noted


def test_only_d4rls_own_files_have_its_reference_returns(save):
    assert load_dataset(save("hopper_medium_replay-v2"), SPEC, False).reference_returns == (-20.27, 3234.3)
    assert load_dataset(save("my_hopper_medium"), SPEC, False).reference_returns is None


@pytest.mark.parametrize("name", ["large.hdf5", "large.npz"])
def test_loading_takes_under_twice_the_datas_size(name, monkeypatch):
    monkeypatch.setattr(columns, "BLOCK_BYTES", 2**16)
    widths = {"observations": 17, "actions": 6, "rewards": 1, "terminals": 1}
    arrays = {key: np.zeros((20_000, width), np.float32) for key, width in widths.items()}
    write(name, arrays)
    tracemalloc.start()
    load_dataset(name, None, False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * sum(array.nbytes for array in arrays.values())
