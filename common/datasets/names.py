"""Tells a Minari id from a path."""

import os
import re
from pathlib import Path

from minari.storage.datasets_root_dir import get_dataset_path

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
