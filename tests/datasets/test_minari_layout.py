"""Datasets that Minari wrote, and the names that they go by."""

import json
import shutil
import warnings
from pathlib import Path

import gymnasium
import h5py
import minari
import numpy as np
import pytest
from gymnasium import spaces
from helpers import train
from minari.data_collector import EpisodeBuffer

import sotarl
from sotarl.common.datasets import columns
from sotarl.common.datasets.load import dataset_env, load_dataset
from sotarl.common.datasets.minari_writer import stack
from sotarl.common.datasets.names import locate
from sotarl.common.envs.spaces import read_spaces
from sotarl.common.errors import UserError

ID = "group/toy-v0"
PENDULUM = gymnasium.make("Pendulum-v1")
SPEC = read_spaces(PENDULUM.observation_space, PENDULUM.action_space)
LENGTHS = (3, 1, 5)


def create(observation_space=PENDULUM.observation_space, action_space=PENDULUM.action_space, **options):
    """Three episodes with uneven infos, of which the second terminates."""
    observation_space.seed(0), action_space.seed(0)
    episodes = [
        EpisodeBuffer(
            observations=stack(observation_space, [observation_space.sample() for _ in range(length + 1)]),
            actions=stack(action_space, [action_space.sample() for _ in range(length)]),
            rewards=[1.0] * length,
            terminations=[length == 1] * length,
            truncations=[False] * (length - 1) + [length > 1],
            infos={f"key{length}": np.zeros(2 * length)},
        )
        for length in LENGTHS
    ]
    both = {"observation_space": observation_space, "action_space": action_space}
    with warnings.catch_warnings(action="ignore"):  # It asks for an author.
        return minari.create_dataset_from_buffers(ID, episodes, **both, **options)


def edit_metadata(dataset, **changes):
    path = dataset.storage.data_path / "metadata.json"
    metadata = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: value for key, value in metadata.items() if value is not None}))


def env_spec(**changes):
    return json.dumps(json.loads(PENDULUM.spec.to_json()) | changes)


@pytest.mark.parametrize("block_bytes", [48, 2**22])
def test_each_action_makes_exactly_one_transition(monkeypatch, capsys, block_bytes):
    monkeypatch.setattr(columns, "BLOCK_BYTES", block_bytes)
    episodes = list(create())
    data = load_dataset(ID, SPEC, False)
    assert np.array_equal(data.observation, np.concatenate([e.observations[:-1] for e in episodes]))
    assert np.array_equal(data.next_observation, np.concatenate([e.observations[1:] for e in episodes]))
    assert np.array_equal(2 * data.action, np.concatenate([e.actions for e in episodes]))
    assert data.lengths.tolist() == list(LENGTHS)
    assert np.flatnonzero(data.terminated).tolist() == [3]
    assert data.has_next.all()
    assert capsys.readouterr().out.splitlines() == [
        f"Dataset {ID}: 3 episodes, 9 steps, mean return 3.00.",
        "Not read: infos/key3.",
    ]


def test_an_id_a_folder_and_its_files_are_one_dataset(minari_root):
    create()
    names = [ID, *(f"{minari_root}/{ID}/{inner}" for inner in ("", "data", "data/main_data.hdf5"))]
    assert len({load_dataset(name, None, False).fingerprint for name in names}) == 1
    assert load_dataset(ID, None, False).spec.model_dump() == SPEC.model_dump()


@pytest.mark.parametrize("jpeg", [False, True])
def test_nested_observations_and_images_are_encoded_as_minari_reads_them(jpeg):
    pair = spaces.Tuple([spaces.Discrete(3), spaces.Box(-1, 1, (2,), np.float64)])
    space = spaces.Dict(view=spaces.Box(0, 255, (32, 32, 3), np.uint8), pair=pair)
    last = create(space, spaces.MultiDiscrete([2, 3]), jpeg_encoding=jpeg)[2]
    data = load_dataset(ID, None, True)
    assert np.array_equal(
        data.next_observation[4:], data.spec.observation.encode_rows(last.observations, 6)[1:]
    )
    assert np.array_equal(data.action[4:], last.actions)


def test_unbounded_actions_take_their_bounds_from_the_data():
    create(action_space=spaces.Box(-np.inf, np.inf, (2,)))
    data = load_dataset(ID, None, False)
    assert data.spec.action.bounded
    assert (data.action.min(), data.action.max()) == (-1, 1)


