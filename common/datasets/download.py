"""Downloads a Minari dataset: one process at a time, and again if an earlier download was interrupted."""

import shutil
from pathlib import Path

import minari
from minari.storage.datasets_root_dir import get_dataset_path
from tqdm import tqdm

from sotarl.common.datasets.cache import locked
from sotarl.common.errors import UserError, did_you_mean


def local_copy(dataset_id: str) -> Path:
    """The dataset's folder in Minari's root, which is downloaded if it is not whole."""
    folder = get_dataset_path(dataset_id)
    if _is_whole(dataset_id):  # No lock is needed then, so the root may be read-only.
        return folder
    # One lock for the root, as Minari also writes a namespace's files, and the parts of a combined dataset.
    root = get_dataset_path()
    with locked(root / ".sotarl-download.lock", f"Waiting for another run's download into {root}."):
        if not _is_whole(dataset_id):
            _download(dataset_id, folder)
    return folder


def _marker(dataset_id: str) -> Path:
    """A file that exists from the start of a download until its end, so a killed one leaves it behind."""
    return get_dataset_path() / ".sotarl-unfinished" / dataset_id.replace("/", "+")


def _is_whole(dataset_id: str) -> bool:
    # The files are looked at first: a download that starts in between has then made its marker.
    return _has_its_files(get_dataset_path(dataset_id)) and not _marker(dataset_id).exists()


def _has_its_files(folder: Path) -> bool:
    """Minari's own download may have been interrupted too, which leaves no marker."""
    metadata = folder / "data" / "metadata.json"
    return metadata.is_file() and any(path != metadata for path in metadata.parent.iterdir())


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
