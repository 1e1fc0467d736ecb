"""Keys that mark episodes' ends in their own way. Each gives None if the key holds something else."""

import numpy as np

from sotarl.common.datasets.columns import Column, array_column
from sotarl.common.datasets.files import Arrays


def episode_ends_as_starts(arrays: Arrays, key: str, steps: int) -> Column | None:
    """Diffusion Policy's Zarr layout has the row after each episode's last."""
    ends = _numbers(arrays, key)
    if ends is None or ends[-1] != steps or (ends % 1).any() or (np.diff(ends, prepend=0) < 1).any():
        return None
    starts = np.zeros(steps, bool)
    starts[ends[:-1].astype(np.int64)] = True
    return array_column(key, starts)


def masks_as_terminals(arrays: Arrays, key: str, dones: Column) -> Column | None:
    """jaxrl's masks multiply the next value, so they are 0 at a terminal and otherwise 1."""
    masks = _numbers(arrays, key)
    if masks is None or len(masks) != len(dones):
        return None
    terminals = (masks == 0) & dones.flags()
    return array_column(key, terminals) if (terminals | (masks == 1)).all() else None


def _numbers(arrays: Arrays, key: str) -> np.ndarray | None:
    header = arrays.headers.get(key)
    if header is None or header.dtype.kind not in "biuf" or header.shape[1:] not in [(), (1,)]:
        return None
    return arrays.column(key).scalars(np.float64) if header.shape and header.shape[0] else None
