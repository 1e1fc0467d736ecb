"""A Minari folder: for each episode, T actions and T + 1 observations."""

import contextlib
import io
import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from minari.dataset.minari_storage import MinariStorage
from minari.serialization import deserialize_space
from PIL import Image

from sotarl.common.config.limits import check_spaces
from sotarl.common.datasets.build import build_dataset
from sotarl.common.datasets.columns import check_memory, nested_key
from sotarl.common.datasets.dataset import Dataset
from sotarl.common.datasets.files import columns_in, open_arrays, read_small_array
from sotarl.common.datasets.joined import JoinedEpisodes
from sotarl.common.datasets.request import Request
from sotarl.common.envs.spaces import read_spaces
from sotarl.common.errors import UserError
from sotarl.common.spec import Spec
from sotarl.common.spec.paths import SpacePath, path_name

NAME = "a Minari folder"


def claims(path: Path) -> bool:
    return (_data_folder(path) / "metadata.json").is_file()


def read(path: Path, request: Request) -> Dataset:
    with open_metadata(path) as metadata:
        data_format = metadata["data_format"]
        count = int(metadata["total_episodes"])
        if data_format not in ("hdf5", "arrow", "parquet"):
            raise ValueError(f"data_format is {data_format}")
        logged = _logged_spec(metadata)
        references = _reference_returns(metadata)
    if request.has_env and request.spec and logged:
        _check_same_spaces(logged, request.spec)
    spec = request.spec or logged
    # Without the spaces, Minari's Arrow reader would build the env that the dataset names.
    if spec is None or (logged is None and data_format != "hdf5"):
        raise UserError("it does not record its spaces. Set env.name, with the data in Minari's hdf5 format.")
    if request.spec is None and request.discrete in spec.action.is_continuous:
        kind = spec.action.kind
        raise UserError(f"its actions are {kind}. Use a script for that kind of action, such as bc.")
    check_spaces(spec)

    is_image = {nested_key("observations", part.path): part.is_image for part in spec.observation.parts}
    action_keys = [nested_key("actions", part.path) for part in spec.action.parts] or ["actions"]
    with _open_episodes(_data_folder(path), data_format, count) as (read_array, keys):

        def read_decoded(episode: int, key: str) -> np.ndarray:
            """Minari may store each image as a JPEG file, in a row of bytes."""
            stored = read_array(episode, key)
            if not is_image.get(key) or stored.ndim >= 3:
                return stored
            return np.stack([np.array(Image.open(io.BytesIO(row), formats=["JPEG"])) for row in stored])

        episodes = JoinedEpisodes(read_decoded, range(count))
        # Already here, as a column reads its whole first episode.
        check_memory(int(episodes.lengths.sum()), spec.observation, 2, spec.action.size)
        columns = {key: episodes.column(key) for key in ("rewards", "terminations", *action_keys)}
        columns |= {key: episodes.column(key, extra_rows=1) for key in is_image}
        dataset = build_dataset(columns, request, logged_spec=logged, lengths=episodes.lengths)
    # An episode's length says where it was cut short, so `truncations` holds nothing more.
    request.note_unread(sorted(keys - {*columns, "truncations"}))
    return replace(dataset, reference_returns=references)


@contextlib.contextmanager
def open_metadata(path: Path) -> Iterator[dict[str, Any]]:
    """A missing or odd entry that the `with` block meets is reported as the file's fault."""
    try:
        yield dict(json.loads((_data_folder(path) / "metadata.json").read_bytes()))
    except UserError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError, NotImplementedError) as error:
        raise UserError(f"its metadata.json is not as Minari writes it ({error!r}). Copy it again.") from None


def _data_folder(path: Path) -> Path:
    """A user may name the dataset's folder, the `data` folder in it, or a file in that."""
    if path.name in ("main_data.hdf5", "metadata.json") and path.is_file():
        return path.parent
    return path / "data" if (path / "data" / "metadata.json").is_file() else path


@contextlib.contextmanager
def _open_episodes(
    folder: Path, data_format: str, count: int
) -> Iterator[tuple[Callable[[int, str], np.ndarray], set[str]]]:
    """Gives a function that reads an episode's array, and the keys of the first episode."""
    if data_format == "hdf5":  # Minari's own reader would load every info as well.
        with open_arrays(folder / "main_data.hdf5") as file:
            keys = set(columns_in(file.get("episode_0", {})))
            yield lambda index, key: read_small_array(file, f"episode_{index}/{key}"), keys
        return
    episodes, keys = [], set()
    try:
        for episode in MinariStorage.read(folder).get_episodes(range(count)):
            arrays = dict(leaf for name in episode if name != "id" for leaf in _leaves(name, episode[name]))
            keys = keys or set(arrays)
            episodes.append({key: array for key, array in arrays.items() if not key.startswith("infos")})
    except ImportError:
        raise UserError("it is stored with Arrow. Run: pip install 'minari[arrow]'") from None
    yield lambda index, key: np.asarray(episodes[index][key]), keys


def _leaves(key: str, value: Any, path: SpacePath = ()) -> Iterator[tuple[str, Any]]:
    """Nested arrays, under the keys that they have in Minari's HDF5 files."""
    if isinstance(value, dict | tuple):
        for step, entry in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(key, entry, (*path, step))
    elif value is not None:
        yield nested_key(key, path), value


def _logged_spec(metadata: dict[str, Any]) -> Spec | None:
    if "observation_space" not in metadata or "action_space" not in metadata:
        return None
    return read_spaces(*(deserialize_space(metadata[key]) for key in ("observation_space", "action_space")))


def _reference_returns(metadata: dict[str, Any]) -> tuple[float, float] | None:
    low = metadata.get("ref_min_score")
    high = metadata.get("ref_max_score")
    if low is None or high is None or not 0 < abs(float(high) - float(low)) < np.inf:
        return None
    return float(low), float(high)


def _check_same_spaces(logged: Spec, env: Spec) -> None:
    for key, own, theirs in zip(("observations", "actions"), _as_text(logged), _as_text(env), strict=True):
        if own != theirs:
            raise UserError(
                f"its '{key}' are {own}, but the env's are {theirs}. Set the env keys to the env that the "
                "data was logged in."
            )


def _as_text(spec: Spec) -> tuple[str, str]:
    """Bounds have six digits, so that float32 and float64 ones compare as equal."""
    parts = []
    for part in spec.observation.parts:
        text = f"{path_name('', part.path)} of shape {part.shape}".lstrip()
        parts.append(f"{text} with {part.counts} choices" if part.counts else text)
    low, high = (", ".join(f"{bound:g}" for bound in end) for end in (spec.action.low, spec.action.high))
    action = f"{spec.action.kind} from [{low}] to [{high}]"
    if spec.action.parts:
        action += " in " + ", ".join(f"{part.name} {part.shape}" for part in spec.action.parts)
    return ", ".join(parts), action
