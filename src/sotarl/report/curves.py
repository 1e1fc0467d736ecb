"""The figure of the learning curves."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, NullFormatter

from sotarl.report import figures, legends
from sotarl.report.estimates import Curve, Estimate, align, estimate
from sotarl.report.figures import count_lines, wrap
from sotarl.report.groups import Group
from sotarl.report.labels import natural_order
from sotarl.report.legends import Style
from sotarl.report.runs import held_curves

SECTION_NAMES = {"eval": "Evaluation", "train": "Training"}
QUANTITY_NAMES = {
    "reward": "return",
    "reward_std": "return's standard deviation",
    "success": "success rate",
}
TIME_AXES = {"time": "Wall-clock seconds", "cpu": "CPU minutes"}
MARKERS_ON_A_CURVE = 5
LOG_AXIS_RATIO = 4  # Between a panel's longest and shortest curve.
CURVE_RESAMPLES = 2000
UNFINISHED: Style = {"linewidth": 0.7, "linestyle": ":", "marker": "x", "markersize": 3}
UNNAMED: Style = {"color": "0.8", "linewidth": 0.5, "zorder": 1}
TICK_STEPS = [1, 2, 2.5, 5, 10]

ROW_INCHES = {1: 2.2, 2: 2.2, 3: 1.8, 4: 1.55}  # By the number of columns.
MARGIN_INCHES = 0.6


def metric_name(metric: str) -> str:
    """`eval/success` as "Evaluation success rate", and `train/goal_distance` as "Training goal distance"."""
    if metric == "eval/normalized_score":
        return "Normalised score"
    section, _, key = metric.partition("/")
    if section not in SECTION_NAMES:
        return metric
    return f"{SECTION_NAMES[section]} {QUANTITY_NAMES.get(key, key.replace('_', ' '))}"


def x_name(groups: list[Group], x_axis: str) -> str:
    units = {"updates" if group.offline else "frames" for group in groups}
    return TIME_AXES.get(x_axis, " or ".join(sorted(units)).capitalize())


def curves_figure(
    tasks: dict[str, list[Group]], metric: str, y_name: str, x_axis: str, statistic: str
) -> Figure:
    """One legend serves all panels, and a label has one colour. With too many labels, each has a legend."""
    named = {task: figures.named_groups(groups, metric) for task, groups in tasks.items()}
    all_labels = sorted({group.label for groups in named.values() for group in groups}, key=natural_order)
    shares_legend = len(all_labels) <= legends.MAX_STYLES
    labels = {task: all_labels if shares_legend else [group.label for group in named[task]] for task in tasks}

    legend = legends.labelled_styles(all_labels if shares_legend else [])
    unfinished = [run for groups in named.values() for group in groups for run in group.unfinished]
    if any(run.logs(metric) for run in unfinished):
        legend.append(("unfinished run", UNFINISHED | {"color": "0.3"}))
    if any(len(groups) > figures.MAX_NAMED_GROUPS for groups in tasks.values()):
        legend.append(("lower scores", UNNAMED))

    columns = _count_columns(len(tasks), shares_legend)
    legend_columns = legends.count_columns(legend, figures.figure_inches(columns))
    axis_name = wrap(y_name + " (IQM)" * (statistic == "iqm"), ROW_INCHES[columns] - 0.3, figures.FONT_SIZE)
    row_inches = ROW_INCHES[columns]
    if not shares_legend:
        row_inches += max(legends.height_inches(legends.labelled_styles(each), 1) for each in labels.values())
    figure = figures.make_panels(
        list(tasks),
        columns,
        [row_inches] * math.ceil(len(tasks) / columns),
        legends.height_inches(legend, legend_columns),
        MARGIN_INCHES + figures.LINE_INCHES * (count_lines(axis_name) - 1),
    )

    for index, (axes, (task, groups)) in enumerate(zip(figure.axes, tasks.items(), strict=True)):
        styles = dict(legends.labelled_styles(labels[task]))
        ends = []
        for group in groups:
            style = styles[group.label] if group in named[task] else None
            seeds = {run: run.curve(metric, x_axis) for run in group.scored(metric)}
            curves = held_curves({run: (x, y) for run, (x, y) in seeds.items() if len(x)})
            ends += [x[-1] for x, _ in curves]
            _draw_seeds(axes, curves, style, statistic)
            for x, y in (run.curve(metric, x_axis) for run in group.unfinished):
                if len(x):
                    dotted = UNFINISHED | {"color": style["color"]} if style else UNNAMED
                    axes.plot(*_thinned((x, y)), markevery=[-1], **dotted)
        _set_x_axis(axes, groups, ends, x_axis)
        _set_y_axis(axes, metric)
        if index % columns == 0:
            axes.set_ylabel(axis_name)
        if not shares_legend:
            legends.add_lines(axes, list(styles.items()), loc="upper center", bbox_to_anchor=(0.5, -0.25))
    if legend:
        legends.add_lines(figure, legend, loc="outside lower center", ncols=legend_columns)
    return figure


def _count_columns(panels: int, shares_legend: bool) -> int:
    if panels == 4 or not shares_legend:
        return min(panels, 2)
    return min(panels, 3) if panels <= 12 else 4


def _draw_seeds(axes: Axes, curves: list[Curve], style: Style | None, statistic: str) -> None:
    """With no style, as one grey line."""
    if not curves:
        return
    x, values = align(curves)
    if not len(x):  # The seeds share no stretch of the axis, as when each has one evaluation.
        for curve in curves:
            axes.plot(*_thinned(curve), **(style or UNNAMED))
    elif style is None:
        axes.plot(x, estimate(values, statistic, resamples=0).value, **UNNAMED)
    else:
        draw_estimate(axes, x, estimate(values, statistic, CURVE_RESAMPLES), style)


def draw_estimate(axes: Axes, x: np.ndarray, y: Estimate, style: Style) -> None:
    axes.plot(x, y.value, markevery=_marked_points(x), **style)
    if y.low is not None and len(x) == 1:
        axes.vlines(x, y.low, y.high, color=style["color"], linewidth=0.8)
    elif y.low is not None:
        axes.fill_between(x, y.low, y.high, color=style["color"], alpha=0.17, linewidth=0)


def _thinned(curve: Curve) -> Curve:
    """With no more points than a group's curve has."""
    x, values = align([curve])
    return (x, values[0]) if len(x) else curve


