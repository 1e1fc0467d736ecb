"""A table with one row a step, as a `Dataset` whose spec keeps the names of its columns and actions."""

from dataclasses import replace

import numpy as np
import pandas as pd

from sotarl.common.datasets.actions import MAX_INFERRED_CHOICES
from sotarl.common.datasets.build import build_dataset
from sotarl.common.datasets.columns import array_column
from sotarl.common.datasets.dataset import Dataset
from sotarl.common.datasets.formats.table import header, order
from sotarl.common.datasets.formats.table.cells import TableColumn
from sotarl.common.datasets.formats.table.files import CsvFile, Header, ParquetFile
from sotarl.common.datasets.formats.table.future import check_no_future
from sotarl.common.datasets.keys import listed
from sotarl.common.datasets.request import Request
from sotarl.common.errors import UserError
from sotarl.common.spec import TableNames

# With a spreadsheet's errors, such as #REF! and Err:502.
MISSING = r"(?i)#?n/a|<na>|null|\?|#[\w/]+[!?]|###+|err:\d+"
LIST_THE_LABELS = "list every label in replay_buffer.columns.labels"


def read_table(file: CsvFile | ParquetFile, request: Request) -> Dataset:
    if request.spec and [part.path for part in request.spec.observation.parts] != [()]:
        raise UserError("a table gives one vector a step, but the env's observation has parts. Save arrays.")
    choice = _choose(file.headers, request)
    used = header.used_columns(choice)
    id_names, time_names = (choice.get(field, []) for field in ("episode", "time"))
    frame, others, parts = file.read(used, [x for x in used if x not in id_names + time_names], id_names)
    if not request.stored_names and not request.columns.action:
        header.check_one_action(choice["actions"])
    request.notes.extend(header.describe(choice, file.headers[0].names))
    rows = np.arange(_count_of_steps(frame, used))

    def columns(field: str) -> list[TableColumn]:
        return [TableColumn(frame[name].iloc[rows]) for name in choice.get(field, [])]

    # Episodes are numbered in the order that they first appear.
    episodes = np.zeros(len(rows), np.int64)
    for codes, texts in map(TableColumn.distinct, columns("episode")):
        episodes = pd.factorize(episodes * len(texts) + codes)[0]
    if (np.diff(episodes) < 0).any():
        request.notes.append("Brought each episode's rows together.")
    rows = order.in_time(columns("time"), episodes) if time_names else np.argsort(episodes, kind="stable")

    arrays = {"episode": episodes[rows]} if id_names else {}
    for field, names in choice.items():
        if field in header.FLAG_FIELDS:
            # No key renames `dones`, so its column has a known spelling, which messages should show.
            arrays[names[0] if field == "dones" else field] = columns(field)[0].flags()
        elif field not in ("actions", "episode", "time"):
            arrays[field] = np.concatenate([column.numbers() for column in columns(field)], axis=1)
    if choice.keys() & {"episode", *header.FLAG_FIELDS} == {"timeouts"}:
        arrays["terminals"] = np.zeros_like(arrays["timeouts"])
    arrays["actions"], labels, sources = _actions(columns("actions"), request)
    widths = {name: TableColumn(frame[name].iloc[:1]).numbers().shape[1] for name in choice["observations"]}
    ids, times, place = columns("episode"), columns("time"), columns("actions")[0].place
    frame = pd.DataFrame()  # Frees the cells before the next copy.

    def check(dataset: Dataset) -> None:
        order.check(dataset, rows, (TableColumn(each.iloc[rows]) for each in others), times, ids, parts)

    request = replace(request, action_names=sources, labelled=tuple(labels))
    given = {key: array_column(key, array, place) for key, array in arrays.items()}
    dataset = build_dataset(given, request, check_order=check)
    if not request.stored_names:
        check_no_future(dataset, widths, request.columns.patterns("observation"))
    table = TableNames(observation=tuple(widths), action=tuple(choice["actions"]), labels=labels)
    return replace(dataset, spec=dataset.spec.with_names(table))


def _choose(headers: list[Header], request: Request) -> header.Choice:
    """The first line's choice. If only a later line would serve as the header, the message says so."""
    errors = []
    for each in headers:
        try:
            choice = header.choose_columns(each.names, request)
        except UserError as error:
            errors.append(error)
            continue
        if errors:
            raise UserError(
                f"its header is in line {each.line + 1}, below a title or other lines. Remove those, so "
                "that the header is the first line."
            )
        return choice
    if len(headers) > 1 and len(list(filter(None, headers[0].names))) == 1 < len(headers[-1].names):
        raise UserError("its first line is a title, and not a header. Remove all lines above the header.")
    raise errors[0]


