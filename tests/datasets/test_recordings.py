"""LeRobot, robomimic and imitation. Each library wrote and loaded its files in recordings/."""

import concurrent.futures
import json
import os
import pickle
import shutil
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from gymnasium import spaces

import sotarl
from sotarl.common.config.columns import ColumnsConfig
from sotarl.common.datasets import cache, columns, video
from sotarl.common.datasets.formats import lerobot
from sotarl.common.datasets.load import load_dataset
from sotarl.common.envs.spaces import read_spaces
from sotarl.common.errors import UserError

RECORDINGS = Path(__file__).parent / "recordings"
TOP, WRIST, STILL = (f"observation.images.{name}" for name in ("top", "wrist", "still"))
STATE = "observation.state"


def load(path, spec=None, limit=None, needs_rewards=False, image_size=None, **keys):
    options = {"needs_rewards": needs_rewards, "image_size": image_size, "columns": ColumnsConfig(**keys)}
    return load_dataset(str(path), spec, False, limit, **options)


def loaded(name):
    return dict(np.load(RECORDINGS / f"{Path(name).stem}_loaded.npz"))


def entry(dataset, name, field="observation"):
    return np.stack([row[name] for row in dataset.spec.observation.decode(getattr(dataset, field))])


def raw_actions(dataset):
    low, high = np.array(dataset.spec.action.low), np.array(dataset.spec.action.high)
    return low + (dataset.action + 1) / 2 * (high - low)


def distance(frames, others):
    return abs(frames.astype(int) - others).mean((1, 2, 3)).max()


@pytest.fixture(params=["lerobot_v2", "lerobot_v3"])
def folder(request, tmp_path):
    return shutil.copytree(RECORDINGS / request.param, tmp_path / request.param)


def last(folder, pattern):
    return max(path for path in folder.rglob(Path(pattern).name) if path.match(pattern))


def video_of(folder, camera, pick=max):
    return pick(path for path in folder.rglob("*.mp4") if camera in str(path))


def test_lerobot_rows_are_those_of_its_own_loader(folder):
    dataset, theirs = load(folder, needs_rewards=True), loaded(folder)
    vectors = ["observation.effort", "observation.grid", STATE]
    assert [part.path[0] for part in dataset.spec.observation.parts] == sorted([*vectors, TOP, WRIST, STILL])
    for name in vectors:
        np.testing.assert_array_equal(entry(dataset, name).ravel(), theirs[name].ravel())
    actions = [theirs[name].reshape(13, -1) for name in sorted(theirs) if name.startswith("action")]
    np.testing.assert_allclose(raw_actions(dataset), np.concatenate(actions, 1), atol=1e-6)
    np.testing.assert_array_equal(dataset.reward, theirs["next.reward"])
    np.testing.assert_array_equal(dataset.terminated, theirs["next.done"])
    assert dataset.lengths.tolist() == np.bincount(theirs["episode_index"]).tolist()
    assert np.flatnonzero(~dataset.has_next).tolist() == [9]
    np.testing.assert_array_equal(dataset.next_observation[:-1], dataset.observation[1:])
    assert dataset.spec.observation.image_shape == (9, 32, 48)


@pytest.mark.parametrize("camera", [TOP, WRIST, STILL], ids=["av1", "h264", "png"])
def test_each_frame_is_that_of_lerobots_loader(folder, camera, monkeypatch):
    monkeypatch.setattr(columns, "BLOCK_BYTES", 50_000)
    theirs = loaded(folder)[camera]
    assert distance(entry(load(folder, observation=camera), camera), theirs) < 1
    assert distance(theirs[1:2], theirs[:1]) > 5
    # The second episode starts within version 3's files.
    assert distance(entry(load(folder, observation=camera, subset=[1, 2]), camera), theirs[4:]) < 1


@pytest.mark.parametrize("camera", [TOP, WRIST])
def test_a_video_is_sought_in_either_direction(camera, monkeypatch):
    monkeypatch.setattr(video, "LONG_GAP", 0.05)
    rows = np.array([7, 8, 1, 1, 9, 0])
    frames = np.stack(list(video.frames_at(video_of(RECORDINGS / "lerobot_v3", camera, min), rows / 30, 30)))
    assert distance(frames, loaded("lerobot_v3")[camera][rows]) < 1


@pytest.mark.parametrize("shift", [0.5 / 30, 1 / 30], ids=["between frames", "past the end"])
def test_a_row_with_no_frame_at_its_time_is_refused(folder, shift):
    file = last(folder, "data/*/*.parquet")
    table = pq.read_table(file)
    times = pa.array(table["timestamp"].to_numpy() + np.float32(shift))
    pq.write_table(table.set_column(table.schema.get_field_index("timestamp"), "timestamp", times), file)
    with pytest.raises(UserError, match=rf"{video_of(folder, TOP)} has no whole frame at 0\.\d+ s"):
        load(folder, observation=TOP)
    assert not list(Path("cache").glob("*-*"))


