"""One module for each format of dataset. A new format is a new file here, with a name and two functions:

    NAME = "a Zarr folder"  # For the message that lists the formats.
    def claims(path: Path) -> bool: ...
    def read(path: Path, request: Request) -> Dataset: ...

`claims` is asked about every dataset, so it must be quick, and a slow import belongs in `read`.
`read` gives the file's arrays to `build.build_dataset`, which checks them and finds the episodes.
`COLUMN_KEYS` may list the keys of `replay_buffer.columns` that it reads.
Every module here is a format. What they share is one folder up: `columns`, `files`, `features` and `joined`.
"""

import importlib
import pkgutil
from pathlib import Path
from types import ModuleType

from sotarl.common.errors import UserError, did_you_mean

# It claims any HDF5 or .npz file, so it is asked after the formats that know one by its keys.
LAST = "arrays"


def format_of(path: Path) -> ModuleType:
    names = sorted((found.name for found in pkgutil.iter_modules(__path__)), key=lambda name: name == LAST)
    formats = [importlib.import_module(f"{__name__}.{name}") for name in names]
    advice = f"Give {', '.join(each.NAME for each in formats)}, or a Minari id with its version"
    advice += ", such as mujoco/hopper/medium-v0."
    if not path.is_file() and not path.is_dir():
        nearest = did_you_mean(path.name, [entry.name for entry in path.parent.glob("*")])
        raise UserError(f"no such file or folder, {path}.{nearest} {advice}")
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise UserError("it is a spreadsheet. Save its sheet as CSV in UTF-8.")
    for each in formats:
        if each.claims(path):
            return each
    if path.is_dir():
        raise UserError(f"{path} is a folder with no data/metadata.json, and no other known files. {advice}")
    raise UserError(
        "it is neither an HDF5 file nor an .npz, and a table's name ends in .csv or .parquet. Save the "
        "arrays with h5py or numpy.savez; a pickle is never loaded."
    )
