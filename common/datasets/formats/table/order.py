"""Refuses a table in which a row may not lead to the following row of its episode."""

import re
from collections.abc import Iterable
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from sotarl.common.datasets.dataset import Dataset
from sotarl.common.datasets.formats.table.cells import TableColumn
from sotarl.common.datasets.formats.table.times import times_in
from sotarl.common.datasets.keys import words_of
from sotarl.common.datasets.row_order import AS_SAVED, NAME_THE_EPISODE, check_not_in_turn, moves_smoothly
from sotarl.common.errors import UserError

# A date shows what it is, but a number does not: only its name tells a time from a tank that empties.
COUNTER = re.compile(r"(time ?|episode )?step( id| idx| index| number)?|frame (id|idx|index|number)")
# A word for time, and after it only a unit or the like: simTime and Time (s), but not time_to_go.
TIME = re.compile(
    r"(?P<plain>t|time|time ?stamp|date ?time|date)|(.+ )?(t|ts|\w*time|\w*stamp|date|steps?|frame|tick|seq|"
    r"sequence|sample|clock|epoch|elapsed|iter|iteration|ms|millis|^(sec|second|minute|hour)s|sec|second|"
    r"minute|hour|day|week|month|year)( (in|of|no|id|idx|index|num\w*|count|episode|utc|.?s|h|(sec|min)\w*))*"
)
SOURCE = re.compile(r"(env|environment|robot|worker|recording)( id| idx| index| name| number)?")
HOUR = 3600
SORT_THE_ROWS = "Sort the rows by time, or name the column to sort by in replay_buffer.columns.time."


class Clock(NamedTuple):
    column: TableColumn
    # From each row to the following one. 0 where an episode ends.
    changes: np.ndarray
    # Whether it mostly rises, and so may vouch for the order.
    is_forward: bool
    # Where a fall is refused. An hour may fall as it wraps, or as the day rises.
    refused: Literal["anywhere", "unless another rises", "nowhere"]
    counts_steps: bool


def in_time(columns: list[TableColumn], episodes: np.ndarray) -> np.ndarray:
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


def check(
    dataset: Dataset,
    rows: np.ndarray,
    others: Iterable[TableColumn],
    sorted_by: list[TableColumn],
    ids: list[TableColumn],
    parts: dict[str, int],
) -> None:
    """`rows` are the steps' places in the file. `others` are the columns that are not learnt from."""
    goes_on = ~dataset.done[:-1]
    clocks = [clock for column in sorted_by if (clock := _as_clock(column, goes_on, "time"))]
    sources = []
    # If the ids count down, a number that always falls may be a time, whatever its name.
    numbers = pd.Series(ids[0].distinct()[1] if len(ids) == 1 else [], dtype=str).str.extract(r"(\d+)$")[0]
    ids_fall = len(numbers) > 2 and bool((numbers.astype(float).diff()[1:] < 0).all())
    for column in others:
        name = words_of(str(column.cells.name))
        if SOURCE.fullmatch(name):
            sources.append(column)
        elif not re.search("left|remaining", name) and (clock := _as_clock(column, goes_on, name, ids_fall)):
            clocks.append(clock)

    still = goes_on & ~np.any([clock.changes > 0 for clock in clocks if clock.is_forward], 0)
    for clock in clocks:
        where = {"anywhere": goes_on, "unless another rises": still, "nowhere": False}[clock.refused]
        why = f"which is before its episode's row before. {SORT_THE_ROWS} If other episodes are mixed in: "
        clock.column.refuse(np.append(False, (clock.changes < 0) & where), why + NAME_THE_EPISODE)
    for counter in (clock for clock in clocks if clock.counts_steps):
        if (counter.changes > 0)[goes_on].all() and not counter.column.cells.is_unique:
            return  # Each episode counts its own rows, so no other's are among them.
        if still.sum() > 0.4 * goes_on.sum() and counter.changes.mean() > 0.05:
            why = f"as the row before has, as when several envs are logged in turn. {NAME_THE_EPISODE}"
            counter.column.refuse(np.append(False, still), why)

    if parts and not sorted_by and not _goes_on_at(_unnumbered(parts, rows) & goes_on, dataset, clocks):
        raise UserError(
            "an episode goes on from one part to another, but the parts' names do not give their order. "
            "Number them, as part-0 and part-1, or name the column to sort by in "
            f"replay_buffer.columns.time. {AS_SAVED}"
        )
    # Interleaved episodes alternate all the time. An id that seldom comes back may be another episode's.
    returns = (abs(np.diff(rows)) != 1) & goes_on
    if ids and 3 * returns.sum() <= goes_on.sum() and not _goes_on_at(returns, dataset, clocks):
        cells, row = ids[0].cells, int(returns.argmax())
        raise UserError(
            f"the episode {str(cells.iloc[row])!r} stops with no flag in {ids[0].place(row)}, and comes back "
            f"in row {cells.index[row + 1]}, as when two recordings use the same ids. {NAME_THE_EPISODE}"
        )
    for column in sources:
        codes, values = pd.factorize(column.cells)
        changes = (np.diff(codes) != 0) & goes_on
        # With no id, the time rises from one env's rows to another's too.
        if 2 * len(values) <= len(codes) and not _goes_on_at(changes, dataset, clocks if ids else []):
            column.refuse(np.append(False, changes), f"unlike its episode's row before. {NAME_THE_EPISODE}")
    if sorted_by or not ids or still.any():
        check_not_in_turn(dataset)


