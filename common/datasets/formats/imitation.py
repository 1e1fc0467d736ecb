"""The imitation library's .npz: episodes of T actions and T + 1 observations, split at `indices`."""

from pathlib import Path

import numpy as np

from sotarl.common.datasets.build import build_dataset
from sotarl.common.datasets.columns import take
from sotarl.common.datasets.dataset import Dataset
from sotarl.common.datasets.episodes import terminal_column
from sotarl.common.datasets.files import columns_in, has_keys, open_arrays
from sotarl.common.datasets.request import Request
from sotarl.common.errors import UserError

NAME = "an .npz file of the imitation library"
COLUMN_KEYS = ("terminated",)


def claims(path: Path) -> bool:
    return has_keys(path, "obs", "acts", "indices", "terminal")


def read(path: Path, request: Request) -> Dataset:
    with open_arrays(path) as file:
        # `infos` is a pickle, of which this reads only the shape.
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
