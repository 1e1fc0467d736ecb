"""A table with one row a step, as a `Dataset` whose spec keeps the names of its columns and actions."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from sotarl.common.datasets.actions import MAX_INFERRED_CHOICES
from sotarl.common.datasets.dataset import Dataset
from sotarl.common.datasets.files import memory_arrays, reading
from sotarl.common.datasets.flat import read_flat
from sotarl.common.datasets.request import Request
from sotarl.common.datasets.table_cells import TableColumn
from sotarl.common.datasets.table_columns import FLAG_FIELDS, Choice, choose_columns, listed
from sotarl.common.datasets.table_files import Header, open_table
from sotarl.common.errors import UserError
from sotarl.common.spec import TableNames

MISSING_MARKS = ("#n/a", "n/a", "<na>", "null", "?")
LIST_THE_LABELS = "list every label in replay_buffer.columns.labels"


def read_table(path: Path, request: Request) -> Dataset:
    if request.spec and [part.path for part in request.spec.observation.parts] != [()]:
        raise UserError("a table gives one vector a step, but the env's observation has parts. Save arrays.")
    with reading():
        file = open_table(path)
        choice = _choose(file.headers, request)
        wanted = [*choice.used, choice.step] if choice.step else choice.used
        frame, rows = file.read(wanted, choice.fields.get("episode", []))
    request.notes.extend(choice.describe())
    rows = _without_empty_end(frame[choice.used], rows)
    _check_not_totals(frame.iloc[rows[-1]], file.counting)

    def column(name: str) -> TableColumn:
        return TableColumn(frame[name].iloc[rows], file.counting)

    arrays = {}
    if "episode" in choice.fields:
        episodes = _episode_numbers([column(name) for name in choice.fields["episode"]])
        if (np.diff(episodes) < 0).any():
            request.notes.append("Brought each episode's rows together, in the order that they were saved.")
        order = np.argsort(episodes, kind="stable")
        rows = rows[order]
        arrays["episode"] = episodes[order]
    arrays |= _numeric_fields(choice, column)
    arrays["actions"], labels = _actions([column(name) for name in choice.fields["actions"]], request)
    if labels:
        request = replace(request, discrete=True)

    place = column(choice.used[0]).place
    frame = frame[[choice.step] if choice.step else []].copy()  # Frees the cells before the next copy.
    dataset = read_flat(memory_arrays(arrays, place), request)
    if choice.step and request.needs_rewards:
        _check_steps_rise(column(choice.step), dataset)
    names = TableNames(
        observation=tuple(choice.fields["observations"]),
        action=tuple(choice.fields["actions"]),
        labels=labels,
    )
    return replace(dataset, spec=dataset.spec.with_names(names))


def _choose(headers: list[Header], request: Request) -> Choice:
    """The first line's choice. If only a later line would serve as the header, the message says so."""
    errors = []
    for header in headers:
        try:
            choice = choose_columns(header.names, request)
        except UserError as error:
            errors.append(error)
            continue
        if errors:
            raise UserError(
                f"its header is in line {header.line + 1}, below a title or other lines. Remove those, so "
                "that the header is the first line."
            )
        return choice
    if len(headers) > 1 and len(list(filter(None, headers[0].names))) == 1 < len(headers[-1].names):
        raise UserError("its first line is a title, and not a header. Remove all lines above the header.")
    raise errors[0]


def _without_empty_end(frame: pd.DataFrame, rows: np.ndarray) -> np.ndarray:
    """The last rows may hold only an index or a remark, in a column that is not used."""
    filled = np.flatnonzero(frame.notna().any(axis=1))
    if not len(filled):
        raise UserError("it is empty below its header. Save one row for each step.")
    return rows[rows <= filled[-1]]


def _check_not_totals(last_row: pd.Series, counting: str) -> None:
    if last_row.astype(str).str.fullmatch(r"(grand )?totals?:?", case=False).any():
        raise UserError(f"row {last_row.name} ({counting}) holds totals, and is not a step. Remove it.")


def _episode_numbers(columns: list[TableColumn]) -> np.ndarray:
    """Episodes are numbered in the order that they first appear."""
    numbers = np.zeros(len(columns[0].cells), np.int64)
    for column in columns:
        codes, ids = column.distinct()
        numbers = pd.factorize(numbers * len(ids) + codes)[0]
    return numbers


