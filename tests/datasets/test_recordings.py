"""LeRobot, robomimic and imitation. Each library wrote and loaded its files in recordings/."""

import concurrent.futures
import contextlib
import errno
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


@contextlib.contextmanager
def editing_info(folder):
    info = json.loads((folder / "meta/info.json").read_text())
    yield info
    (folder / "meta/info.json").write_text(json.dumps(info))


def edit_column(file, name, change):
    table = pq.read_table(file)
    values = pa.array(change(table[name].to_pylist()), table[name].type)
    pq.write_table(table.set_column(table.schema.get_field_index(name), name, values), file)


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
    rows = np.array([7, 8, 1, 2, 9, 0])
    frames = np.stack(list(video.frames_at(video_of(RECORDINGS / "lerobot_v3", camera, min), rows / 30, 30)))
    assert distance(frames, loaded("lerobot_v3")[camera][rows]) < 1


@pytest.mark.parametrize("shift", [0.5 / 30, 1 / 30], ids=["between frames", "past the end"])
def test_a_row_with_no_frame_at_its_time_is_refused(folder, shift):
    edit_column(last(folder, "data/*/*.parquet"), "timestamp", lambda times: np.add(times, shift))
    with pytest.raises(UserError, match=rf"{video_of(folder, TOP)} has no whole frame at 0\.\d+ s"):
        load(folder, observation=TOP)
    assert not list(Path("cache").glob("*-*"))


def test_an_episode_does_not_take_the_next_ones_frames(tmp_path):
    """As when a video that lacks its last frame is joined to others."""
    folder = shutil.copytree(RECORDINGS / "lerobot_v3", tmp_path / "short")
    listing = last(folder, "meta/episodes/*/*.parquet")
    edit_column(listing, f"videos/{TOP}/from_timestamp", lambda starts: [0, starts[1] - 1 / 30, 0])
    with pytest.raises(UserError, match=rf"{video_of(folder, TOP, min)} has one frame for two rows"):
        load(folder, observation=TOP)


def test_cameras_shrink_to_the_image_size(folder):
    dataset = load(folder, image_size=16, observation=WRIST)
    assert (
        distance(entry(dataset, WRIST), loaded(folder)[WRIST].reshape(13, 16, 4, 16, 4, 3).mean((2, 4))) < 1
    )
    dataset = load(folder, image_size=24, observation="observation.images.*")
    assert dataset.spec.observation.image_shape == (9, 16, 24)


def test_large_cameras_shrink_and_depth_maps_are_no_states(folder, capsys):
    with editing_info(folder) as info:
        for name in (TOP, WRIST, STILL):
            info["features"][name]["shape"] = [480, 640, 3]
        info["features"]["observation.depth"] = {"dtype": "uint16", "shape": [480, 640]}
    assert load(folder).spec.observation.image_shape == (9, 96, 128)
    printed = capsys.readouterr().out
    assert "resize((128, 96)" in printed and "Not read: " in printed and "observation.depth" in printed
    assert load(folder, image_size=640, observation=TOP).spec.observation.image_shape == (3, 480, 640)


def test_several_tasks_are_pointed_out(tmp_path, capsys):
    folder = shutil.copytree(RECORDINGS / "lerobot_v3", tmp_path / "tasks")
    edit_column(last(folder, "meta/episodes/*/*.parquet"), "tasks", lambda _: [["lift"], ["lift"], ["pour"]])
    load(folder, observation=STATE, subset=[0, 1])
    assert "tasks" not in capsys.readouterr().out.replace(str(folder), "")
    load(folder, observation=STATE)
    assert "2 tasks" in capsys.readouterr().out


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


VECTOR = spaces.Box(-9, 9, (3,))


@pytest.mark.parametrize(
    ("space", "named", "words"),
    [
        (spaces.Dict(a=spaces.Dict(state=VECTOR), b=spaces.Dict(state=VECTOR)), None, "no one feature"),
        (spaces.Dict(top=spaces.Box(0, 1, (32, 48, 3))), None, "no one feature"),
        (spaces.Dict(side=spaces.Box(0, 255, (32, 48, 3), np.uint8)), None, "no one feature"),
        (VECTOR, [STATE, "observation.effort"], r"rows of shape \(4,\)"),
    ],
    ids=["one feature for two entries", "pixels up to 1", "another camera", "more than the env has"],
)
def test_an_env_that_differs_is_refused(space, named, words):
    with pytest.raises(UserError, match=words):
        load(RECORDINGS / "lerobot_v3", read_spaces(space, spaces.Box(-4, 4, (3,))), observation=named)


def test_named_features_fill_entries_of_other_names():
    space = spaces.Dict(joints=VECTOR, camera=spaces.Box(0, 255, (32, 48, 3), np.uint8))
    spec, theirs = read_spaces(space, spaces.Box(-4, 4, (3,))), loaded("lerobot_v3")
    dataset = load(RECORDINGS / "lerobot_v3", spec, observation=[STATE, TOP])
    np.testing.assert_array_equal(entry(dataset, "joints"), theirs[STATE])
    assert distance(entry(dataset, "camera"), theirs[TOP]) < 1


