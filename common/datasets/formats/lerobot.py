"""A LeRobot folder. In version 2 each episode has its own Parquet file and videos, which version 3 joins."""

import contextlib
import io
import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from sotarl.common.datasets.columns import Column
from sotarl.common.datasets.dataset import Dataset
from sotarl.common.datasets.features import FIELDS, Features
from sotarl.common.datasets.files import arrow_array
from sotarl.common.datasets.joined import JoinedEpisodes
from sotarl.common.datasets.keys import field_of
from sotarl.common.datasets.request import Request
from sotarl.common.datasets.video import frames_at
from sotarl.common.envs.spaces import has_channels_last
from sotarl.common.errors import UserError

NAME = "a LeRobot folder"
COLUMN_KEYS = (*FIELDS, "subset")
BOOKKEEPING = ("timestamp", "frame_index", "episode_index", "index")
NOT_NUMBERS = ("video", "image", "audio", "string", "language")


def claims(path: Path) -> bool:
    return (path / "meta/info.json").exists() or any(path.glob("meta/episodes*"))


def read(path: Path, request: Request) -> Dataset:
    with _opening(path / "meta/info.json") as file:
        info = json.loads(file.read_bytes())
        if not info["codebase_version"].startswith(("v2.", "v3.")) or info.get("storage_format") == "lance":
            raise UserError("only LeRobot's versions 2 and 3 are read, with Parquet files. Convert it.")
        features = _features(info["features"], request)
        videos = [name for name in features.names if info["features"][name]["dtype"] == "video"]
        episodes, fps = _episodes(path, info, videos, request), info["fps"]
    numeric = ["timestamp", *(name for name in features.names if name not in features.cameras)]
    arrays, is_kept = _rows(numeric, episodes)
    numbers = [episode["episode_index"] for episode in episodes]
    joined = JoinedEpisodes(lambda index, name: arrays[name][index], numbers, "timestamp")

    def video_frames(name: str) -> Iterator[np.ndarray]:
        for file, group in itertools.groupby(enumerate(episodes), lambda pair: pair[1][name]):
            starts = {index: each.get(f"videos/{name}/from_timestamp", 0) for index, each in group}
            times = [start + arrays["timestamp"][index].astype(float) for index, start in starts.items()]
            yield from frames_at(file, np.concatenate(times, axis=None), fps)

    def read_feature(name: str) -> Column | Iterator[np.ndarray]:
        if name in arrays:
            return joined.column(name)
        return video_frames(name) if name in videos else _stored_images(name, is_kept)

    sources = [path / "meta/info.json", *sorted(path.glob("meta/episodes/*/*.parquet")), *is_kept]
    sources += dict.fromkeys(episode[name] for name in videos for episode in episodes)
    return features.build(joined.lengths, sources, read_feature)


def _is_downloaded(file: Path) -> bool:
    """A clone without Git LFS has a short text in place of each large file."""
    return file.is_file() and (file.stat().st_size > 1024 or b"git-lfs" not in file.read_bytes()[:64])


def _require(file: Path, advice: str = "") -> None:
    if not _is_downloaded(file):
        state = "only a Git LFS pointer. Run `git lfs pull`" if file.exists() else "missing. Download it"
        raise UserError(f"{file} is {state}{advice}.")


@contextlib.contextmanager
def _opening(file: Path) -> Iterator[Path]:
    """What goes wrong in the `with` block is reported as this file's fault."""
    _require(file)
    try:
        yield file
    except UserError:
        raise
    except (OSError, LookupError, TypeError, ValueError, AttributeError) as error:
        raise UserError(f"{file} is cut, or not as LeRobot writes it ({error!r}). Copy it again.") from None


@contextlib.contextmanager
def _parquet(file: Path) -> Iterator[Any]:
    import pyarrow.parquet as pq  # Other formats skip it.

    with _opening(file), pq.ParquetFile(file) as table:
        yield table


def _features(described: dict[str, Any], request: Request) -> Features:
    shapes = {}
    cameras = []
    for name, feature in described.items():
        shape = tuple(feature["shape"])
        details = feature.get("info") or feature.get("video_info") or {}
        is_depth = details.get("is_depth_map") or details.get("video.is_depth_map") or 1 in shape
        if feature["dtype"] in ("video", "image") and len(shape) == 3 and not is_depth:
            shapes[name] = (*(shape[:2] if has_channels_last(shape) else shape[1:]), 3)
            cameras.append(name)
        elif name not in BOOKKEEPING and feature["dtype"] not in NOT_NUMBERS:
            shapes[name] = shape
    request.note_unread([name for name in described if name not in (*shapes, *BOOKKEEPING)])

    def called(field: str) -> list[str]:
        return [name for name in shapes if field_of(name.removeprefix("next.")) == field][:1]

    observed = [name for name in shapes if name in cameras or field_of(name.split(".")[0]) == "observations"]
    usual = {
        "observation": [name for name in observed if not name.startswith("next.")],
        "action": called("actions") or [name for name in shapes if field_of(name.split(".")[0]) == "actions"],
        "reward": called("rewards"),
        "terminated": called("terminals") or called("dones") or [x for x in shapes if x == "next.success"],
    }
    return Features(shapes, cameras, usual, request)


