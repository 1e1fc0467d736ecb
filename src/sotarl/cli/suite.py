"""`suite=` as the words that a user could have typed: a list of `env.name`, and the suite's settings."""

import re
import sys

from hydra.core.override_parser.types import ChoiceSweep, QuotedString

from sotarl.common.config.keys import dotted, is_within
from sotarl.common.errors import UserError, did_you_mean, require_extra
from sotarl.scripts import Script
from sotarl.settings.overrides import as_typed, for_hydra, parse
from sotarl.suites import ATARI, Suite, Task, read_suite

# The module and the extra that an env needs, by a pattern in its name.
EXTRAS = {
    ATARI: ("ale_py", "atari"),
    r"^MinAtar/": ("minatar", "minatar"),
    r"^(LunarLander|BipedalWalker|CarRacing)": ("Box2D", "box2d"),
}
LIBRARIES_WITH_EXTRA = ("dm_control", "envpool", "pettingzoo")


def expand_suite(script: Script, typed: list[str], first_only: bool) -> tuple[list[str], dict[str, Task]]:
    """The words without `suite=`, and the tasks that will run. `first_only` is for showing the settings."""
    named = [word.partition("=")[2] for word in typed if _key(word) == "suite"]
    words = [word for word in typed if _key(word) != "suite"]
    if not named or named == ["null"]:
        return words, {}
    if len(named) > 1:
        raise UserError("A sweep takes one suite. Run the others into the same hydra.sweep.dir.")
    if any(_key(word) == "resume" for word in words):
        raise UserError("resume=FOLDER continues one run. To continue a suite, give its hydra.sweep.dir.")
    suite = read_suite(named[0])
    label = f"suite={named[0]}"

    chosen = _typed_names(script, words)
    for name in chosen:
        if name not in suite.tasks:
            raise UserError(
                f"{label} has no task {name}.{did_you_mean(name, suite.tasks)} It has: "
                f"{', '.join(suite.tasks)}."
            )
    names = _playable(script, suite, label, chosen)
    if not chosen:
        listed = names[:1] if first_only else names
        words.insert(0, f"env.name={','.join(map(as_typed, listed))}")
    words = [*_settings(script, suite, label, words), *words]
    _require_extras(names, words, label)
    return words, {name: suite.tasks[name] for name in names}


def _key(word: str) -> str:
    return word.partition("=")[0].lstrip("+~")


def _typed_names(script: Script, words: list[str]) -> list[str]:
    typed = [word for word in words if _key(word) == "env.name"]
    if not typed:
        return []
    override = parse(for_hydra(typed[-1], script.config_type, (), sweeping=True))
    value = override.value() if override else typed[-1].partition("=")[2]
    values = value.list if isinstance(value, ChoiceSweep) else [value]
    return [each.text if isinstance(each, QuotedString) else str(each) for each in values]


def _playable(script: Script, suite: Suite, label: str, chosen: list[str]) -> list[str]:
    """The tasks whose actions the algorithm takes. One that was typed is never left out."""
    kinds = script.load().action_kinds
    names = chosen or list(suite.tasks)
    others = [name for name in names if suite.actions_of(name) not in (None, *kinds)]
    takes = f"{script.load().__name__} takes only {' or '.join(kinds)} actions"
    if others == names and not chosen:
        raise UserError(f"{takes}, and no task of {label} has them. Choose another suite, or use ppo.")
    if others and chosen:
        raise UserError(f"{takes}, so it cannot play {', '.join(others)}. Change env.name, or use ppo.")
    if others:
        print(f"{takes}, so {label} runs without {', '.join(others)}.", file=sys.stderr)
    return [name for name in names if name not in others]


def _settings(script: Script, suite: Suite, label: str, words: list[str]) -> list[str]:
    """A typed key wins, and so does the length of a smoke run."""
    own = [_key(word) for word in words]
    if "budget=smoke" in words:
        own.append("collector.total_frames")
    settings = dotted(suite.settings)
    if "env.name" in settings:
        raise UserError(f"{label} sets env.name under `settings:`. List its envs under `tasks:`.")
    added = [f"{key}={as_typed(value)}" for key, value in settings.items() if not is_within(key, own)]
    for word in added:
        try:
            for_hydra(word, script.config_type, ())
        except UserError as error:
            raise UserError(f"{label} has a setting that {script.name} cannot take. {error}") from None
    return added


def _require_extras(names: list[str], words: list[str], label: str) -> None:
    for library in LIBRARIES_WITH_EXTRA:
        if f"env.library={library}" in words:
            require_extra(library, library, label)
            return
    for pattern, (module, extra) in EXTRAS.items():
        if any(re.search(pattern, name) for name in names):
            require_extra(module, extra, label)
