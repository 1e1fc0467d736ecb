"""Writes a table for the terminal, Markdown, CSV or LaTeX. In each, a user's text stays text."""

import csv
import io
import re
from collections.abc import Callable
from typing import Any

from sotarl.report.estimates import Estimate
from sotarl.report.tables import Table

MAX_TEXT_LENGTH = 200  # Outside CSV, which keeps everything.
WIDE_COLUMNS = ("Preset", "Each seed", "Settings")  # A terminal or a page has no room for these.
LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "_$%&#{}"}
    | {character: f"{{{character}}}" for character in "[]*`"}  # A row's first [ or * would bind to \\.
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}", "±": r"$\pm$"}
    | {"|": r"\textbar{}", "<": r"\textless{}", ">": r"\textgreater{}"}
)


def printable(text: str) -> str:
    """On one line, with no control character."""
    return " ".join("".join(each if each.isprintable() else " " for each in text).split())


def number(value: float) -> str:
    """Three significant digits, or all of the whole part."""
    if isinstance(value, int) or abs(value) >= 99.95:
        return f"{value:,.0f}"
    return f"{value:#.3g}" if value else "0"


def to_terminal(table: Table) -> str:
    rows, numeric = _cells(table, str, str, without=WIDE_COLUMNS)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    layout = "  ".join(f"{{:{'>' if right else '<'}{n}}}" for right, n in zip(numeric, widths, strict=True))
    return "".join(layout.format(*row).rstrip() + "\n" for row in rows)


def to_markdown(table: Table) -> str:
    rows, numeric = _cells(table, lambda text: re.sub(r"([\\`*_|$<>\[\]&~])", r"\\\1", text), str)
    rows.insert(1, ["--:" if right else "---" for right in numeric])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def to_latex(table: Table) -> str:
    rows, numeric = _cells(
        table,
        lambda text: re.sub("-(?=-)", "-{}", text.translate(LATEX_ESCAPES)),
        lambda digits: re.sub("(?<!e)-", "$-$", digits),
        without=WIDE_COLUMNS,
    )
    header, *body = (" & ".join(row) + r" \\" for row in rows)
    columns = "".join("r" if right else "l" for right in numeric)
    start = [r"% Needs \usepackage{booktabs}", rf"\begin{{tabular}}{{{columns}}}", r"\toprule"]
    return "\n".join([*start, header, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", ""])


def to_csv(table: Table) -> str:
    """Numbers keep every digit, and an interval takes two more columns."""
    columns: dict[str, list[Any]] = {}
    for name in table[0]:
        cells = [row[name] for row in table]
        if name in ("Mean", "IQM"):
            for index, suffix in enumerate(("", " low", " high")):
                columns[name + suffix] = [cell and cell[index] for cell in cells]
        elif name != "Each seed":
            columns[name] = [_inert(cell) if isinstance(cell, str) else cell for cell in cells]
    file = io.StringIO()
    csv.writer(file, lineterminator="\n").writerows([columns, *zip(*columns.values(), strict=True)])
    return file.getvalue()


def _inert(text: str) -> str:
    """A spreadsheet runs a cell that starts with one of these, unless an apostrophe comes first."""
    text = printable(text)
    return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text


def _cells(
    table: Table, escape: Callable[[str], str], typeset: Callable[[str], str], without: tuple[str, ...] = ()
) -> tuple[list[list[str]], list[bool]]:
    """The header and the rows, less the empty columns, and whether each column holds numbers."""

    def show(cell: Any) -> str:
        if cell is None:
            return ""
        if isinstance(cell, str):
            text = printable(cell)
            return escape(text if len(text) <= MAX_TEXT_LENGTH else f"{text[:MAX_TEXT_LENGTH]}...")
        if isinstance(cell, Estimate):
            interval = "" if cell.low is None else f" [{number(cell.low)}, {number(cell.high)}]"
            return typeset(number(cell.value) + interval)
        return typeset("; ".join(map(number, cell)) if isinstance(cell, list) else number(cell))

    names = [name for name in table[0] if name not in without and any(show(row[name]) for row in table)]
    numeric = [not any(isinstance(row[name], str | list) for row in table) for name in names]
    return [list(map(show, names)), *([show(row[name]) for name in names] for row in table)], numeric


FORMATS = {"md": to_markdown, "csv": to_csv, "tex": to_latex}
