"""Refuses a table in which a row may not lead to the following row of its episode."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from sotarl.common.datasets.dataset import Dataset
from sotarl.common.datasets.keys import words_of
from sotarl.common.datasets.row_order import AS_SAVED, MOST_ENVS, NAME_THE_EPISODE, moves_smoothly
from sotarl.common.datasets.table_cells import TableColumn
from sotarl.common.datasets.table_times import DAY, times_in
from sotarl.common.errors import UserError

# A date shows what it is, but a number does not: only its name tells a time from a tank that empties.
# These names never choose how a table is read. They only give cause to refuse it.
COUNTER = re.compile(r"(time ?|episode )?step( id| idx| index| number)?|frame (id|idx|index|number)")
TIME = re.compile(r"t|time|time ?stamp|date ?time|date")
TIME_WORD = re.compile(
    r"time|stamp|\b(t|ts|steps?|frame|tick|seq|sequence|sample|clock|epoch|elapsed|iter|iteration|date|"
    r"ms|millis|secs?|seconds?|minutes?|hours?|day|week|month|year)\b"
)
COUNTDOWN = re.compile(r"\b(left|remaining|to|until|countdown)\b")
SOURCE = re.compile(r"(env|environment|robot|worker|recording)( id| idx| index| name| number)?")
SORT_THE_ROWS = "Sort the rows by time, or name the column to sort by in replay_buffer.columns.time."


class Clock(NamedTuple):
    column: TableColumn
    # From each row to the following one. 0 where an episode ends.
    changes: np.ndarray
    # The share of its changes that may be falls, as an hour falls once a day.
    may_fall: float
    counts_steps: bool
    is_date: bool

    @property
    def falls(self) -> float:
        return int((self.changes < 0).sum()) / max(1, int((self.changes != 0).sum()))


def order_in_time(columns: list[TableColumn], episodes: np.ndarray) -> np.ndarray:
    """The order that sorts rows by episode, and then by these columns."""
    readings = []
    for column in columns:
        times = times_in(column.cells)
        readings.append(times.readings if times else [np.full(len(episodes), np.nan)])
        column.refuse(np.isnan(readings[-1][0]), "which is neither a number nor a time. Fix it.")
    keys = np.stack([episodes, *(each[0] for each in readings)])
    order = np.lexsort(keys[::-1])
    if not np.array_equal(order, np.lexsort([*(each[-1] for each in readings[::-1]), episodes])):
        raise UserError(
            "the order of its dates depends on whether the day is first. Save them as 2026-04-03."
        )
    is_tied = np.zeros(len(order), bool)
    is_tied[order[1:]] = (np.diff(keys[:, order]) == 0).all(0)
    why = "as another row of its episode has. Add a column that tells them apart to replay_buffer.columns."
    columns[-1].refuse(is_tied, f"{why}time, or to replay_buffer.columns.episode.")
    return order


def check_order(
    dataset: Dataset, others: Iterable[TableColumn], ids: list[TableColumn], seams: dict[str, np.ndarray]
) -> None:
    """`others` are the columns that are not learnt from.

    `seams` marks the rows whose following row was saved elsewhere, under the message that refuses them.
    """
    goes_on = ~dataset.done[:-1]
    ids_fall = len(ids) == 1 and _ids_fall(ids[0])
    clocks = []
    cycles = []
    for column in others:
        if clock := _as_clock(column, goes_on, ids_fall):
            clocks.append(clock)
        elif SOURCE.fullmatch(words_of(str(column.cells.name))):
            codes, values = pd.factorize(column.cells)
            changes = (np.diff(codes) != 0) & goes_on & (2 * len(values) <= len(codes))
            column.refuse(np.append(False, changes), f"unlike its episode's row before. {NAME_THE_EPISODE}")
        elif _takes_turns(column, goes_on):
            cycles.append(column)

    rises = np.zeros_like(goes_on)
    for clock in clocks:
        rises |= (clock.changes > 0) & (clock.falls < 0.4)
    for clock in clocks:
        # An hour may fall as the day rises. A step that falls starts a new episode, whatever the time is.
        is_decisive = clock.counts_steps or (clock.is_date and clock.falls > 0.75)
        falls = (clock.changes < 0) & (is_decisive | ~rises) & (clock.falls > clock.may_fall)
        why = f"which is before its episode's row before. {SORT_THE_ROWS} If other episodes are mixed in: "
        clock.column.refuse(np.append(False, falls), why + NAME_THE_EPISODE)
    stands_still = goes_on & ~rises
    if rises.any() and stands_still.sum() > 0.4 * goes_on.sum() > rises.sum() / 10:
        for column in [*cycles, *(clock.column for clock in clocks if clock.counts_steps)]:
            why = "but no time has passed since the row before, as when several envs are logged in turn."
            column.refuse(np.append(False, stands_still), f"{why} {NAME_THE_EPISODE}")

    for message, rows in seams.items():
        doubtful = rows & goes_on
        is_usual = (_ticks_as_usual(clock, doubtful) for clock in clocks)
        if doubtful.any() and not any(is_usual) and not moves_smoothly(dataset, doubtful):
            raise UserError(message)


def returning_ids(dataset: Dataset, rows: np.ndarray, id_column: TableColumn) -> dict[str, np.ndarray]:
    """Interleaved episodes alternate all the time. An id that seldom comes back may be another episode's."""
    goes_on = ~dataset.done[:-1]
    returns = (np.diff(rows) != 1) & goes_on
    if not returns.any() or 3 * returns.sum() > goes_on.sum():
        return {}
    row = int(returns.argmax())
    message = (
        f"the episode {str(id_column.cells.iloc[row])!r} stops with no flag in {id_column.place(row)}, and "
        f"comes back in row {id_column.cells.index[row + 1]}, as when two recordings use the same ids. "
    )
    return {message + NAME_THE_EPISODE: returns}


