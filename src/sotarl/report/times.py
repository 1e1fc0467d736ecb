"""The figure of where the time went."""

import math

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from sotarl.report import figures
from sotarl.report.groups import Group
from sotarl.report.tables import PHASES, phase_seconds

PHASE_COLOURS = dict(zip((*PHASES, "other"), (*figures.COLOURS[: len(PHASES)], "0.75"), strict=True))


def time_figure(tasks: dict[str, list[Group]]) -> Figure:
    panels = [figures.named_groups(groups) for groups in tasks.values()]
    labels = [[figures.wrap(group.label, 24) for group in groups] for groups in panels]
    longest = max(len(label) for panel in labels for label in panel)
    columns = min(len(tasks), 3 if len(tasks) > 4 and longest <= 16 else 2)
    bar_inches = 0.04 + 0.12 * max(label.count("\n") + 1 for panel in labels for label in panel)
    bars = [max(map(len, panels[start : start + columns])) for start in range(0, len(panels), columns)]
    row_inches = [bar_inches * count for count in bars]
    titles = 0.13 * math.ceil(max(map(len, tasks)) / figures.title_length(columns))
    figure = figures.make_panels(list(tasks), columns, row_inches, (0.55 + titles) * len(bars) + 0.4)

    for index, (axes, groups) in enumerate(zip(figure.axes, panels, strict=True)):
        seconds = np.array([list(phase_seconds(group).values()) for group in groups])
        most = seconds.sum(axis=1).max()
        unit, size = ("Hours", 3600) if most > 10_800 else ("Minutes", 60) if most > 600 else ("Seconds", 1)
        widths = seconds.T / size
        places = range(len(groups))
        for width, end, colour in zip(widths, widths.cumsum(axis=0), PHASE_COLOURS.values(), strict=True):
            axes.barh(places, width, 0.75, end - width, color=colour, edgecolor="white", linewidth=0.3)
        axes.set_yticks(places, labels[index])
        axes.set(xlabel=f"{unit} per run", xlim=(0, 1.02 * most / size or 1))
        axes.set_ylim(bars[index // columns] - 0.45, -0.55)
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        axes.tick_params(axis="y", length=0)
        axes.grid(axis="x")
    legend = {name: Patch(color=colour) for name, colour in PHASE_COLOURS.items()}
    figures.add_legend(figure, legend, loc="outside lower center", ncols=3 if columns == 1 else 6)
    return figure
