"""Tells a Minari id from a path, and finds the data of either."""

import os
import re
from pathlib import Path

from minari.storage.datasets_root_dir import get_dataset_path

from sotarl.common.datasets.download import local_copy
from sotarl.common.errors import UserError, did_you_mean

MINARI_ID = re.compile(r"([-\w]{2,}(/[-\w]+)*/)?[-\w]+-v\d+")
CSV_SUFFIXES = (".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz")
PARQUET_SUFFIXES = (".parquet", ".pq")


def is_table(path: Path) -> bool:
    """A Parquet table may be a folder of parts."""
    name = path.name.lower()
    return name.endswith(PARQUET_SUFFIXES) or (name.endswith(CSV_SUFFIXES) and path.is_file())


def is_minari_id(name: str) -> bool:
    path = Path(name)
    if not MINARI_ID.fullmatch(name) or path.exists():
        return False
    # A mistyped name in a folder that exists, or a file's name without its suffix, is no id to download.
    meant_as_path = ("/" in name and path.parent.is_dir()) or any(Path().glob(f"{name}.*"))
    return not meant_as_path or get_dataset_path(name).is_dir()


def locate(name: str) -> str:
    """A name that means the same from any folder: an absolute path, or a Minari id."""
    return name if is_minari_id(name) else os.path.abspath(os.path.expanduser(name))  # noqa: PTH100, PTH111


def find(name: str) -> Path:
    """A table, an HDF5 or .npz file, or the folder that holds a Minari dataset's metadata.json."""
    path = local_copy(name) if is_minari_id(name) else Path(locate(name))
    if path.is_file():
        in_minari = (
            path.name in ("main_data.hdf5", "metadata.json") and path.with_name("metadata.json").exists()
        )
        return path.parent if in_minari else path
    if not path.is_dir():
        nearest = did_you_mean(path.name, [entry.name for entry in path.parent.glob("*")])
        raise UserError(
            f"no such file or folder, {path}.{nearest} Give a CSV, Parquet, HDF5 or .npz file, a Minari "
            "folder, or a Minari id with its version, such as mujoco/hopper/medium-v0."
        )
    if is_table(path):
        return path
    for folder in path / "data", path:
        if (folder / "metadata.json").is_file():
            return folder
    raise UserError(
        f"{path} is a folder with no data/metadata.json. Give a Minari dataset's folder, "
        "or a CSV, Parquet, HDF5 or .npz file."
    )
