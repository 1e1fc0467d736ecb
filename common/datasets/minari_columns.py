"""Opens a Minari dataset's episodes. Minari's own reader would load every info as well."""

import contextlib
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from minari.dataset.minari_storage import MinariStorage
from PIL import Image

from sotarl.common.datasets.columns import Column
from sotarl.common.datasets.files import hdf5_headers, open_hdf5, reading
from sotarl.common.datasets.joined import JoinedEpisodes, limit_metadata_cache, read_small_array
from sotarl.common.errors import UserError


@contextlib.contextmanager
def open_episodes(folder: Path, data_format: str, count: int) -> Iterator[tuple[JoinedEpisodes, list[str]]]:
    """Gives the episodes, and the keys of the first one's arrays."""
    with reading():
        if data_format == "hdf5":
            with open_hdf5(folder / "main_data.hdf5") as file:
                limit_metadata_cache(file)
                episodes = JoinedEpisodes(
                    lambda index, key: read_small_array(file, f"episode_{index}/{key}"), count
                )
                yield episodes, [key for key, _ in hdf5_headers(file["episode_0"])]
        else:
            yield _arrow_episodes(folder, count)


def image_column(episodes: JoinedEpisodes, key: str) -> Column:
    """Minari may store each image as a JPEG file, in a row of bytes."""

    def read(episode: int, key: str) -> np.ndarray:
        stored = episodes.read(episode, key)
        if stored.ndim >= 3:
            return stored
        return np.stack([np.array(Image.open(io.BytesIO(row), formats=["JPEG"])) for row in stored])

    return episodes.column(key, extra_rows=1, read=read)


def _arrow_episodes(folder: Path, count: int) -> tuple[JoinedEpisodes, list[str]]:
    episodes: list[dict[str, Any]] = []
    keys: list[str] = []
    try:
        for episode in MinariStorage.read(folder).get_episodes(range(count)):
            arrays = {
                key: array for name in episode if name != "id" for key, array in _leaves(name, episode[name])
            }
            keys = keys or list(arrays)
            episodes.append({key: array for key, array in arrays.items() if not key.startswith("infos")})
    except ImportError:
        raise UserError("it is stored with Arrow. Run: pip install 'minari[arrow]'") from None
    return JoinedEpisodes(lambda index, key: np.asarray(episodes[index][key]), count), keys


def _leaves(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Nested arrays, under the keys that they have in Minari's HDF5 files."""
    if isinstance(value, dict):
        for name, entry in value.items():
            yield from _leaves(f"{key}/{name}", entry)
    elif isinstance(value, tuple):
        for index, entry in enumerate(value):
            yield from _leaves(f"{key}/_index_{index}", entry)
    elif value is not None:
        yield key, value