def _numeric_fields(choice: Choice, column: Callable[[str], TableColumn]) -> dict[str, np.ndarray]:
    arrays = {}
    for field, names in choice.fields.items():
        if field in FLAG_FIELDS:
            arrays[field] = column(names[0]).flags()
        elif field not in ("actions", "episode"):
            arrays[field] = np.concatenate([column(name).numbers() for name in names], axis=1)
    if arrays.keys() & set(FLAG_FIELDS) == {"timeouts"} and "episode" not in choice.fields:
        arrays["terminals"] = np.zeros_like(arrays["timeouts"])
    return arrays


def _actions(columns: list[TableColumn], request: Request) -> tuple[np.ndarray, dict[str, tuple[str, ...]]]:
    """The actions as numbers, and the labels of each column that has them."""
    values = []
    labels = {}
    for index, column in enumerate(columns):
        name = str(column.cells.name)
        stored = request.stored_names
        trained = stored.labels.get(stored.action[index]) if stored and index < len(stored.action) else None
        known = trained or request.columns.labels
        if not column.holds_labels and not (known and set(column.distinct()[1]) & set(known)):
            why = f"but most of the column holds labels. Fix it, or {LIST_THE_LABELS}."
            column.refuse(column.numbers_among_labels, why)
            values.append(column.numbers(np.float64))
            continue
        codes, texts = column.distinct()
        _check_labels(column, codes, texts, request)
        labels[name] = tuple(known or _alphabetical(name, texts, index, request))
        unknown = [text for text in texts if text not in labels[name]]
        if request.widens_actions:
            labels[name] += tuple(unknown)
        else:
            why = f"which is none of the labels {listed(labels[name])}. Fix it, or the list of labels."
            column.refuse(np.isin(texts, unknown)[codes], why)
        number_of = {label: number for number, label in enumerate(labels[name])}
        values.append(np.array([number_of[text] for text in texts])[codes, None])
        numbered = [f"{label} = {number}" for label, number in number_of.items()]
        request.notes.append(f"The labels of '{name}' are numbered: {listed(numbered)}.")
    return np.concatenate(values, axis=1), labels


def _check_labels(column: TableColumn, codes: np.ndarray, texts: list[str], request: Request) -> None:
    action = request.spec.action if request.spec else None
    if action.kind == "continuous" if action else request.discrete is False:
        why = "which is not a number. For actions that are labels, use bc or discrete_cql_offline"
        column.refuse(codes >= 0, f"{why}{', with discrete actions in the env' if request.has_env else ''}.")
    if action and request.has_env and any(action.low):
        column.refuse(codes >= 0, "a label, but the env's actions do not count from 0. Save its numbers.")
    why = f"which makes over {MAX_INFERRED_CHOICES:,} labels. Check replay_buffer.columns.action."
    column.refuse(codes >= MAX_INFERRED_CHOICES, why)
    if not request.columns.labels:
        is_missing = np.isin(np.char.lower(texts), MISSING_MARKS)[codes]
        column.refuse(is_missing, f"which marks a missing value. Fill it in, or {LIST_THE_LABELS}.")
        spellings = pd.Series(texts).str.normalize("NFKC").str.lower().str.rstrip(".")
        if (is_respelt := spellings.duplicated().to_numpy()).any():
            earlier = texts[spellings.tolist().index(spellings[is_respelt].iloc[0])]
            column.refuse(is_respelt[codes], f"but an earlier row has {earlier!r}. Spell each label one way.")


def _alphabetical(name: str, texts: list[str], index: int, request: Request) -> list[str]:
    labels = sorted(texts, key=str.lower)
    if request.spec is None or index >= request.spec.action.size:
        return labels
    choices = request.spec.action.counts[index]
    fix = "replay_buffer.columns.labels=[FIRST,SECOND,...] gives the label of each action, in order."
    if choices != len(labels):
        raise UserError(f"'{name}' has the labels {listed(labels)}, but there are {choices} actions. {fix}")
    request.notes.append(f"Assumed that the actions are numbered in their labels' alphabetical order. {fix}")
    return labels


def _check_steps_rise(column: TableColumn, dataset: Dataset) -> None:
    steps = pd.to_numeric(column.cells, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    if np.isnan(steps).all():
        times = pd.to_datetime(column.cells, errors="coerce", format="ISO8601", utc=True)
        steps = (times - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()
    falls = (np.diff(steps) < 0) & ~dataset.done[:-1]
    why = (
        "which is less than in its episode's row before. Sort the rows by time, and mark where each "
        "episode ends. If this column does not give their order, rename it."
    )
    column.refuse(np.append(False, falls), why)
