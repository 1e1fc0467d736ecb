"""The names that a table gave to the observation and the action."""

from pydantic import BaseModel


class TableNames(BaseModel, frozen=True):
    # In the order of the observation's values. A column of vectors stands for several values.
    observation: tuple[str, ...]
    action: tuple[str, ...]
    # For each action column that holds labels, the label of action 0, of action 1, and so on.
    labels: dict[str, tuple[str, ...]] = {}