def test_a_name_with_a_slash_is_found_again(folder):
    with editing_info(folder) as info:
        info["features"]["arm/joints"] = info["features"].pop(STATE)
    for file in folder.glob("data/*/*.parquet"):
        table = pq.read_table(file)
        pq.write_table(table.append_column("arm/joints", table[STATE]), file)
    first = load(folder, observation=["arm/joints", "observation.effort"])
    again = load(folder, first.spec, observation=["arm/joints", "observation.effort"])
    np.testing.assert_array_equal(again.observation, first.observation)


@pytest.mark.parametrize("start", ["..", None], ids=["relative", "absolute"])
def test_no_file_outside_the_folder_is_read(folder, start):
    shutil.move(folder / "videos", folder.parent)
    with editing_info(folder) as info:
        info["video_path"] = f"{start or folder.parent}/{info['video_path']}"
    with pytest.raises(UserError, match="outside the folder"):
        load(folder)


def test_an_image_is_not_read_from_a_path(folder):
    file, private = last(folder, "data/*/*.parquet"), folder.parent / "private.png"
    private.write_bytes(pq.read_table(file)[STILL][0]["bytes"].as_py())
    edit_column(file, STILL, lambda cells: [{"bytes": None, "path": str(private)}] * len(cells))
    with pytest.raises(UserError, match=f"{file} is cut, or not as LeRobot writes it"):
        load(folder)


def test_info_without_its_rate_is_refused_by_name(folder):
    with editing_info(folder) as info:
        del info["fps"]
    with pytest.raises(UserError, match=r"info\.json is cut.*fps"):
        load(folder)


def test_a_leftover_file_does_not_replace_the_listed_one(folder):
    for name in ("chunk-000/file-100", "chunk-000/file-101", "chunk-009/file-000"):
        leftover = folder / f"data/{name}.parquet"
        leftover.parent.mkdir(exist_ok=True)
        shutil.copy(min(folder.glob("data/*/*.parquet")), leftover)
        edit_column(leftover, STATE, lambda rows: [[0.0] * 3] * len(rows))
    np.testing.assert_array_equal(load(folder, observation=STATE).observation, loaded(folder)[STATE])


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
    with editing_info(folder) as info:
        del info["features"]["next.reward"]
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
    with pytest.raises(UserError, match=r"need 0\.34 GB in .*cache, but 0\.10 GB is free"):
        load(folder, image_size=2000)


@pytest.mark.parametrize(("owner", "name"), [(cache.filelock, "FileLock"), (cache, "sync")])
def test_a_cache_that_cannot_be_written_is_still_read(owner, name, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    path = RECORDINGS / "lerobot_v3"
    first = load(path, observation=TOP)
    monkeypatch.setattr(owner, name, refuse)
    assert load(path, observation=TOP).fingerprint == first.fingerprint
    with pytest.raises(UserError, match=r"cache: No space left.*SOTARL_DATASET_CACHE"):
        load(path, observation=WRIST)
    assert len(list(Path("cache").glob("*-*"))) == 1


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


@pytest.mark.parametrize("name", ["imitation.npz", "imitation_v1"])
def test_imitation_rows_are_those_of_its_own_loader(name, monkeypatch):
    theirs = loaded(name)
    monkeypatch.setattr(pickle, "load", None)
    dataset = load(RECORDINGS / name, needs_rewards=True)
    np.testing.assert_array_equal(dataset.observation, theirs["obs"])
    np.testing.assert_array_equal(dataset.next_observation, theirs["next_obs"])
    np.testing.assert_allclose(raw_actions(dataset), theirs["acts"], atol=1e-6)
    np.testing.assert_array_equal(dataset.reward, theirs["rews"])
    assert np.flatnonzero(dataset.terminated).tolist() == [3, 9]
    # Its `terminal` is also true at a time limit.
    assert np.flatnonzero(load(RECORDINGS / name, limit=6).terminated).tolist() == [3]


def test_a_faulty_imitation_folder_is_refused():
    folder = shutil.copytree(RECORDINGS / "imitation_v1", Path("demos"))
    (file,) = folder.glob("*.arrow")
    file = file.rename(folder / "data-00000-of-00002.arrow")
    with pytest.raises(UserError, match=r"1 file like data-00000-of-00002\.arrow"):
        load(folder)
    file = file.rename(folder / "data-00000-of-00001.arrow")
    file.write_bytes(file.read_bytes()[:-200])
    with pytest.raises(UserError, match="cannot be read"):
        load(folder)
    table = pa.table({"text": ["no steps"]})
    with pa.ipc.new_stream(file, table.schema) as stream:
        stream.write_table(table)
    with pytest.raises(UserError, match="lack the imitation library's obs"):
        load(folder)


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
    action = run.policy({STATE: np.zeros(3), TOP: np.zeros((24, 36, 3), np.uint8)})
    assert {name: value.shape for name, value in action.items()} == {
        "action.arm": (2,),
        "action.gripper": (1,),
    }
