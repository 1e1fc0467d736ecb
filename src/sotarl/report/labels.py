"""Names each group by the least that tells it from the others on its task."""

import collections
import re
from typing import Any

from sotarl.report.groups import Group, by_task

MAX_KEYS = 3
MAX_VALUE_LENGTH = 24


def label_groups(groups: list[Group]) -> list[Group]:
    """Sets the labels, and returns the groups in reading order."""
    families = collections.defaultdict(list)
    for group in groups:
        families[group.algorithm, group.preset].append(group)
    for family in families.values():
        # A sweep over several tasks gets the same keys on each, so that one legend fits every panel.
        tasks = list(by_task(family).values())
        varied = sorted({key for rivals in tasks for key in _varied_keys(rivals)})
        shown = varied if len(varied) <= MAX_KEYS else _most_telling(varied, tasks)
        for group in family:
            values = {key: group.settings.get(key) for key in varied}
            group.label = ", ".join(f"{_short_key(key, varied)}={_short_value(values[key])}" for key in shown)
            if shown != varied:  # Or a reader would put the whole effect down to the keys that are shown.
                group.label += ", ..." if shown else ""
            if shown != varied or any(_short_value(value) != _text(value) for value in values.values()):
                group.differences = " ".join(f"{key}={_text(value)}" for key, value in values.items())

    for rivals in by_task(groups).values():
        for group in rivals:
            presets = {other.preset for other in rivals if other.algorithm == group.algorithm}
            group.label = f"{_name(group) if len(presets) > 1 else group.algorithm} {group.label}".strip()
        _number_namesakes(rivals)
    return sorted(groups, key=lambda group: (group.task.casefold(), natural_order(group.label)))


def natural_order(text: str) -> list[Any]:
    """Puts batch_size=64 before batch_size=128."""
    parts = re.split(r"(\d+(?:\.\d+)?(?:e[-+]\d+)?)", text)
    return [float(part) if index % 2 else part for index, part in enumerate(parts)]


def _name(group: Group) -> str:
    if group.preset.startswith(f"{group.algorithm}/"):
        return group.preset
    return f"{group.algorithm} ({group.preset or 'no preset'})"


def _varied_keys(rivals: list[Group]) -> set[str]:
    keys = {key for group in rivals for key in group.settings}
    return {key for key in keys if len({_text(group.settings.get(key)) for group in rivals}) > 1}


def _most_telling(keys: list[str], tasks: list[list[Group]]) -> list[str]:
    def told_apart(by: list[str]) -> int:
        return sum(len({tuple(_short_value(g.settings.get(key)) for key in by) for g in t}) for t in tasks)

    def interest(key: str) -> tuple:
        set_everywhere = all(key in group.settings for rivals in tasks for group in rivals)
        return set_everywhere, key == "optim.lr", key.startswith(("optim.", "loss.", "network.")), -len(key)

    chosen: list[str] = []
    while len(chosen) < MAX_KEYS:
        best = max(keys, key=lambda key: (told_apart([*chosen, key]), interest(key)))
        if told_apart([*chosen, best]) == told_apart(chosen):
            break
        chosen.append(best)
    return sorted(chosen)


def _number_namesakes(rivals: list[Group]) -> None:
    namesakes = collections.defaultdict(list)
    for group in rivals:
        namesakes[group.label].append(group)
    for groups in namesakes.values():
        if len(groups) > 1:
            for number, group in enumerate(groups, 1):
                group.label += f" #{number}"


def _short_key(key: str, others: list[str]) -> str:
    last = key.rpartition(".")[2]
    return last if sum(other.rpartition(".")[2] == last for other in others) == 1 else key


def _text(value: Any) -> str:
    """As it is typed on the command line."""
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _short_value(value: Any) -> str:
    text = _text(value)
    if isinstance(value, float) and len(text) > 8:
        return f"{value:.3g}"
    return text if len(text) <= MAX_VALUE_LENGTH else f"{text[:10]}...{text[-11:]}"
