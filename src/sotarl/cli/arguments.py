"""A training script's arguments, in any order, as the ones that Hydra needs."""

import argparse
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from sotarl.common.config import Config
from sotarl.common.config.keys import get_key
from sotarl.common.config.validation import keys_of
from sotarl.common.config.yaml_files import read_yaml
from sotarl.common.errors import UserError, require_extra
from sotarl.scripts import Script
from sotarl.settings.compose import Composer
from sotarl.settings.overrides import for_hydra, quoted, typed_text, with_plain_groups
from sotarl.settings.presets import CONFIGS, values_in
from sotarl.settings.values import read_path, without_interpolation

if TYPE_CHECKING:
    from sotarl.suites import Task

# Hydra's flags that only Hydra needs to see.
OTHER_FLAGS = ("--hydra-help", "--version", "--resolve", "--run", "-r", "--shell-completion", "-sc")
# Hydra's flags that take a value, each with its short form.
VALUE_FLAGS = {
    "--config-dir": "-cd",
    "--config-name": "-cn",
    "--config-path": "-cp",
    "--cfg": "-c",
    "--package": "-p",
}
FLAG = re.compile(r"-[a-z-]")
PLUGIN_GROUPS = ("search", "hydra/launcher", "hydra/sweeper")
# With its own defaults, Slurm would not requeue a timed-out job.
OUR_DEFAULTS = {"submitit_slurm": "slurm"}


@dataclass(frozen=True)
class Arguments:
    composer: Composer
    overrides: list[str]
    hydra_flags: list[str]
    # What the command for one job of a sweep must repeat.
    repeated: list[str]
    shows_settings: bool
    # Those that `suite=` chose, by env.name.
    tasks: dict[str, "Task"]


def read_arguments(script: Script, words: list[str]) -> Arguments:
    flags, rest = _parser(script.name).parse_known_args(rejoined(words))
    typed = [word for word in rest if not word.startswith("-")]
    if unknown := [word for word in rest if word.startswith("-") and word not in OTHER_FLAGS]:
        raise UserError(f"There is no flag {unknown[0]}. Set a key as key=value. --help lists the keys.")
    composer = Composer(script, flags.trust, _config_folders(flags), flags.config_name)
    tasks: dict[str, Task] = {}
    if any(word.lstrip("+").startswith("suite=") for word in typed):
        from sotarl.cli.suite import expand_suite

        typed, tasks = expand_suite(script, typed, first_only=flags.cfg is not None)
        flags.multirun |= bool(tasks) and flags.cfg is None
    searches = any(word.lstrip("+").startswith("search=") for word in typed)
    sweeping = flags.multirun or searches or "hydra.mode=MULTIRUN" in typed
    overrides = _with_resumed_folder(_overrides(composer, typed, sweeping), sweeping)

    hydra_flags = [word for word in rest if word in OTHER_FLAGS]
    if flags.multirun:
        hydra_flags.append("--multirun")
    hydra_flags += _as_typed(flags, "cfg", "package", "info")
    if _is_package(flags.config_path):
        hydra_flags += _as_typed(flags, "config_path")
    repeated = _as_typed(flags, "config_dir", "config_name", "config_path")
    if flags.trust:
        repeated.append("--trust")
    repeated += [word for word in typed if word.startswith("hydra.searchpath=")]
    shows_settings = flags.cfg == "job" and flags.package is None and not _is_package(flags.config_path)
    return Arguments(composer, overrides, hydra_flags, repeated, shows_settings, tasks)


def _parser(script_name: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"sotarl train {script_name}", add_help=False)
    for name, short in VALUE_FLAGS.items():
        parser.add_argument(name, short)
    parser.add_argument("--info", "-i", nargs="?", const="all")
    parser.add_argument("--multirun", "-m", action="store_true")
    parser.add_argument("--trust", action="store_true")
    return parser


def _as_typed(flags: argparse.Namespace, *names: str) -> list[str]:
    given = {name: getattr(flags, name) for name in names}
    return [f"--{name.replace('_', '-')}={value}" for name, value in given.items() if value is not None]