def unnumbered_parts(parts: dict[str, int], rows: np.ndarray) -> dict[str, np.ndarray]:
    """`parts` has each file's count of rows. Two files are in order only if a number tells them apart."""
    names = [re.findall(r"[^\W_]+", name) for name in parts]
    part_of_row = np.repeat(np.arange(len(parts)), list(parts.values()))[rows] if parts else rows * 0
    seams = np.diff(part_of_row) != 0
    for row in np.flatnonzero(seams):
        words = zip(names[part_of_row[row]], names[part_of_row[row + 1]], strict=False)
        first, second = next((pair for pair in words if pair[0] != pair[1]), ("", ""))
        seams[row] = re.sub(r"\d+", "0", first) != re.sub(r"\d+", "0", second)
    message = (
        "an episode goes on from one part to another, but the parts' names do not give their order. Number "
        f"them, as part-0 and part-1, or name the column to sort by in replay_buffer.columns.time. {AS_SAVED}"
    )
    return {message: seams}


def _as_clock(column: TableColumn, goes_on: np.ndarray, ids_fall: bool) -> Clock | None:
    name = words_of(str(column.cells.name))
    times = None if COUNTDOWN.search(name) else times_in(column.cells)
    if times is None:
        return None
    readings = [np.nan_to_num(np.diff(each)) * goes_on for each in times.readings]
    changes = min(readings, key=lambda each: np.count_nonzero(each < 0))
    counts_steps = bool(COUNTER.fullmatch(name))
    if times.kind == "time of day":
        changes[changes <= -DAY / 2] += DAY
        may_fall = 0.4
    elif times.kind == "date" or counts_steps or TIME.fullmatch(name):
        may_fall = 0
    elif times.kind == "epoch":  # Or another large number, such as free bytes.
        may_fall = 0 if TIME_WORD.search(name) else 0.75
    elif TIME_WORD.search(name) or (ids_fall and name and (changes[goes_on] < 0).all()):
        may_fall = 0.75
    else:
        return None
    return Clock(column, changes, may_fall, counts_steps, times.kind != "number")


def _ids_fall(column: TableColumn) -> bool:
    """Then the newest episode is first, and a column that always falls may be a time, whatever its name."""
    numbers = pd.to_numeric(pd.Series(column.distinct()[1]).str.extract(r"(\d+)$")[0])
    return len(numbers) > 2 and bool((numbers.diff()[1:] < 0).all())


def _takes_turns(column: TableColumn, goes_on: np.ndarray) -> bool:
    """Whether a few values come round in a fixed order."""
    codes, values = pd.factorize(column.cells)
    count = len(values)
    if not 1 < count <= min(MOST_ENVS, len(codes) / 2):
        return False
    changes = (np.diff(codes) != 0) & goes_on
    return bool(changes.sum() > 0.75 * goes_on.sum() and (codes[count:] == codes[:-count]).mean() > 0.75)


def _ticks_as_usual(clock: Clock, seams: np.ndarray) -> bool:
    usual = clock.changes[~seams & (clock.changes > 0)]
    at_seams = clock.changes[seams]
    return bool(len(usual) and clock.falls < 0.4 and ((at_seams > 0) & (at_seams < 1.5 * usual.max())).all())
