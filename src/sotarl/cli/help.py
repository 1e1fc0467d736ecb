"""A script's `--help`: each key with its default, and the description of its field."""

import shutil
import textwrap
from typing import Any

from sotarl.common.config import Config
from sotarl.common.config.keys import get_key
from sotarl.common.config.validation import keys_of
from sotarl.settings.compose import Composer
from sotarl.settings.files import unresolved
from sotarl.settings.overrides import as_typed
from sotarl.settings.presets import SECTIONS, presets

USAGE = """\
usage: sotarl train {name} [preset=NAME] [key=value ...]
  -m key=a,b runs a sweep, --cfg job prints the settings, and --hydra-help lists Hydra's flags.
  suite=NAME runs every task of classic, mujoco, dmc, minatar, atari100k or a YAML file.
  --trust lets the run that pretrained= or resume= names import its own modules."""
MAX_WIDTH = 110


def describe(composer: Composer) -> str:
    name = composer.script.name
    defaults = defaults_of(composer)
    explained = meanings(composer.script.config_type)
    width = min(shutil.get_terminal_size().columns, MAX_WIDTH)
    lines = [USAGE.format(name=name)]
    lines += [f"  preset={preset} is tuned for {env or 'any task'}." for preset, env in presets(name).items()]

    sections: dict[str, list[str]] = {section: [] for section in ("", *SECTIONS)}
    for key in defaults:
        sections.setdefault(key.rpartition(".")[0], []).append(key)
    for keys in filter(None, sections.values()):
        lines.append("")
        for key in keys:
            lines.append(f"{key}={defaults[key]}")
            lines += textwrap.wrap(
                explained.get(key, ""), width, initial_indent="    ", subsequent_indent="    "
            )
    return "\n".join(lines)


def defaults_of(composer: Composer) -> dict[str, str]:
    """Each key's default, as it would be typed. `???` marks a key that has none."""
    composed = composer.compose([])
    values = unresolved(composed)
    values["budget"] = composed.hydra.runtime.choices.get("budget")
    defaults = {}
    for key, field in keys_of(composer.script.config_type).items():
        in_class = "???" if field.is_required() else field.get_default(call_default_factory=True)
        defaults[key] = as_typed(get_key(values, key, in_class))
    return defaults


def meanings(config_type: type[Config]) -> dict[str, str]:
    found = {key: _description(config_type, key) for key in keys_of(config_type)}
    return {key: description for key, description in found.items() if description}


def _description(section: Any, key: str) -> str | None:
    """A class that declares a field again, with no description, keeps its parent's."""
    name, _, rest = key.partition(".")
    declared = [getattr(each, "model_fields", {}).get(name) for each in getattr(section, "__mro__", ())]
    found = (
        _description(field.annotation, rest) if rest else field.description for field in declared if field
    )
    return next(filter(None, found), None)
