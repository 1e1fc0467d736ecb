"""The figure of where the time went."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from sotarl.report import figures, legends
from sotarl.report.figures import count_lines, width_inches, wrap
from sotarl.report.groups import Group
from sotarl.report.tables import PHASES, phase_seconds

PHASE_COLOURS = dict(zip(PHASES, figures.COLOURS, strict=False)) | {"other": "0.75"}
LABEL_INCHES = 1.4
SHORT_LABEL_INCHES = 0.9  # With labels this short, three panels fit side by side.
BAR_GAP_INCHES = 0.04
TITLE_AND_AXIS_INCHES = 0.68
LEGEND_INCHES = 0.4


def time_figure(tasks: dict[str, list[Group]], metric: str) -> Figure:
    panels = [figures.named_groups(groups, metric) for groups in tasks.values()]
    labels = {group: wrap(group.label, LABEL_INCHES, figures.FONT_SIZE) for each in panels for group in each}
    widest = max(width_inches(label, figures.FONT_SIZE) for label in labels.values())
    columns = min(len(tasks), 3 if len(tasks) > 4 and widest <= SHORT_LABEL_INCHES else 2)
    bar_inches = BAR_GAP_INCHES + figures.LINE_INCHES * max(map(count_lines, labels.values()))
    rows = [panels[start : start + columns] for start in range(0, len(panels), columns)]
    bars_in_row = [max(map(len, row)) for row in rows]
    figure = figures.make_panels(
        list(tasks),
        columns,
        row_inches=[bar_inches * bars for bars in bars_in_row],
        extra_inches=TITLE_AND_AXIS_INCHES * len(rows) + LEGEND_INCHES,
        margin_inches=widest + 0.2,
    )

    for index, (axes, groups) in enumerate(zip(figure.axes, panels, strict=True)):
        _draw_bars(axes, groups)
        axes.set_yticks(range(len(groups)), [labels[group] for group in groups])
        axes.set_ylim(bars_in_row[index // columns] - 0.45, -0.55)
    legend = [(name, {"color": colour, "linewidth": 5}) for name, colour in PHASE_COLOURS.items()]
    legends.add_lines(figure, legend, loc="outside lower center", ncols=3 if columns == 1 else len(legend))
    return figure


def _draw_bars(axes: Axes, groups: list[Group]) -> None:
    seconds = np.array([list(phase_seconds(group).values()) for group in groups])
    unit, seconds_in_unit = _time_unit(seconds.sum(axis=1).max())
    left = np.zeros(len(groups))
    for widths, colour in zip(seconds.T / seconds_in_unit, PHASE_COLOURS.values(), strict=True):
        shown = np.flatnonzero(widths)
        bars = axes.barh(
            shown, widths[shown], 0.75, left[shown], color=colour, edgecolor="white", linewidth=0.3
        )
        for bar in bars:
            bar.set_in_layout(False)  # They lie inside the panel, and measuring them is slow.
        left = left + widths
    axes.set_xlabel(f"{unit} per run")
    axes.set_xlim(0, 1.02 * left.max() or 1)
    axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x")


def _time_unit(longest_seconds: float) -> tuple[str, int]:
    if longest_seconds > 3 * 3600:
        return "Hours", 3600
    if longest_seconds > 10 * 60:
        return "Minutes", 60
    return "Seconds", 1
