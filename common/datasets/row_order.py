"""What flags and observations show of whether each row leads to the following one."""

import numpy as np

from sotarl.common.datasets.dataset import Dataset
from sotarl.common.errors import UserError

MOST_ENVS = 64
SAMPLED_ROWS = 1_000
SAMPLED_VALUES = 128
# With fewer pairs of rows, a mean distance may be small by chance.
FEWEST_PAIRS = 20
AS_SAVED = "If each episode's rows do follow each other as saved, set 'replay_buffer.columns.time=[]'."
NAME_THE_EPISODE = (
    "Name the columns that together tell episodes apart, as in "
    f"'replay_buffer.columns.episode=[robot,episode]', or sort the rows by env. {AS_SAVED}"
)


def check_rows_follow(dataset: Dataset, flagged: np.ndarray, boundaries: np.ndarray) -> None:
    """For data with no next observations. The other arguments are those of `EpisodeEnds`."""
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
    if count := _envs_in_turn(dataset):
        raise UserError(
            f"each observation is far from the following row's, and near to the one {count} rows on, as when "
            f"{count} envs are logged in turn. {NAME_THE_EPISODE}"
        )


def moves_smoothly(dataset: Dataset, seams: np.ndarray) -> bool:
    """Whether observations move little in a step, and no more than that after the rows in `seams`."""
    usual = _distance(dataset, ~dataset.done[:-1] & ~seams, 1)
    is_smooth = usual < _spread(dataset) / 4
    return bool(is_smooth.any() and (_distance(dataset, seams, 1) <= 3 * usual)[is_smooth].all())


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


def _envs_in_turn(dataset: Dataset) -> int | None:
    spread = _spread(dataset)
    following = _distance(dataset, ~dataset.done[:-1], 1)
    is_far = following > spread / 2
    varying = np.count_nonzero(spread)
    if 2 * is_far.sum() <= varying:
        return None
    episode = np.cumsum(dataset.done) - dataset.done
    for count in range(2, MOST_ENVS + 1):
        in_one_episode = episode[:-count] == episode[count:]
        if in_one_episode.sum() < FEWEST_PAIRS:
            break
        later = _distance(dataset, in_one_episode, count)
        # A value that repeats exactly is a cycle, such as whose turn it is.
        ratios = later[is_far & (later > 0)] / following[is_far & (later > 0)]
        if 2 * (ratios < 0.4).sum() > varying or (is_far.sum() == varying and (ratios < 0.25).any()):
            return count
    return None


def _distance(dataset: Dataset, chosen: np.ndarray, rows_on: int) -> np.ndarray:
    """For each value of the observation, how far it moves from a chosen row to a later one, on average."""
    rows = np.flatnonzero(chosen)
    if len(rows) > SAMPLED_ROWS:
        rows = np.random.default_rng(0).choice(rows, SAMPLED_ROWS)
    return abs(_values(dataset, rows + rows_on) - _values(dataset, rows)).sum(0) / max(1, len(rows))


def _spread(dataset: Dataset) -> np.ndarray:
    """The same, between rows that have nothing to do with each other."""
    first, second = np.random.default_rng(0).integers(len(dataset), size=(2, SAMPLED_ROWS))
    return abs(_values(dataset, first) - _values(dataset, second)).mean(0)


def _values(dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    values = dataset.observation.reshape(len(dataset), -1)
    return values[:, :: 1 + values.shape[1] // SAMPLED_VALUES][rows].astype(np.float64)