def test_reference_returns_come_from_the_metadata():
    dataset = create()
    assert load_dataset(ID, SPEC, False).reference_returns is None
    edit_metadata(dataset, ref_min_score=-1200, ref_max_score=-150)
    assert load_dataset(ID, SPEC, False).reference_returns == (-1200, -150)


def test_other_spaces_are_refused():
    create()
    narrow = read_spaces(PENDULUM.observation_space, spaces.Box(-1, 1, (1,)))
    with pytest.raises(UserError, match=r"'actions' are continuous from \[-2\] to \[2\], but the env's"):
        load_dataset(ID, narrow, False)
    with pytest.raises(UserError, match=r"'observations' are of shape \(3,\), but the env's .* \(4,\)"):
        load_dataset(ID, read_spaces(spaces.Box(0, 1, (4,)), PENDULUM.action_space), False)
    with pytest.raises(UserError, match="its actions are continuous"):
        load_dataset(ID, None, True)


@pytest.mark.parametrize(
    ("key", "values", "message"),
    [
        ("rewards", [0, 0, np.nan, 0, 0], "'rewards' has nan in row 2 of episode 2"),
        ("observations", np.full((6, 3), np.inf), "'observations' has inf in row 0 of episode 2"),
        ("observations", np.zeros((5, 3)), r"'observations' of episode 2 has shape \(5, 3\)"),
        ("actions", None, "episode 2 has no array 'actions'"),
    ],
)
def test_bad_episodes_are_refused_by_key_and_row(key, values, message):
    with h5py.File(create().storage.data_path / "main_data.hdf5", "a") as file:
        del file[f"episode_2/{key}"]
        if values is not None:
            file[f"episode_2/{key}"] = values
    with pytest.raises(UserError, match=message):
        load_dataset(ID, SPEC, False)


@pytest.mark.parametrize("text", ["{", "[1]", "{}"])
def test_damaged_metadata_is_refused(text):
    (create().storage.data_path / "metadata.json").write_text(text)
    with pytest.raises(UserError, match=r"metadata\.json is not as Minari writes it"):
        load_dataset(ID, SPEC, False)


def test_the_recorded_env_becomes_config_keys():
    dataset = create()
    assert dataset_env(ID) is None
    edit_metadata(dataset, env_spec=env_spec(kwargs={"g": 9.0, "render_mode": "human"}))
    assert dataset_env(ID) == {"name": "Pendulum-v1", "kwargs": {"g": 9.0}, "max_episode_steps": 200}
    edit_metadata(dataset, eval_env_spec=env_spec(max_episode_steps=50))
    assert dataset_env(ID)["max_episode_steps"] == 50


@pytest.mark.parametrize("name", [None, "Pendulum-v1", "my_envs:Pendulum-v1"])
def test_the_same_id_keeps_the_recorded_settings_and_typed_keys_win(name):
    edit_metadata(create(), env_spec=env_spec(kwargs={"g": 2.0}, max_episode_steps=50))
    unset = {"name": name, "library": "gymnasium", "kwargs": {}, "max_episode_steps": None}
    kept = {"name": name or "Pendulum-v1", "kwargs": {"g": 2.0}, "max_episode_steps": 50}
    assert dataset_env(ID, unset) == kept
    assert dataset_env(ID, unset | {"max_episode_steps": 7}) == kept | {"max_episode_steps": 7}
    assert dataset_env(ID, unset | {"kwargs": {"g": 0}})["kwargs"] == {"g": 0}
    assert dataset_env(ID, unset | {"kwargs": {"other": 1}})["kwargs"] == {"g": 2.0, "other": 1}


def test_another_env_takes_nothing_and_another_version_is_noted(capsys):
    edit_metadata(create(), env_spec=env_spec(id="Walker2d-v4", kwargs={"healthy_reward": 2}))
    assert dataset_env(ID, {"name": "Hopper-v4"}) is None
    assert dataset_env(ID, {"name": "Walker2d-v4", "library": "python"}) is None
    assert not capsys.readouterr().out
    assert dataset_env(ID, {"name": "Walker2d-v5"}) is None
    assert "recorded in Walker2d-v4, not Walker2d-v5" in capsys.readouterr().out