def _episodes(root: Path, info: dict[str, Any], videos: list[str], request: Request) -> list[dict[str, Any]]:
    """What the folder says of each chosen episode, with the paths of its files under "data" and `videos`."""
    episodes = []
    if info["codebase_version"].startswith("v2."):
        with _opening(root / "meta/episodes.jsonl") as file:
            episodes = [json.loads(line) for line in file.read_bytes().splitlines() if line.strip()]
    else:
        for file in sorted(root.glob("meta/episodes/*/*.parquet")):
            with _parquet(file) as table:
                names = [name for name in table.schema_arrow.names if not name.startswith("stats/")]
                episodes += table.read(names).to_pylist()
        if len(episodes) < info["total_episodes"]:
            raise UserError(f"{root / 'meta/episodes'} lacks some of the episodes. Download it again.")
    in_file = {}
    for file in filter(_is_downloaded, sorted(root.glob("data/*/file-*.parquet"))):
        with _parquet(file) as table:
            in_file[file] = set(arrow_array(table.read(["episode_index"])[0]).ravel().tolist())
    for episode in episodes:
        number = episode["episode_index"]
        for name in ("data", *videos):
            prefix = f"videos/{name}" if name in videos else name
            episode[name] = root / info["video_path" if name in videos else "data_path"].format(
                video_key=name,
                episode_index=number,
                episode_chunk=number // info["chunks_size"],
                chunk_index=episode.get(f"{prefix}/chunk_index"),
                file_index=episode.get(f"{prefix}/file_index"),
            )
            # Links are not resolved, as the Hub's cache is made of them.
            if not episode[name].is_relative_to(root) or ".." in episode[name].relative_to(root).parts:
                raise UserError(f"meta/info.json names {episode[name]}, outside the folder. Fix its paths.")
        # LeRobot finds a row in any of version 3's files, so some published folders name the wrong one.
        if "data/file_index" in episode and number not in in_file.get(episode["data"], ()):
            episode["data"] = next((file for file in in_file if number in in_file[file]), episode["data"])
    subset = request.columns.subset
    if subset == "downloaded":
        episodes = [each for each in episodes if all(_is_downloaded(each[x]) for x in ("data", *videos))]
    elif subset is not None:
        episodes = [each for each in episodes if isinstance(subset, list) and each["episode_index"] in subset]
        if len(episodes) != len(set(subset)):
            raise UserError("replay_buffer.columns.subset must be `downloaded`, or a list of its episodes.")
    if not episodes:
        raise UserError("it has no episodes. Download or record them.")
    if len(episodes) != info["total_episodes"]:
        request.notes.append(f"Read {len(episodes):,} of the {info['total_episodes']:,} episodes.")
    if (tasks := len({str(each.get("tasks")) for each in episodes})) > 1:
        request.notes.append(f"These episodes show {tasks:,} tasks, and the policy is not told their text.")
    for file in dict.fromkeys(each[name] for each in episodes for name in ("data", *videos)):
        _require(file, ", or set replay_buffer.columns.subset=downloaded to read the other episodes")
    return sorted(episodes, key=lambda episode: (episode["data"], episode["episode_index"]))


def _rows(names: list[str], episodes: list[dict[str, Any]]) -> tuple[dict[str, Any], dict[Path, np.ndarray]]:
    """Each feature's array for each episode, and which rows of each file are theirs."""
    arrays: dict[str, list[np.ndarray]] = {name: [] for name in names}
    is_kept = {}
    for file, group in itertools.groupby(episodes, lambda episode: episode["data"]):
        numbers, lengths = zip(*((each["episode_index"], each["length"]) for each in group), strict=True)
        with _parquet(file) as stored:
            table = stored.read([*names, "episode_index"], use_threads=False)
            ids = arrow_array(table["episode_index"]).ravel()
            is_kept[file] = np.isin(ids, numbers)
            if not np.array_equal(ids[is_kept[file]], np.repeat(numbers, lengths)):
                raise UserError(f"{file} does not have the rows that meta/ lists for it. Copy both again.")
            for name in arrays:
                arrays[name] += np.split(arrow_array(table[name])[is_kept[file]], np.cumsum(lengths)[:-1])
    return arrays, is_kept


def _stored_images(name: str, is_kept: dict[Path, np.ndarray]) -> Iterator[np.ndarray]:
    for file, flags in is_kept.items():
        with _parquet(file) as table:
            cells = (cell for batch in table.iter_batches(64, columns=[name]) for cell in batch[name])
            for cell in itertools.compress(cells, flags):
                image = Image.open(io.BytesIO(cell["bytes"].as_py()), formats=["PNG", "JPEG"])
                yield np.asarray(image.convert("RGB"))
