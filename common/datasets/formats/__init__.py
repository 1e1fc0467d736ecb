"""One module for each format of dataset. A new format is a new file here, with two functions:

    def claims(path: Path) -> bool: ...
    def read(path: Path, request: Request) -> Dataset: ...

`claims` is asked about every dataset, so it must be quick, and a slow import belongs in `read`.
`read` gives the file's arrays to `build.build_dataset`, which checks them and finds the episodes.
"""

import importlib
import pkgutil
from pathlib import Path
from types import ModuleType

from sotarl.common.errors import UserError

# It claims any HDF5 or .npz file, so it is asked after the formats that know one by its keys.
LAST = "arrays"


def format_of(path: Path) -> ModuleType:
    for found in sorted(pkgutil.iter_modules(__path__), key=lambda found: found.name == LAST):
        module = importlib.import_module(f"{__name__}.{found.name}")
        if module.claims(path):
            return module
    if path.is_dir():
        raise UserError(
            f"{path} is a folder with no data/metadata.json. Give a Minari dataset's folder, "
            "or a CSV, Parquet, HDF5 or .npz file."
        )
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise UserError("it is a spreadsheet. Save its sheet as CSV in UTF-8.")
    raise UserError(
        "it is neither an HDF5 file nor an .npz, and a table's name ends in .csv or .parquet. Save the "
        "arrays with h5py or numpy.savez; a pickle is never loaded."
    )
