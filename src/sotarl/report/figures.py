"""The look that the figures share: one panel for each task, at the width of a paper's column or page."""

import math
import re
import statistics
import textwrap
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.textpath import text_to_path

from sotarl.report.formats import printable
from sotarl.report.groups import Group

COLUMN_INCHES = 3.3
PAGE_INCHES = 6.9
DOTS_PER_INCH = 300
FONT_SIZE = 7
TITLE_SIZE = 7.5
LINE_INCHES = 0.125  # The height of a line of text.
POINTS_IN_INCH = 72
MAX_LINES = 4  # Of one name.
# A line may break at a space, after a slash or a colon, and between the words of a name, but not after "No".
BREAKS = re.compile(r"( )|(?<=[/:])|(?<=[a-z])(?<!No)(?=[A-Z])")
MAX_PANELS = 60
MAX_NAMED_GROUPS = 10  # In one panel.
# Okabe and Ito's colours less the yellow, then three of Paul Tol's. Both sets are made for colour-blind eyes.
COLOURS = (
    "#0072B2",
    "#E69F00",
    "#009E73",
    "#D55E00",
    "#CC79A7",
    "#56B4E9",
    "#000000",
    "#882255",
    "#999933",
    "#332288",
)
STYLE: dict[str, Any] = {
    "text.parse_math": False,
    "pdf.fonttype": 42,  # TrueType: publishers refuse the default, Type 3.
    "savefig.dpi": DOTS_PER_INCH,
    "font.size": FONT_SIZE,
    "axes.titlesize": TITLE_SIZE,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "0.9",
    "grid.linewidth": 0.5,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "legend.frameon": False,
    "legend.columnspacing": 1.2,
    "legend.handletextpad": 0.5,
}


def figure_inches(columns: int) -> float:
    return COLUMN_INCHES if columns == 1 else PAGE_INCHES


def wrap(text: str, inches: float, font_size: float) -> str:
    """Breaks a name into lines that fit. One that needs too many keeps its first lines and its end."""
    text = printable(text)
    columns = max(len(text), 1)
    while True:
        wrapper = textwrap.TextWrapper(columns)
        wrapper.wordsep_re = BREAKS
        lines = wrapper.wrap(text)
        if len(lines) > MAX_LINES:
            lines[MAX_LINES - 1 :] = [f"...{text[-columns:][3:]}"]
        wrapped = "\n".join(lines)
        widest = width_inches(wrapped, font_size)
        if widest <= inches or columns == 1:
            return wrapped
        columns = max(int(columns * inches / widest), 1)


def width_inches(text: str, font_size: float) -> float:
    """Of its longest line."""
    font = FontProperties(size=font_size)
    sizes = [text_to_path.get_text_width_height_descent(line, font, False) for line in text.split("\n")]
    return max(width for width, _, _ in sizes) / POINTS_IN_INCH


def count_lines(text: str) -> int:
    return text.count("\n") + 1


def make_panels(
    tasks: list[str], columns: int, row_inches: list[float], extra_inches: float, margin_inches: float
) -> Figure:
    """`margin_inches` is what a panel's y labels take of its width. Long titles make the figure taller."""
    title_inches = figure_inches(columns) / columns - margin_inches
    titles = [wrap(task, title_inches, TITLE_SIZE) for task in tasks]
    for start in range(0, len(titles), columns):
        lines = max(map(count_lines, titles[start : start + columns]))
        extra_inches += LINE_INCHES * (lines - 1)
    figure = Figure(figsize=(figure_inches(columns), sum(row_inches) + extra_inches))
    grid = figure.add_gridspec(len(row_inches), columns, height_ratios=row_inches)
    for index, title in enumerate(titles):
        # Given y, matplotlib skips its slow search for a place above the axis labels.
        figure.add_subplot(grid[index]).set_title(title, y=1)
    return figure


def named_groups(groups: list[Group], metric: str) -> list[Group]:
    """Those with the highest mean scores, in their order."""

    def mean_score(group: Group) -> float:
        return statistics.fmean(group.scores(metric) or [-math.inf])

    best = sorted(groups, key=mean_score, reverse=True)[:MAX_NAMED_GROUPS]
    return [group for group in groups if group in best]


def lay_out(figure: Figure) -> None:
    """Fixes the panels' places. Otherwise matplotlib finds them again for each file, which is slow."""
    figure.set_dpi(DOTS_PER_INCH)
    ConstrainedLayoutEngine().execute(figure)


def save(figure: Figure, stem: Path) -> None:
    lay_out(figure)
    figure.savefig(stem.with_suffix(".png"))
    figure.savefig(stem.with_suffix(".pdf"), metadata={"CreationDate": None})