def _marked_points(x: np.ndarray) -> list[int]:
    """A few points, evenly spread and with both ends."""
    places = np.searchsorted(x, np.linspace(x[0], x[-1], MARKERS_ON_A_CURVE))
    return np.unique(places).tolist()


def _set_x_axis(axes: Axes, groups: list[Group], curve_ends: list[float], x_axis: str) -> None:
    label = x_name(groups, x_axis)
    right = axes.dataLim.x1
    if curve_ends and 0 < LOG_AXIS_RATIO * min(curve_ends) < max(curve_ends):
        axes.set_xscale("log")
        axes.xaxis.set_minor_formatter(NullFormatter())
        label += " (log scale)"
    else:
        axes.set_xlim(0, 1.04 * right if right > 0 else 1)
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=TICK_STEPS))
    axes.xaxis.set_major_formatter(EngFormatter(sep="") if right >= 1000 else "{x:g}")
    axes.set_xlabel(label)
    axes.grid(axis="x")


def _set_y_axis(axes: Axes, metric: str) -> None:
    is_rate = metric.endswith("/success") and 0 <= axes.dataLim.y0 <= axes.dataLim.y1 <= 1
    if is_rate:
        axes.set_ylim(-0.04, 1.04)
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=TICK_STEPS))
    if np.abs(axes.get_ylim()).max() >= 10_000:
        axes.yaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(axis="y")
