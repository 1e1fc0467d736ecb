"""What flags and observations show of whether each row leads to the following one."""

import numpy as np

from sotarl.common.datasets.dataset import Dataset
from sotarl.common.errors import UserError

MOST_ENVS = 64
SAMPLED_ROWS = 1_000
SAMPLED_VALUES = 128
AS_SAVED = "If each episode's rows do follow each other as saved, set 'replay_buffer.columns.time=[]'."
NAME_THE_EPISODE = (
    "Name the columns that together tell episodes apart, as in "
    f"'replay_buffer.columns.episode=[robot,episode]', or sort the rows by env. {AS_SAVED}"
)


def check_flags(flagged: np.ndarray, boundaries: np.ndarray) -> None:
    """For data with no next observations. A start or another id follows each row of `boundaries`."""
    if _flags_come_first(flagged, boundaries):
        raise UserError(
            "its episodes have their end flag on their first row, as when the newest row is first. Sort the "
            f"rows by time, and flag each episode's last. {AS_SAVED}"
        )
    if count := _flags_in_a_row(flagged):
        raise UserError(
            f"its end flags always come {count} in a row, as when {count} envs are logged in turn. "
            f"{NAME_THE_EPISODE}"
        )


def check_not_in_turn(dataset: Dataset) -> None:
    """With no id, and flags that fall anywhere, only the observations show envs that are logged in turn."""
    episode = np.cumsum(dataset.done) - dataset.done
    rows, anywhere = _sample(np.arange(len(dataset))), _anywhere(dataset)
    distances: list[np.ndarray] = []
    for count in range(1, MOST_ENVS + 1):
        rows = rows[rows + count < len(dataset)]
        rows = rows[episode[rows] == episode[rows + count]]
        near, chance = _distance(dataset, rows, rows + count), 1.5 / np.sqrt(len(rows) + 1)
        if distances:
            # Other envs' rows are all as far, unlike a gait's. And unlike a weekly cycle, an env moves on.
            nearest = np.minimum(np.min(distances, 0), _distance(dataset, *(anywhere // count * count)))
            is_level = np.max(distances, 0) < (1.3 + chance) * np.min(distances, 0)
            if 3 * (is_level & (near < (0.65 - chance) * nearest)).sum() > np.count_nonzero(distances[0]):
                raise UserError(
                    f"each observation is far from the following row's, and near to the one {count} rows on, "
                    f"as when {count} envs are logged in turn. {NAME_THE_EPISODE}"
                )
        distances.append(near)


def moves_smoothly(dataset: Dataset, seams: np.ndarray) -> bool:
    """Whether observations move little in a step, and no more than that after the rows in `seams`."""
    rows, doubtful = (_sample(np.flatnonzero(each)) for each in (~dataset.done[:-1] & ~seams, seams))
    usual = _distance(dataset, rows, rows + 1)
    is_smooth = usual < _distance(dataset, *_anywhere(dataset)) / 4
    return bool(
        is_smooth.any() and (_distance(dataset, doubtful, doubtful + 1) <= 3 * usual)[is_smooth].all()
    )


def _flags_come_first(flagged: np.ndarray, boundaries: np.ndarray) -> bool:
    if boundaries.any():
        is_first = np.append(True, boundaries[:-1])
        return bool(not (flagged & ~is_first).any() and (flagged & ~boundaries)[:-1].sum() > 1)
    # Only the two ends of the data tell: one step, and then whole episodes, of which the last has no flag.
    lengths = np.diff(np.flatnonzero(flagged), append=len(flagged) - 1)
    return bool(flagged[0] and len(lengths) > 1 and lengths.min() > 2)


def _flags_in_a_row(flagged: np.ndarray) -> int | None:
    edges = np.flatnonzero(np.diff(flagged, prepend=False, append=False))
    counts = edges[1::2] - edges[::2]
    return int(counts[0]) if len(counts) > 2 and counts[0] > 1 and (counts == counts[0]).all() else None


def _sample(rows: np.ndarray) -> np.ndarray:
    return np.random.default_rng(0).choice(rows, min(len(rows), SAMPLED_ROWS), replace=False)


def _anywhere(dataset: Dataset) -> np.ndarray:
    """Pairs of rows that have nothing to do with each other."""
    return np.random.default_rng(0).integers(len(dataset), size=(2, SAMPLED_ROWS))


def _distance(dataset: Dataset, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each value of the observation, how far it is from a row to its other, on average."""
    values = dataset.observation.reshape(len(dataset), -1)
    values = values[:, :: 1 + values.shape[1] // SAMPLED_VALUES]
    return abs(values[rows].astype(np.float64) - values[others]).sum(0) / max(1, len(rows))