def _count_of_steps(frame: pd.DataFrame, used: list[str]) -> int:
    """The last rows may hold only an index or a remark, in a column that is not used."""
    filled = np.flatnonzero(frame[used].notna().any(axis=1))
    if not len(filled):
        raise UserError("it is empty below its header. Save one row for each step.")
    last = frame.iloc[filled[-1]]
    if last.astype(str).str.fullmatch(r"(grand )?totals?:?", case=False).any():
        raise UserError(f"row {last.name} ({frame.index.name}) holds totals, and is not a step. Remove it.")
    return filled[-1] + 1


def _actions(
    columns: list[TableColumn], request: Request
) -> tuple[np.ndarray, dict[str, tuple[str, ...]], tuple[str, ...]]:
    """The actions as numbers, the labels of each column that has them, and the column of each value."""
    values = []
    labels = {}
    sources: list[str] = []
    stored = request.stored_names
    for index, column in enumerate(columns):
        name = str(column.cells.name)
        trained = stored.labels.get(stored.action[index]) if stored and index < len(stored.action) else None
        known = list(trained or request.columns.labels or ())
        if not known:
            why = f"which marks a missing value. Fill it in, or {LIST_THE_LABELS}."
            column.refuse(column.matches(MISSING), why)
        if (known and column.has_any_of(known)) or column.holds_labels:
            numbers, labels[name] = _numbered_labels(column, known, len(sources), request)
        else:
            why = "a printed tensor, which may be a network's output and not the action that the env got."
            column.refuse(column.matches(r"(?s)tensor\(.*"), f"{why} Save that action as plain numbers.")
            why = f"but most of the column holds labels. Fix it, or {LIST_THE_LABELS}."
            column.refuse(column.numbers_among_labels, why)
            advice = f"Save plain numbers with no unit, or {LIST_THE_LABELS}."
            numbers = column.numbers(np.float64, advice=advice)
        values.append(numbers)
        sources += [name] * numbers.shape[1]
    return np.concatenate(values, axis=1), labels, tuple(sources)


def _numbered_labels(
    column: TableColumn, known: list[str], place: int, request: Request
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Each cell's number, and the label of each number. `place` is the column's, in the action."""
    name, given = column.cells.name, request.columns.labels
    codes, texts = column.distinct()
    action = request.spec.action if request.spec else None
    # A table with too many columns is refused later, for that.
    place = min(place, action.size - 1) if action else place
    if action.is_continuous[place] if action else request.discrete is False:
        why = "which is not a number. For actions that are labels, use bc or discrete_cql_offline"
        column.refuse(codes >= 0, f"{why}{', with discrete actions in the env' if request.has_env else ''}.")
    if action and request.has_env and action.low[place]:
        column.refuse(codes >= 0, "a label, but the env's actions do not count from 0. Save its numbers.")
    why = f"which makes over {MAX_INFERRED_CHOICES:,} labels. Check replay_buffer.columns.action."
    column.refuse(codes >= MAX_INFERRED_CHOICES, why)
    spellings = pd.Series(texts).str.normalize("NFKC").str.lower().str.rstrip(".")
    if not given and (is_respelt := spellings.duplicated().to_numpy()).any():
        earlier = texts[spellings.tolist().index(spellings[is_respelt].iloc[0])]
        column.refuse(is_respelt[codes], f"but an earlier row has {earlier!r}. Spell each label one way.")

    labels = known or sorted(texts, key=str.lower)
    if not known and (action or request.env_name):
        count = action.counts[action.discrete_columns.index(place)] if action else len(labels)
        problem = "not the env's number for each" if count == len(labels) else f"there are {count} actions"
        raise UserError(
            f"'{name}' has the labels {listed(labels)}, but {problem}. "
            "replay_buffer.columns.labels=[FIRST,SECOND,...] gives the label of each action, in order."
        )
    if request.has_env and request.checks_meaning and given and labels != given:
        raise UserError(
            f"the saved networks number the labels as {listed(labels)}, unlike "
            "replay_buffer.columns.labels. Train from the start with that key."
        )
    unknown = [text for text in texts if text not in labels]
    if not request.widens_actions:
        why = f"which is none of the labels {listed(labels)}. Fix it, or the list of labels."
        column.refuse(np.isin(texts, unknown)[codes], why)
    number_of = {label: number for number, label in enumerate(labels + unknown)}
    numbered = [f"{label} = {number}" for label, number in number_of.items()]
    request.notes.append(f"The labels of '{name}' are numbered: {listed(numbered)}.")
    return np.array([number_of[text] for text in texts])[codes, None], (*labels, *unknown)
