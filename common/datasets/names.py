"""From a dataset's name to its path. A Minari id is downloaded, by one process at a time."""

import os
import re
import shutil
from pathlib import Path

import minari
from minari.storage.datasets_root_dir import get_dataset_path
from tqdm import tqdm

from sotarl.common.datasets.cache import locked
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


def local_path(name: str) -> Path:
    if not is_minari_id(name):
        return Path(locate(name))
    if not _is_whole(name):  # No lock is needed otherwise, so the root may be read-only.
        # One lock for the root, as Minari also writes a namespace's files, and a combined dataset's parts.
        root = get_dataset_path()
        with locked(root / ".sotarl-download.lock", f"Waiting for another run's download into {root}."):
            if not _is_whole(name):
                _download(name, get_dataset_path(name))
    return get_dataset_path(name)


def _marker(dataset_id: str) -> Path:
    """A file that exists from the start of a download until its end, so a killed one leaves it behind."""
    return get_dataset_path() / ".sotarl-unfinished" / dataset_id.replace("/", "+")


def _is_whole(dataset_id: str) -> bool:
    # The files are looked at first: a download that starts in between has then made its marker.
    # Minari's own download may have been interrupted too, which leaves no marker.
    names = {path.name for path in get_dataset_path(dataset_id).glob("data/*")}
    return names > {"metadata.json"} and not _marker(dataset_id).exists()


def _download(dataset_id: str, folder: Path) -> None:
    # Minari skips a dataset whose folder exists. What is there is kept until the download has succeeded.
    set_aside = folder.with_name(f".{folder.name}.unfinished")
    if folder.exists():
        shutil.rmtree(set_aside, ignore_errors=True)  # An older incomplete copy.
        folder.rename(set_aside)
    state = "is incomplete in" if set_aside.exists() else "is not in"
    tqdm.write(f"{dataset_id} {state} {get_dataset_path()}. Asking Minari to download it.")

    marker = _marker(dataset_id)
    was_marked = marker.exists()
    marker.parent.mkdir(exist_ok=True)
    marker.touch()
    try:
        minari.download_dataset(dataset_id)
    except BaseException as error:
        shutil.rmtree(folder, ignore_errors=True)
        if set_aside.exists():
            set_aside.rename(folder)
        if not was_marked:
            marker.unlink()
        # Ctrl-C passes. Otherwise, each of Minari's remotes has its own errors.
        if not isinstance(error, Exception):
            raise
        raise UserError(
            f"it {state} {get_dataset_path()}, and Minari could not download it: {error}"
            f"{did_you_mean(dataset_id, minari.list_local_datasets())} "
            "Check the id and the network, or give a folder's path, which is read as it is."
        ) from None
    shutil.rmtree(set_aside, ignore_errors=True)
    marker.unlink()
