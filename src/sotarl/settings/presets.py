"""Presets: how one is read, which there are, and which YAML each builds on."""

import ast
import contextlib
import importlib.resources
from pathlib import Path
from typing import Any

from sotarl.common.config.keys import dotted, get_key, nested, remove_key
from sotarl.common.config.yaml_files import read_yaml
from sotarl.common.errors import UserError
from sotarl.scripts import SCRIPTS

CONFIGS = Path(str(importlib.resources.files("sotarl.configs")))
SUFFIXES = (".yaml", ".yml")
# The keys that choose a file.
GROUPS = ("preset", "budget")
SECTIONS = (
    "env",
    "collector",
    "replay_buffer",
    "optim",
    "network",
    "loss",
    "logger",
    "stop",
    "compile",
    "checkpoint",
)
SUBSECTIONS = ("env.kwargs", "env.wrappers", "logger.test_env.kwargs", "logger.test_env")


def read_preset(path: Path) -> dict[str, Any]:
    """A preset's or a budget's keys, nested."""
    values = read_yaml(path, allow_empty=path.stat().st_size > 0)
    # A run's config.yaml may serve as a preset. There, these two only record what was chosen.
    is_a_runs_config = "resume" in values
    for group in GROUPS:
        option = values.pop(group, None)
        if option is not None and not is_a_runs_config:
            raise UserError(
                f"{path} sets {group}, which a file cannot choose in this way. Type {group}={option}, or "
                f"start the file with: defaults: [/{group}/{option}, _self_]"
            )
    defaults = values.get("defaults")
    for entry in defaults if isinstance(defaults, list) else []:
        if entry in [f"/{script}" for script in SCRIPTS]:
            raise UserError(
                f"{path} has {entry} in its defaults, but a preset builds on its script's YAML by itself. "
                "Remove that entry."
            )
    # A heading with nothing under it changes nothing.
    values = {key: value for key, value in values.items() if value is not None or key not in SECTIONS}
    try:
        values = nested(_as_python_means(values))
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    for key in SUBSECTIONS:
        if get_key(values, key, default={}) is None:
            remove_key(values, key)
    # The file's own value is the usual one, so that an edit to it does not turn its pair off.
    for key, pair in dotted(values.get("with_teacher") or {}).items():
        if isinstance(pair, list) and pair:
            pair[0] = get_key(values, key, pair[0])
    return values


def values_in(path: Path) -> dict[str, Any]:
    """The dotted keys of a YAML in configs/, over those of the files that it names in `defaults`.

    This is for `sotarl list` and hints. hydra.compose takes a quarter of a second for each script and
    preset, and this takes about that for all of them.
    """
    own = read_yaml(path, allow_empty=True)
    values: dict[str, Any] = {}
    for entry in own.pop("defaults", []):
        if isinstance(entry, str) and entry != "_self_":
            folder = CONFIGS if entry.startswith("/") else path.parent
            values |= values_in(folder / f"{entry.lstrip('/')}.yaml")
    return values | dotted(own)


def describe_env(values: dict[str, Any]) -> str | None:
    if not values.get("env.name"):
        return None
    words = " ".join(str(values[key]) for key in ("env.name", "env.task") if values.get(key))
    return f"{words}, from pixels" if values.get("env.from_pixels") else words


def preset_values(script: str) -> dict[str, dict[str, Any]]:
    """The dotted keys of each preset of a script's algorithm."""
    if script not in SCRIPTS:
        return {}
    algorithm = SCRIPTS[script].module
    found = {}
    for path in sorted((CONFIGS / "preset" / algorithm).glob("*.yaml")):
        try:
            found[f"{algorithm}/{path.stem}"] = values_in(path)
        except (UserError, TypeError, RecursionError):  # A user's broken preset matters once it is chosen.
            found[f"{algorithm}/{path.stem}"] = {}
    return found


def presets(script: str) -> dict[str, str | None]:
    """The names of the presets of a script's algorithm, each with the env that it names."""
    return {name: values.get("env.name") for name, values in preset_values(script).items()}


def root_for_preset(script: str, preset: str | None) -> str:
    """The YAML to start from. A preset in a folder with a script's name builds on that script's YAML."""
    owner, in_folder, _ = (preset or "").partition("/")
    if script not in SCRIPTS or owner not in SCRIPTS or not in_folder:
        return script
    if SCRIPTS[owner].module != SCRIPTS[script].module:
        raise UserError(
            f"preset={preset} is for another algorithm. Choose from: {', '.join(presets(script))}."
        )
    return owner


def hint_at_preset(script: str, config: dict[str, Any]) -> None:
    is_new_run = not config.get("resume") and not config.get("pretrained")
    if is_new_run and config["preset"] is None and config["budget"] == "full":
        found = presets(script)
        tuned = [
            name for name, env in found.items() if env is not None and env == get_key(config, "env.name")
        ]
        for name in tuned:
            print(f"Hint: preset={name} is tuned for {found[name]}.")
        for name in found:
            if name.endswith("/small") and not tuned:
                print(f"Hint: preset={name} is tuned for any task on a CPU.")


def _as_python_means(value: Any) -> Any:
    """YAML reads None and (4, 4) as text."""
    if isinstance(value, dict):
        return {key: _as_python_means(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_python_means(item) for item in value]
    if isinstance(value, str) and looks_like_tuple(value):
        with contextlib.suppress(ValueError, SyntaxError, TypeError):
            return _as_python_means(ast.literal_eval(value))
    return None if value == "None" else value


def looks_like_tuple(text: str) -> bool:
    return text.startswith("(") and text.endswith(")") and "," in text