def test_a_recorded_wrapper_is_named_when_the_user_gives_only_the_id(capsys):
    wrappers = [{"name": "Trap", "entry_point": "trap:Trap", "kwargs": {}}]
    edit_metadata(create(), env_spec=env_spec(additional_wrappers=wrappers))
    assert "wrappers" not in dataset_env(ID, {"name": "Pendulum-v1"})
    assert "recorded with Trap" in capsys.readouterr().out
    assert dataset_env(ID, {"wrappers": ["mine:Trap"]})["wrappers"] == ["mine:Trap"]


def test_an_env_that_cannot_be_built_is_not_used(capsys):
    edit_metadata(create(), env_spec=env_spec(kwargs={"removed_since": 1}))
    assert dataset_env(ID) is None
    assert "cannot be built" in capsys.readouterr().out
    assert dataset_env(ID, build=False)["name"] == "Pendulum-v1"


def test_a_dataset_whose_env_is_not_installed_trains_without_evaluation(capsys):
    edit_metadata(create(), env_spec=env_spec(id="Unheard-v0", entry_point="unheard:Env"))
    train("td3_bc", "run", f"replay_buffer.dataset={ID}", "env.name=null")
    printed = capsys.readouterr().out
    assert "Unheard-v0, is not used: it is not registered" in printed
    assert "nothing is evaluated" in printed
    assert abs(sotarl.load_policy("run")(np.zeros(3))) <= 2


def test_a_stored_spec_with_the_datas_bounds_reads_the_same_again():
    create(action_space=spaces.Box(-np.inf, np.inf, (2,)))
    first = load_dataset(ID, None, False)
    assert load_dataset(ID, None, False, stored_spec=first.spec).fingerprint == first.fingerprint


@pytest.mark.parametrize(
    "changes",
    [
        {"entry_point": "trap:Env"},
        {"id": "trap:Pendulum-v1"},
        {"id": "Unheard-v0"},
        {"additional_wrappers": [{"name": "Trap", "entry_point": "trap:Trap", "kwargs": {}}]},
        {"kwargs": {"g": "${oc.env:HOME}"}},
    ],
)
def test_a_dataset_never_chooses_code_to_run(changes, monkeypatch, tmp_path, capsys):
    Path("trap.py").write_text("open('sprung', 'w').close()")
    monkeypatch.syspath_prepend(tmp_path)
    edit_metadata(create(), env_spec=env_spec(**changes), observation_space=None, action_space=None)
    assert dataset_env(ID) is None
    assert "give the env yourself: env.name" in capsys.readouterr().out
    with pytest.raises(UserError, match="does not record its spaces"):
        load_dataset(ID, None, False)
    assert len(load_dataset(ID, SPEC, False)) == 9
    assert not Path("sprung").exists()


@pytest.mark.filterwarnings("ignore:Misconfigured dataset")  # The copy keeps its id.
def test_minari_downloads_an_id_that_is_not_local(minari_root, monkeypatch):
    create()
    asked = []

    def download(name):
        asked.append(name)
        if name != "remote/toy-v1":
            raise ValueError("No such version.")
        shutil.copytree(minari_root / ID, minari_root / name)

    monkeypatch.setattr(minari, "download_dataset", download)
    assert dataset_env("remote/toy-v1") is None
    assert len(load_dataset("remote/toy-v1", SPEC, False)) == 9
    assert asked == ["remote/toy-v1"]
    with pytest.raises(UserError, match=f"could not download it: No such version. Did you mean '{ID}'"):
        load_dataset("group/toy-v7", SPEC, False)


@pytest.mark.parametrize(
    "name",
    ["hopper-v2.h5", "hopper-v2", "logs/walk-v0", "./walk-v0", "/nowhere/walk-v0", "~/walk-v0", "walk", ""],
)
def test_a_mistyped_path_is_not_downloaded(name):
    Path("logs").mkdir()
    Path("hopper-v2.hdf5").touch()
    with pytest.raises(UserError, match=r"no such file|is a folder with no"):
        load_dataset(name, SPEC, False)


def test_locate_pins_paths_and_leaves_ids(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/someone")
    Path("here-v0").mkdir()
    assert locate("~/a b.npz") == "/home/someone/a b.npz"
    assert locate("here-v0") == str(tmp_path / "here-v0")
    assert locate("mujoco/hopper/medium-v0") == "mujoco/hopper/medium-v0"
