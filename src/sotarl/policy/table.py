"""The rows that a policy from a table takes, and the labels that it gives."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sotarl.common.datasets.formats.table.printed import printed_vector
from sotarl.common.datasets.keys import plain_name
from sotarl.common.errors import UserError
from sotarl.common.spec import Spec, TableNames


def observations_in(rows: Any, names: TableNames, spec: Spec, batched: bool) -> Any:
    """The observation in a row, or those in several. What has no column names is passed on as it is."""
    if batched and isinstance(rows, list):
        return [observations_in(row, names, spec, batched=False) for row in rows]
    if hasattr(rows, "_asdict"):  # As DataFrame.itertuples gives.
        rows = rows._asdict()
    keys = list(rows.keys()) if hasattr(rows, "keys") else []
    if not isinstance(rows, Mapping) and not any(isinstance(key, str) for key in keys):
        return rows
    by_plain_name = {plain_name(str(key)): key for key in keys}
    columns = []
    for name in names.observation:
        key = name if name in keys else by_plain_name.get(plain_name(name))
        if key is None:
            fix = " itertuples() drops such a name: use iterrows()." if "_0" in keys or "_1" in keys else ""
            raise UserError(f"'{name}' is missing. This policy needs: {', '.join(names.observation)}.{fix}")
        columns.append(_numbers(name, rows[key]))
    shape = spec.observation.parts[0].shape
    try:
        count = len(columns[0]) if batched else 1
        joined = np.concatenate([column.reshape(count, -1) for column in columns], axis=1)
        return joined.reshape(count, *shape) if batched else joined.reshape(shape)
    except (TypeError, ValueError):
        raise UserError(
            f"These columns do not give {'observations' if batched else 'one observation'} of shape {shape}. "
            "policy() takes one row, and policy.batch() takes several."
        ) from None


def _numbers(name: str, cells: Any) -> np.ndarray:
    try:
        values = np.asarray(_parsed(cells.tolist() if hasattr(cells, "tolist") else cells), np.float32)
    except (TypeError, ValueError):
        values = np.array(np.nan)
    if not np.isfinite(values).all():
        raise UserError(f"'{name}' is empty, or is not a finite number: {cells!r:.60}. Give it a value.")
    return values


def _parsed(cells: Any) -> Any:
    """With each printed vector as its numbers."""
    if isinstance(cells, list) and cells and isinstance(cells[0], str):
        return [_parsed(cell) for cell in cells]
    vector = printed_vector(cells)
    return cells if vector is None else vector


def with_labels(action: Any, spec: Spec) -> Any:
    """One label or, for several action columns, an array that has a label or a number for each."""
    names = spec.table
    if not names or not names.labels:
        return action
    values = [
        names.labels[column][int(number)] if column in names.labels else number
        for column, number in zip(names.action, spec.action.flatten(action).tolist(), strict=True)
    ]
    return values[0] if len(values) == 1 else np.array(values, object)
