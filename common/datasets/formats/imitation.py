"""The imitation library's episodes, of T actions and T + 1 observations. Their `infos` are pickles.

Version 0.3 wrote an .npz, whose arrays split at `indices`. Later ones write a folder of Arrow files.
"""

from pathlib import Path

import numpy as np

from sotarl.common.datasets.build import build_dataset
from sotarl.common.datasets.columns import take
from sotarl.common.datasets.dataset import Dataset
from sotarl.common.datasets.episodes import terminal_column
from sotarl.common.datasets.files import arrow_array, columns_in, has_keys, open_arrays
from sotarl.common.datasets.joined import JoinedEpisodes
from sotarl.common.datasets.request import Request
from sotarl.common.errors import UserError, counted

NAME = "a folder or an .npz file of the imitation library"
COLUMN_KEYS = ("terminated",)
ARROW_FILES = "data-*-of-*.arrow"


def claims(path: Path) -> bool:
    return has_keys(path, "obs", "acts", "indices", "terminal") or any(path.glob(ARROW_FILES))


def read(path: Path, request: Request) -> Dataset:
    if path.is_dir():
        return _read_folder(path, request)
    with open_arrays(path) as file:
        columns = dict(columns_in(file))
        ended = take(columns, "terminal").flags()
        steps = len(take(columns, "acts"))
        lengths = np.diff(columns.pop("indices").scalars(np.int64), prepend=0, append=steps)
        if lengths.min() < 1 or len(lengths) != len(ended) or len(take(columns, "obs")) != steps + len(ended):
            raise UserError(
                "its 'indices' do not split it into episodes of T acts and T + 1 obs. Save it again."
            )
        columns["terminal"] = terminal_column("terminal", ended, lengths, request)
        return build_dataset(columns, request, lengths=lengths)


def _read_folder(path: Path, request: Request) -> Dataset:
    import pyarrow as pa  # Other formats skip it.

    files = sorted(path.glob(ARROW_FILES))
    if len(files) != int(files[0].stem.rpartition("-")[2]):
        raise UserError(f"it has {counted(len(files), 'file')} like {files[0].name}. Copy the folder again.")
    table = pa.concat_tables(pa.ipc.open_stream(pa.memory_map(str(file))).read_all() for file in files)
    if not {"obs", "acts", "terminal"} <= set(table.column_names):
        raise UserError("its Arrow files lack the imitation library's obs, acts and terminal. Save a table.")
    episodes = JoinedEpisodes(lambda row, key: arrow_array(table[key][row].values), range(len(table)), "acts")
    columns = {key: episodes.column(key) for key in ("acts", "rews") if key in table.column_names}
    columns["obs"] = episodes.column("obs", extra_rows=1)
    ended = arrow_array(table["terminal"])
    columns["terminal"] = terminal_column("terminal", ended, episodes.lengths, request)
    return build_dataset(columns, request, lengths=episodes.lengths)