def test_cameras_shrink_to_the_image_size(folder):
    dataset = load(folder, image_size=16, observation="observation.images.*")
    means = loaded(folder)[WRIST].reshape(13, 16, 4, 16, 4, 3).mean((2, 4))
    assert dataset.spec.observation.image_shape == (9, 16, 16)
    assert distance(entry(dataset, WRIST), means) < 1


def test_an_envs_entries_find_their_features():
    path, theirs = RECORDINGS / "lerobot_v3", loaded("lerobot_v3")
    vector, action = spaces.Box(-9, 9, (3,)), spaces.Box(-4, 4, (3,))
    pixels = spaces.Dict(top=spaces.Box(0, 255, (3, 32, 48), np.uint8))
    dataset = load(path, read_spaces(spaces.Dict(agent_pos=vector, pixels=pixels), action))
    np.testing.assert_array_equal(entry(dataset, "agent_pos"), theirs[STATE])
    assert (
        distance(dataset.spec.observation.images(dataset.observation), theirs[TOP].transpose(0, 3, 1, 2)) < 1
    )
    np.testing.assert_allclose(4 * dataset.action[:, 2], theirs["action.gripper"], atol=1e-6)

    np.testing.assert_array_equal(load(path, read_spaces(vector, action)).observation, theirs[STATE])
    wider = read_spaces(spaces.Box(-9, 9, (4,)), action)
    joined = load(path, wider, observation=[STATE, "observation.effort"]).observation
    np.testing.assert_array_equal(joined, np.column_stack([theirs[STATE], theirs["observation.effort"]]))
    with pytest.raises(UserError, match=r"goal.* no one feature"):
        load(path, read_spaces(spaces.Dict(goal=vector), action))


@pytest.mark.parametrize("kind", ["video", "rows", "info"])
@pytest.mark.parametrize("damage", ["missing", "cut", "pointer"])
def test_a_damaged_file_is_refused_by_name(folder, kind, damage):
    load(folder)  # The cache must not hide it.
    files = {"video": video_of(folder, WRIST), "rows": last(folder, "data/*/*.parquet")}
    file = files.get(kind, folder / "meta/info.json")
    content = file.read_bytes()
    file.unlink()
    if damage != "missing":
        file.write_bytes(
            content[:-200] if damage == "cut" else b"version https://git-lfs.github.com/spec/v1\n"
        )
    words = {"missing": "is missing", "cut": "", "pointer": "is only a Git LFS pointer"}[damage]
    with pytest.raises(UserError, match=f"{file} {words}"):
        load(folder)


def test_a_partial_download_gives_what_it_has(folder):
    video_of(folder, TOP).unlink()
    assert len(load(folder, observation=[STATE, WRIST])) == 13
    assert load(folder, subset="downloaded").lengths.tolist() == [4, 6]
    with pytest.raises(UserError, match="a list of its episodes"):
        load(folder, subset=[0, 7])
    with pytest.raises(UserError, match=r"Did you mean 'observation\.state'"):
        load(folder, observation="observation.sate")


def test_a_deleted_episode_and_links_to_a_hubs_cache(tmp_path):
    folder = shutil.copytree(RECORDINGS / "lerobot_v2", tmp_path / "snapshot", copy_function=os.symlink)
    listing = folder / "meta/episodes.jsonl"
    lines = listing.read_text().splitlines()
    listing.unlink()
    listing.write_text(f"{lines[0]}\n{lines[2]}\n")
    assert distance(entry(load(folder), TOP), np.delete(loaded("lerobot_v2")[TOP], range(4, 10), 0)) < 1


def test_rows_are_found_in_whichever_file_has_them(tmp_path):
    folder = shutil.copytree(RECORDINGS / "lerobot_v3", tmp_path / "renamed")
    min(folder.glob("data/*/*.parquet")).rename(folder / "data/chunk-000/file-007.parquet")
    theirs = np.roll(loaded("lerobot_v3")[TOP], 3, 0)
    assert distance(entry(load(folder), TOP), theirs) < 1


def test_without_rewards_only_imitation_reads_it(folder):
    info = json.loads((folder / "meta/info.json").read_text())
    del info["features"]["next.reward"]
    (folder / "meta/info.json").write_text(json.dumps(info))
    assert not load(folder).has_rewards
    with pytest.raises(UserError, match=r"it has no reward.*use bc"):
        load(folder, needs_rewards=True)


def test_frames_are_decoded_once_and_again_after_a_change(folder, monkeypatch):
    decoded = []
    monkeypatch.setattr(lerobot, "frames_at", lambda *given: decoded.append(1) or video.frames_at(*given))
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: load(folder, observation=TOP), range(2))
    videos = len(decoded)
    assert videos == len([path for path in folder.rglob("*.mp4") if TOP in str(path)])
    first.observation[:] = 0  # It must not reach the file.
    assert load(folder, observation=TOP).observation.any()
    assert (len(decoded), first.fingerprint) == (videos, second.fingerprint)

    file = video_of(folder, TOP)
    before = file.stat()
    file.write_bytes(video_of(folder, TOP, min).read_bytes())
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    changed = load(folder, observation=TOP)
    assert changed.fingerprint != second.fingerprint
    (kept,) = Path("cache").glob("*.rows")
    shutil.copy(kept, kept.with_suffix(".unfinished"))  # As a kill leaves it.
    fingerprint = changed.fingerprint
    os.truncate(kept, 100)
    assert load(folder, observation=TOP).fingerprint == fingerprint
    assert list(Path("cache").glob("*-*")) == [kept]