def _is_package(config_path: str | None) -> bool:
    return config_path is not None and config_path.startswith("pkg://")


def _config_folders(flags: argparse.Namespace) -> tuple[Path, ...]:
    """--config-path comes before our files, and --config-dir after them."""
    folders = []
    if not _is_package(flags.config_path):
        folders += _existing_folder("--config-path", flags.config_path)
        folders.append(CONFIGS)
    return (*folders, *_existing_folder("--config-dir", flags.config_dir))


def _existing_folder(flag: str, typed: str | None) -> list[Path]:
    if typed is None:
        return []
    folder = Path(os.path.expanduser(typed)).absolute()
    if not folder.is_dir():
        raise UserError(
            f"{flag} {typed} is not a folder. Give the one that holds your YAML files or preset/."
        )
    return [folder]


def _overrides(composer: Composer, typed: list[str], sweeping: bool) -> list[str]:
    config_type = composer.script.config_type
    root = CONFIGS / f"{composer.root(None)}.yaml"
    is_ours = composer.folders[:1] == (CONFIGS,) and root.is_file()
    if is_ours:
        in_yaml = set(values_in(root))
    else:
        in_yaml = {key for key, field in keys_of(config_type).items() if field.is_required()}
    overrides = []
    for word in typed:
        group, _, option = word.lstrip("+").partition("=")
        if group in PLUGIN_GROUPS:
            overrides.append(_choose_plugin(group, option, config_type))
        else:
            overrides.append(for_hydra(word, config_type, in_yaml, sweeping))
    return with_plain_groups(overrides) if is_ours else overrides


def _with_resumed_folder(overrides: list[str], sweeping: bool) -> list[str]:
    folder = read_path("resume", typed_text(overrides, "resume"))
    if folder is None:
        return overrides
    from sotarl.settings.resume import check_run_folder

    if sweeping:
        raise UserError("resume=FOLDER continues one run. Leave out -m.")
    check_run_folder(folder)
    other = typed_text(overrides, "hydra.run.dir")
    if other is not None and Path(other).resolve() != Path(folder).resolve():
        raise UserError(
            f"resume={folder} continues in that folder, so leave out hydra.run.dir. To start a new run from "
            "it, use pretrained=."
        )
    text = quoted(without_interpolation(folder))
    others = [override for override in overrides if not override.lstrip("+").startswith("resume=")]
    return [*others, f"++resume={text}", f"hydra.run.dir={text}"]


def rejoined(words: list[str]) -> list[str]:
    """A shell splits key=[64, 64] at the space."""
    joined: list[str] = []
    for word in words:
        value = joined[-1].partition("=")[2] if joined else ""
        is_open = sum(map(value.count, "([{")) > sum(map(value.count, ")]}"))
        if is_open and value[0] in "([{" and "=" not in word and not FLAG.match(word):
            joined[-1] += f" {word}"
        else:
            joined.append(word)
    return joined


def _choose_plugin(group: str, option: str, config_type: type[Config]) -> str:
    """The override to give Hydra for `search=`, `hydra/sweeper=` or `hydra/launcher=`."""
    typed = f"{group}={option}"
    if group == "search" or option in ("optuna", "search"):
        require_extra("optuna", "optuna", typed)
    elif option in ("slurm", "submitit_slurm", "submitit_local"):
        require_extra("hydra_plugins.hydra_submitit_launcher", "slurm", typed)
    if group != "search":
        return f"{group}={OUR_DEFAULTS.get(option, option)}"
    path = CONFIGS / "search" / f"{option}.yaml"
    if path.is_file():
        varied = get_key(read_yaml(path), "hydra.sweeper.params", {})
        foreign = [key for key in varied if key not in keys_of(config_type)]
        if foreign:
            raise UserError(
                f"{typed} varies {', '.join(foreign)}, which this script does not have. Give your own "
                "ranges, as in: -m hydra/sweeper=optuna 'optim.lr=tag(log,interval(1e-5,1e-2))'"
            )
    return f"+{typed}"
