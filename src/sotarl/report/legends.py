"""The style of each label's line, and legends that fit their figure."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from sotarl.report import figures
from sotarl.report.figures import count_lines, width_inches, wrap

Style = dict[str, Any]
Legend = list[tuple[str, Style]]

MARKERS = "os^Dv<>P*"  # One fewer than the colours, so that a colour comes back with another marker.
DASHES = ("-", (0, (3, 1)), (0, (4, 1, 1, 1)))
MAX_STYLES = len(DASHES) * len(figures.COLOURS)
TEXT_INCHES = 2.4
HANDLE_INCHES = 0.4  # With the gap before the next column.
GAP_INCHES = 0.04  # Between two entries.


def labelled_styles(labels: list[str]) -> Legend:
    return [(label, _style(index)) for index, label in enumerate(labels)]


def count_columns(legend: Legend, inches: float) -> int:
    widest = max((width_inches(text, figures.FONT_SIZE) for text in _texts(legend)), default=0)
    return max(1, int(inches / (widest + HANDLE_INCHES)))


def height_inches(legend: Legend, columns: int) -> float:
    """Of its tallest column."""
    heights = [figures.LINE_INCHES * count_lines(text) + GAP_INCHES for text in _texts(legend)]
    return 0.1 + max(float(column.sum()) for column in np.array_split(heights, columns))


def add_lines(owner: Figure | Axes, legend: Legend, **placement: Any) -> None:
    handles = [Line2D([], [], **style) for _, style in legend]
    # Older versions of matplotlib drop a label that starts with an underscore, so the texts are set later.
    drawn = owner.legend(handles, ["x"] * len(legend), **placement)
    for text, label in zip(drawn.get_texts(), _texts(legend), strict=True):
        text.set_text(label)


def _style(index: int) -> Style:
    return {
        "color": figures.COLOURS[index % len(figures.COLOURS)],
        "linestyle": DASHES[index // len(figures.COLOURS)],
        "linewidth": 1.1,
        "marker": MARKERS[index % len(MARKERS)],
        "markersize": 3.5,
        "markeredgewidth": 0,
    }


def _texts(legend: Legend) -> list[str]:
    return [wrap(label, TEXT_INCHES, figures.FONT_SIZE) for label, _ in legend]
