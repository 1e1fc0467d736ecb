"""Tells a Minari id from a path, and finds the data of either."""

import os
import re
from pathlib import Path

from minari.storage.datasets_root_dir import get_dataset_path

from sotarl.common.datasets.download import local_copy
from sotarl.common.errors import UserError, did_you_mean

MINARI_ID = re.compile(r"([-\w]{2,}(/[-\w]+)*/)?[-\w]+-v\d+")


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
    path = local_copy(name) if is_minari_id(name) else Path(locate(name))
    if not path.is_file() and not path.is_dir():
        nearest = did_you_mean(path.name, [entry.name for entry in path.parent.glob("*")])
        raise UserError(
            f"no such file or folder, {path}.{nearest} Give a CSV, Parquet, HDF5 or .npz file, a Minari "
            "folder, or a Minari id with its version, such as mujoco/hopper/medium-v0."
        )
    return path
