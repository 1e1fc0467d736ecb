"""A script's `--help`: each key with its default, and its meaning from the READMEs' tables."""

import importlib.resources
import re
import shutil
import textwrap
from pathlib import Path
from typing import Any

import yaml

from sotarl.common.config import Config
from sotarl.common.config.validation import keys_of
from sotarl.scripts import SCRIPTS, Script
from sotarl.settings.presets import CONFIGS, presets, values_in

ALGORITHMS = Path(str(importlib.resources.files("sotarl.algos")))
ROW = re.compile(r"^\| *(`[\w.]+`[^|]*)\|(.*)\| *$", re.MULTILINE)
SECTIONS = ("", "env", "collector", "replay_buffer", "optim", "network", "loss", "logger")


def describe(script_name: str, config_type: type[Config]) -> str:
    defaults = defaults_of(script_name, config_type)
    explained = meanings(script_name, config_type)
    width = min(shutil.get_terminal_size().columns, 110)
    lines = [
        f"usage: sotarl train {script_name} [preset=NAME] [key=value ...]",
        "  -m key=a,b runs a sweep, --cfg job prints the config, and --hydra-help lists Hydra's flags.",
        *(f"  preset={name} is tuned for {env}." for name, env in presets(script_name).items()),
    ]
    sections = dict.fromkeys([*SECTIONS, *(key.rpartition(".")[0] for key in defaults)])
    for section in sections:
        # Keys that share a row of a table share its sentence.
        rows: dict[str, list[str]] = {}
        for key, value in defaults.items():
            if key.rpartition(".")[0] == section:
                rows.setdefault(explained.get(key, ""), []).append(f"{key}={value}")
        lines += [""] * bool(rows)
        for meaning, settings in rows.items():
            lines.append("  ".join(settings))
            lines += textwrap.wrap(meaning, width, initial_indent="    ", subsequent_indent="    ")
    return "\n".join(lines)


def defaults_of(script_name: str, config_type: type[Config]) -> dict[str, str]:
    """Each key's default, as it would be typed. Where a user's own YAML gives it, `???`."""
    file = CONFIGS / f"{script_name}.yaml"
    values = (values_in(file) if script_name in SCRIPTS else {}) | {"budget": "full"}
    return {
        key: _as_typed(values.get(key, "???" if field.is_required() else field.get_default()))
        for key, field in keys_of(config_type).items()
    }


def meanings(script_name: str, config_type: type[Config]) -> dict[str, str]:
    """The nearest wins: a field's description, the algorithm's README, its parent's, then the shared one."""
    found = _rows((CONFIGS / "README.md").read_text(encoding="utf-8"))
    lineage = Script(script_name).load().__mro__ if script_name in SCRIPTS else config_type.__mro__
    for ancestor in reversed(lineage):
        if ancestor.__module__.startswith("sotarl.algos."):
            readme = ALGORITHMS / ancestor.__module__.split(".")[2] / "README.md"
            text = readme.read_text(encoding="utf-8") if readme.is_file() else ""
            found |= _rows(text.partition("\n## Keys")[2].partition("\n## ")[0])
    keys = keys_of(config_type)
    found |= {key: field.description for key, field in keys.items() if field.description}
    return {key: found[key] for key in keys if key in found}


def _rows(markdown: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for keys, meaning in ROW.findall(markdown):
        plain = re.sub(r"\[([^]]+)\]\([^)]+\)", r"\1", meaning).replace("`", "").strip()
        found |= dict.fromkeys(re.findall(r"`([\w.]+)`", keys), plain)
    return found


def _as_typed(value: Any) -> str:
    if isinstance(value, str):
        return value
    return yaml.safe_dump([value], default_flow_style=True, width=1000).strip()[1:-1].replace(", ", ",")
