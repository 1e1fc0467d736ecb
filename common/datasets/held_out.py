"""Sets whole episodes apart for validation. Neighbouring steps are too alike to split by row."""

import copy

import numpy as np

from sotarl.common.datasets.dataset import Dataset

# With fewer, training cannot spare one.
FEWEST_EPISODES = 5


def hold_out(dataset: Dataset, share: float) -> Dataset:
    """With `held_out` decided. It is the same for every seed, so that runs can be compared."""
    # A first step has no last action to repeat, so both sides need an episode of several.
    is_long = dataset.lengths > 1
    chosen = list(dataset.held_out)
    if not 0 < is_long[chosen].sum() < is_long.sum():
        chosen = []
    if not chosen and is_long.sum() >= FEWEST_EPISODES:
        is_fit = is_long & (dataset.lengths <= len(dataset) / 3)  # One must not take most of the data.
        order = np.random.RandomState(0).permutation(np.flatnonzero(is_fit))
        chosen = order[: max(round(share * len(order)), 1)].tolist()
    split = copy.copy(dataset)  # Unlike `replace`, this keeps the checksum, which reads every image.
    vars(split)["held_out"] = tuple(sorted(chosen)) if share and dataset.in_order else ()
    return split