def test_frames_that_the_disk_cannot_hold_are_refused_at_once(folder, monkeypatch):
    usage = shutil.disk_usage(folder)._replace(free=10**8)
    monkeypatch.setattr(cache.shutil, "disk_usage", lambda _: usage)
    monkeypatch.setattr(lerobot, "frames_at", None)
    with pytest.raises(UserError, match=r"need 0\.50 GB in .*cache, but 0\.10 GB is free"):
        load(folder, image_size=2000)


def test_robomimic_rows_are_those_of_its_own_loader():
    dataset, theirs = load(RECORDINGS / "robomimic.hdf5", needs_rewards=True), loaded("robomimic")
    for name in ("object", "robot0_eef_pos", "agentview_image"):
        np.testing.assert_allclose(entry(dataset, name), theirs[f"obs.{name}"], atol=1e-6)
        following = entry(dataset, name, "next_observation")
        np.testing.assert_allclose(following, theirs[f"next_obs.{name}"], atol=1e-6)
    np.testing.assert_allclose(raw_actions(dataset), theirs["actions"], atol=1e-6)
    np.testing.assert_allclose(dataset.reward, theirs["rewards"])
    # Its `dones` mark success, which lasts for several steps.
    assert dataset.lengths.tolist() == [3, 1, 4]
    np.testing.assert_array_equal(dataset.terminated, dataset.done & (theirs["dones"] == 1))
    assert dataset.has_next.all()


@pytest.mark.parametrize(
    ("mask", "lengths", "held_out"),
    [(None, [3, 1, 4], (1,)), ("better", [1, 4], (1,)), ("train", [3, 4], ()), ("valid", [1], ())],
)
def test_a_robomimic_mask_chooses_demos(mask, lengths, held_out):
    dataset = load(RECORDINGS / "robomimic.hdf5", subset=mask)
    assert (dataset.lengths.tolist(), dataset.held_out) == (lengths, held_out)


def test_a_faulty_robomimic_file_is_refused_by_name():
    path = shutil.copy(RECORDINGS / "robomimic.hdf5", "demos.hdf5")
    with pytest.raises(UserError, match="Its masks are: better"):
        load(path, subset="test")
    with h5py.File(path, "a") as file:
        del file["data/demo_10/obs/object"]
    with pytest.raises(UserError, match="demo_10 has no array 'obs/object'"):
        load(path)
    with h5py.File(path, "a") as file:
        del file["data/demo_0/obs"]
    with pytest.raises(UserError, match="dataset_states_to_obs"):
        load(path)


def test_imitation_rows_are_those_of_its_own_loader(monkeypatch):
    theirs = loaded("imitation")
    monkeypatch.setattr(pickle, "load", None)
    dataset = load(RECORDINGS / "imitation.npz", needs_rewards=True)
    np.testing.assert_array_equal(dataset.observation, theirs["obs"])
    np.testing.assert_array_equal(dataset.next_observation, theirs["next_obs"])
    np.testing.assert_allclose(raw_actions(dataset), theirs["acts"], atol=1e-6)
    np.testing.assert_array_equal(dataset.reward, theirs["rews"])
    assert np.flatnonzero(dataset.terminated).tolist() == [3, 9]
    # Its `terminal` is also true at a time limit.
    assert np.flatnonzero(load(RECORDINGS / "imitation.npz", limit=6).terminated).tolist() == [3]


def test_one_imitation_episode_with_no_rewards():
    arrays = {"obs": np.arange(4.0)[:, None], "acts": [0.1, 0.2, 0.3], "terminal": [True]}
    np.savez("one.npz", **arrays, indices=np.cumsum([]))
    assert load("one.npz").next_observation.ravel().tolist() == [1, 2, 3]
    np.savez("bad.npz", **arrays, indices=[2])
    with pytest.raises(UserError, match="'indices' do not split"):
        load("bad.npz")


def test_a_policy_takes_the_datasets_own_names(tmp_path):
    config = {
        "budget": "smoke",
        "compile.compile": False,
        "env.image_size": 36,
        "replay_buffer.columns.observation": [STATE, TOP],
    }
    run = sotarl.train("bc", config, dataset=RECORDINGS / "lerobot_v3", folder=tmp_path / "run")
    action = run.policy({STATE: np.zeros(3), TOP: np.zeros((36, 36, 3), np.uint8)})
    assert {name: value.shape for name, value in action.items()} == {
        "action.arm": (2,),
        "action.gripper": (1,),
    }
