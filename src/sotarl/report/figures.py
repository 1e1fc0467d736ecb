"""The look that both figures share: one panel for each task, at the width of a paper's column or page."""

import math
import re
import statistics
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sotarl.report.formats import printable
from sotarl.report.groups import Group

COLUMN_INCHES = 3.3
PAGE_INCHES = 6.9
MAX_PANELS = 60
MAX_NAMED_GROUPS = 10  # In one panel.
# Okabe and Ito's colours less the yellow, then three of Paul Tol's. Both sets are made for colour-blind eyes.
COLOURS = (
    *("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#000000"),
    *("#882255", "#999933", "#332288"),
)
STYLE: dict[str, Any] = {
    "text.parse_math": False,
    "pdf.fonttype": 42,  # TrueType: publishers refuse the default, Type 3.
    "savefig.dpi": 300,
    "font.size": 7,
    "axes.titlesize": 7.5,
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


def width_for(columns: int) -> float:
    return COLUMN_INCHES if columns == 1 else PAGE_INCHES


def title_length(columns: int) -> int:
    return int(12 * width_for(columns) / columns)


def make_panels(tasks: list[str], columns: int, row_inches: list[float], extra_inches: float) -> Figure:
    figure = Figure(figsize=(width_for(columns), sum(row_inches) + extra_inches), layout="constrained")
    grid = figure.add_gridspec(len(row_inches), columns, height_ratios=row_inches)
    for index, task in enumerate(tasks):
        figure.add_subplot(grid[index]).set_title(wrap(task, title_length(columns)))
    return figure


def named_groups(groups: list[Group]) -> list[Group]:
    """Those with the highest mean scores, in their order."""
    ranked = sorted(groups, key=lambda group: -statistics.fmean(group.scores or [-math.inf]))
    return [group for group in groups if group in ranked[:MAX_NAMED_GROUPS]]


def add_legend(owner: Figure | Axes, entries: dict[str, Any], **placement: Any) -> None:
    # Older versions of matplotlib drop a label that starts with an underscore, so the texts are set later.
    legend = owner.legend(list(entries.values()), ["x"] * len(entries), **placement)
    for text, label in zip(legend.get_texts(), entries, strict=True):
        text.set_text(wrap(label, 48))


def wrap(text: str, width: int) -> str:
    """Breaks at a space or after a slash, and inside a word only when that is far too long."""
    lines = [""]
    for piece in re.findall(f"[^ /]{{1,{width + 8}}}[ /]?|[ /]", printable(text)):
        if lines[-1] and len(lines[-1] + piece.rstrip()) > width:
            lines.append("")
        lines[-1] += piece
    return "\n".join(line.strip() for line in lines)


def save(figure: Figure, stem: Path) -> None:
    figure.savefig(stem.with_suffix(".png"))
    figure.set_layout_engine("none")  # The PDF keeps the PNG's layout, which is slow to find.
    figure.savefig(stem.with_suffix(".pdf"), metadata={"CreationDate": None})
