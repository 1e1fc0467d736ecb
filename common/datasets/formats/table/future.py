"""Refuses an observation column that holds another one's next value, which no policy will be given."""

import re

import numpy as np

from sotarl.common.datasets.dataset import Dataset
from sotarl.common.datasets.formats.table.header import NUMBERED
from sotarl.common.datasets.keys import plain_name
from sotarl.common.errors import UserError

SAMPLED_ROWS = 256
PAST = re.compile(r"prev|last|lag|hist|past|prior|before|earlier|yesterday|(?<![a-z])(ago|old|tm\d)")


def check_no_future(dataset: Dataset, widths: dict[str, int], asked: list[str]) -> None:
    """`widths` has the count of values in each observation column. `asked` are the user's names."""
    rows = np.flatnonzero(~dataset.done[:-1])
    if len(widths) < 2 or len(rows) < 3 or dataset.observation.shape[1:] != (sum(widths.values()),):
        return
    rows = np.random.default_rng(0).choice(rows, min(len(rows), SAMPLED_ROWS), replace=False)
    # One number stands for a cell that holds a vector.
    weights = np.concatenate([np.linspace(1, 2, width) for width in widths.values()])
    starts = np.cumsum([0, *widths.values()])[:-1]
    now, following = (
        np.add.reduceat(dataset.observation[at] * weights, starts, 1) for at in (rows, rows + 1)
    )
    names, certain = list(widths), set(map(plain_name, asked))
    for index, name in enumerate(names):
        if len(np.unique(following[:, index])) < 3:
            continue  # A one-hot weekday is the next one's a day early.
        rounding = 1e-3 * following[:, index].std()
        unlike_now = (abs(now - now[:, [index]]) > rounding).sum(0)
        unlike_following = (abs(now - following[:, [index]]) > rounding).sum(0)
        for other in np.flatnonzero((unlike_now > 2) & (4 * unlike_following < unlike_now)):
            later = names[other]
            if plain_name(later) not in certain and not _is_history(name, later, widths[name] > 1):
                raise UserError(
                    f"'{later}' holds the following row's '{name}', so the policy would see the "
                    "future. Name only what is known before the action in replay_buffer.columns.observation. "
                    "A column that is named in full there, with no glob, is not doubted."
                )


def _is_history(earlier: str, later: str, is_vector: bool) -> bool:
    """The values cannot tell x and its next value from x and its last one. The names may."""
    earlier, later = plain_name(earlier), plain_name(later)
    if later.startswith(earlier) and not later[len(earlier) :].isdigit():
        return False
    stems = [numbered["stem"] for name in (earlier, later) if (numbered := NUMBERED.fullmatch(name))]
    is_stack = len(stems) == 2 and stems[0] == stems[1] and not is_vector and not stems[0].endswith("_t")
    return is_stack or earlier.startswith(later) or bool(PAST.search(earlier))
