"""The presets that come with each algorithm."""

import importlib.resources
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from sotarl.common.errors import UserError, did_you_mean
from sotarl.common.run.scripts import SCRIPTS


def presets(script: str) -> dict[str, str]:
    """The names of the presets of a script's algorithm, each with its env."""
    if script not in SCRIPTS:
        return {}
    algorithm = SCRIPTS[script].module
    folder = Path(str(importlib.resources.files("sotarl.configs")), "preset", algorithm)
    return {
        f"{algorithm}/{path.stem}": OmegaConf.load(path).env.name for path in sorted(folder.glob("*.yaml"))
    }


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
