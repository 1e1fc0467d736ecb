"""The presets that come with each algorithm."""

import functools
import importlib.resources
from pathlib import Path
from typing import Any

import yaml

from sotarl.common.errors import UserError, did_you_mean
from sotarl.scripts import SCRIPTS

CONFIGS = Path(str(importlib.resources.files("sotarl.configs")))


def presets(script: str) -> dict[str, str]:
    """The names of the presets of a script's algorithm, each with its env."""
    if script not in SCRIPTS:
        return {}
    algorithm = SCRIPTS[script].module
    paths = sorted((CONFIGS / "preset" / algorithm).glob("*.yaml"))
    return {f"{algorithm}/{path.stem}": values_in(path)["env.name"] for path in paths}


def catalogue() -> str:
    """Each algorithm's scripts and then its presets, with the env that each trains in."""
    rows = []
    for algorithm in dict.fromkeys(location.module for location in SCRIPTS.values()):
        names = {name: f"{name}.yaml" for name, location in SCRIPTS.items() if location.module == algorithm}
        names |= {f"  preset={name}": f"preset/{name}.yaml" for name in presets(algorithm)}
        for name, file in names.items():
            values = values_in(CONFIGS / file)
            task = " ".join(filter(None, [values["env.name"], values.get("env.task")])) or "the dataset's"
            rows.append((name, task + (", from pixels" if values.get("env.from_pixels") else "")))
    width = max(len(name) for name, _ in rows)
    lines = [f"{name:{width}}  {env}" for name, env in [("SCRIPT", "ENV"), *rows]]
    return "\n".join([*lines, "", "To run one: sotarl train SCRIPT [preset=NAME] [key=value ...]"])


@functools.cache
def values_in(path: Path) -> dict[str, Any]:
    """A YAML's dotted keys, over those of the files it builds on. Hydra takes a second to say the same."""
    config = yaml.safe_load(path.read_text(encoding="utf-8"))
    values: dict[str, Any] = {}
    for entry in config.pop("defaults", []):
        if isinstance(entry, str) and entry != "_self_":
            values |= values_in((CONFIGS if entry.startswith("/") else path.parent) / f"./{entry}.yaml")
    for name, value in config.items():
        section = isinstance(value, dict)
        values |= {f"{name}.{key}": item for key, item in value.items()} if section else {name: value}
    return values


def root_config(script: str, arguments: list[str]) -> str:
    """The YAML to start from. Our presets build on their algorithm's plain one, with any script."""
    chosen = [argument.removeprefix("preset=") for argument in arguments if argument.startswith("preset=")]
    owner = chosen[-1].partition("/")[0] if chosen else None
    if script not in SCRIPTS or owner not in SCRIPTS:
        return script
    if owner != SCRIPTS[script].module:
        raise UserError(
            f"preset={chosen[-1]} is for another algorithm. Choose from: {', '.join(presets(script))}."
        )
    return owner


def hint_at_preset(script: str, config: dict[str, Any]) -> None:
    if config["preset"] is None and config["budget"] == "full":
        for name, env in presets(script).items():
            if env == config["env"]["name"]:
                print(f"Hint: preset={name} is tuned for {env}.")


def unknown_option(script: str, group: str, option: str) -> str:
    known = list(presets(script)) if group == "preset" else ["full", "smoke"]
    return f"There is no {group} '{option}'.{did_you_mean(option, known)} Choose from: {', '.join(known)}."
