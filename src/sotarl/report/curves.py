"""The learning curves."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator, NullFormatter

from sotarl.report import figures
from sotarl.report.estimates import align, estimate
from sotarl.report.groups import Group
from sotarl.report.labels import natural_order

METRIC_NAMES = {
    "eval/reward": "Evaluation return",
    "train/reward": "Training return",
    "eval/normalized_score": "Normalised score",
}
MARKERS = "os^Dv<>P*"  # One fewer than the colours, so that a colour comes back with another marker.
DASHES = ("-", (0, (3, 1)), (0, (4, 1, 1, 1)))
MAX_SHARED_LEGEND = len(DASHES) * len(figures.COLOURS)
LOG_AXIS_RATIO = 4  # Between a panel's longest and shortest curve.
UNFINISHED: dict[str, Any] = {"linewidth": 0.7, "linestyle": ":", "marker": "x", "markersize": 3}
UNNAMED: dict[str, Any] = {"color": "0.8", "linewidth": 0.5, "zorder": 1}


def curves_figure(tasks: dict[str, list[Group]], metric: str, against_time: bool, statistic: str) -> Figure:
    named = {task: figures.named_groups(groups) for task, groups in tasks.items()}
    labels = sorted({group.label for groups in named.values() for group in groups}, key=natural_order)
    shared = len(labels) <= MAX_SHARED_LEGEND
    # One legend, and one colour for a label in every panel. With too many labels, a legend under each panel.
    legend = {label: Line2D([], [], **_style(index)) for index, label in enumerate(labels) if shared}
    if any(len(run.points) for groups in named.values() for group in groups for run in group.unfinished):
        legend["unfinished run"] = Line2D([], [], color="0.3", **UNFINISHED)
    if any(len(groups) > figures.MAX_NAMED_GROUPS for groups in tasks.values()):
        legend["lower scores"] = Line2D([], [], **UNNAMED)

    columns = min(len(tasks), 2 if len(tasks) == 4 or not shared else 3 if len(tasks) <= 12 else 4)
    rows = math.ceil(len(tasks) / columns)
    entry_inches = 0.5 + 0.062 * min(48, max(map(len, legend), default=0))
    legend_columns = max(1, int(figures.width_for(columns) / entry_inches))
    legend_lines = math.ceil(sum(math.ceil(len(label) / 48) for label in legend) / legend_columns)
    row_inches = 2.2 if columns < 3 else 1.8 if columns == 3 else 1.55
    if not shared:
        row_inches += 0.15 * max(map(len, named.values())) + 0.1
    figure = figures.make_panels(list(tasks), columns, [row_inches] * rows, 0.15 * legend_lines + 0.1)

    for index, (axes, (task, groups)) in enumerate(zip(figure.axes, tasks.items(), strict=True)):
        order = labels if shared else [group.label for group in named[task]]
        for group in groups:
            style = _style(order.index(group.label)) if group in named[task] else None
            _draw_group(axes, group, style, against_time, statistic)
        _dress_axes(axes, groups, against_time)
        if index % columns == 0:
            name = METRIC_NAMES.get(metric, metric) + (" (IQM)" if statistic == "iqm" else "")
            axes.set_ylabel(figures.wrap(name, 28))
        if not shared:
            own = {label: Line2D([], [], **_style(place)) for place, label in enumerate(order)}
            figures.add_legend(axes, own, loc="upper center", bbox_to_anchor=(0.5, -0.25))
    if legend:
        figures.add_legend(figure, legend, loc="outside lower center", ncols=legend_columns)
    return figure


def _style(index: int) -> dict[str, Any]:
    return {
        "color": figures.COLOURS[index % len(figures.COLOURS)],
        "linestyle": DASHES[index // len(figures.COLOURS)],
        "linewidth": 1.1,
        "marker": MARKERS[index % len(MARKERS)],
        "markersize": 3.5,
        "markeredgewidth": 0,
    }


def _draw_group(
    axes: Axes, group: Group, style: dict[str, Any] | None, against_time: bool, statistic: str
) -> None:
    curves = [run.curve(against_time) for run in group.counted if run.score is not None]
    if curves := [(x, y) for x, y in curves if len(x)]:
        x, values = align(curves)
        if not len(x):  # The seeds share no stretch of the axis, as when each has one evaluation.
            for x, y in curves:
                axes.plot(x, y, **style or UNNAMED)
        elif style is None:
            axes.plot(x, estimate(values, statistic, resamples=0).value, **UNNAMED)
        else:
            value, low, high = estimate(values, statistic, resamples=2000)
            axes.plot(x, value, markevery=_marked(x), **style)
            if low is not None and len(x) == 1:
                axes.vlines(x, low, high, color=style["color"], linewidth=0.8)
            elif low is not None:
                axes.fill_between(x, low, high, color=style["color"], alpha=0.17, linewidth=0)
    for run in group.unfinished:
        x, y = run.curve(against_time)
        if len(x):
            look = UNFINISHED | {"color": style["color"]} if style else UNNAMED
            axes.plot(x, y, markevery=[-1], **look)


def _marked(x: np.ndarray) -> list[int]:
    """A few points, evenly spread and with both ends."""
    return sorted(set(np.searchsorted(x, np.linspace(x[0], x[-1], 5)).tolist()))


def _dress_axes(axes: Axes, groups: list[Group], against_time: bool) -> None:
    units = {"updates" if group.offline else "frames" for group in groups}
    label = "Wall-clock seconds" if against_time else " or ".join(sorted(units)).capitalize()
    ends = [x[-1] for g in groups for run in g.counted if len(x := run.curve(against_time)[0])]
    if ends and 0 < LOG_AXIS_RATIO * min(ends) < max(ends):
        axes.set_xscale("log")
        axes.xaxis.set_minor_formatter(NullFormatter())
        label += " (log scale)"
    else:
        axes.set_xlim(0, 1.04 * axes.dataLim.x1 if axes.dataLim.x1 > 0 else 1)
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
    axes.xaxis.set_major_formatter(EngFormatter(sep="") if axes.dataLim.x1 >= 1000 else "{x:g}")
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    if np.abs(axes.get_ylim()).max() >= 10_000:
        axes.yaxis.set_major_formatter(EngFormatter(sep=""))
    axes.set_xlabel(label)
    axes.grid()