def _unnumbered(parts: dict[str, int], rows: np.ndarray) -> np.ndarray:
    """The rows whose following row is in another file, where no number gives the order of the two files."""
    names = [re.findall(r"[^\W_]+", name) for name in parts]
    part_of_row = np.repeat(np.arange(len(parts)), list(parts.values()))[rows]
    seams = np.diff(part_of_row) != 0
    for row in np.flatnonzero(seams):
        words = zip(names[part_of_row[row]], names[part_of_row[row + 1]], strict=False)
        first, second = next((pair for pair in words if pair[0] != pair[1]), ("", ""))
        seams[row] = re.sub(r"\d+", "0", first) != re.sub(r"\d+", "0", second)
    return seams


def _as_clock(column: TableColumn, goes_on: np.ndarray, name: str, ids_fall: bool = False) -> Clock | None:
    if not goes_on.any() or not (times := times_in(column.cells)):
        return None
    reading = min(times.readings, key=lambda each: np.count_nonzero(np.diff(each)[goes_on] < 0))
    changes = np.nan_to_num(np.diff(reading)) * goes_on
    counts_steps, named = bool(COUNTER.fullmatch(name)), TIME.fullmatch(name)
    always_falls = (changes[goes_on] < 0).mean() > 0.75
    if times.kind == "number" and not (counts_steps or named or (ids_fall and name and always_falls)):
        return None
    if times.kind == "date":  # Local time goes back an hour in autumn.
        tick = np.median(changes)
        changes[goes_on & (abs(changes + HOUR - tick) < tick / 2)] = tick
    falls = int((changes < 0).sum()) / max(1, int((changes != 0).sum()))
    is_date = times.kind == "date" or (times.kind == "epoch" and bool(named))
    if counts_steps or (is_date and named and always_falls):
        return Clock(column, changes, falls <= 0.25, "anywhere", counts_steps)
    if falls > 0.75 or (named and named["plain"] and times.kind != "time of day"):
        must_rise = True
    elif falls > 0.25:  # What often rises and often falls is no clock, unless it ticks evenly once sorted.
        ticks = np.diff(reading[np.lexsort([reading, np.cumsum(np.append(0, ~goes_on))])])[goes_on]
        must_rise = (abs(ticks - np.median(ticks)) < np.median(ticks) / 2).mean() > 0.75
    else:
        must_rise = is_date
    return Clock(column, changes, falls <= 0.25, "unless another rises" if must_rise else "nowhere", False)


def _goes_on_at(seams: np.ndarray, dataset: Dataset, clocks: list[Clock]) -> bool:
    """Whether a clock or the observations move as usual from these rows to the following ones."""
    for changes in (clock.changes for clock in clocks if clock.is_forward):
        usual = changes[~seams & (changes > 0)]
        if len(usual) > 2 * seams.sum() and ((changes > 0) & (changes < 1.5 * usual.max()))[seams].all():
            return True
    return not seams.any() or moves_smoothly(dataset, seams)
