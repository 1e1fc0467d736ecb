"""The `sotarl` command. Each command imports what it needs when it runs, so `--help` and `list` are quick."""

import argparse
import importlib
import os
from pathlib import Path

from sotarl.common.errors import exit_on_user_error

# Each command's module, which has `add_arguments(parser)` and `run(arguments)`. A script imports none.
COMMANDS = {
    "list": ("catalogue", "show the scripts, and the presets with their envs"),
    "train": ("train", "run a training script; `sotarl train SCRIPT --help` explains its keys"),
    "eval": ("evaluate", "score a saved policy, and print the result as JSON"),
    "estimate": ("estimate", "score saved policies on logged data, with no env"),
    "video": ("video", "record an episode of a saved policy"),
    "export": ("export", "write a saved policy as a program that runs without sotarl"),
    "collect": ("collect", "record a dataset for offline training"),
    "report": ("report", "compare runs, in tables and figures"),
}
# The arguments that are paths, apart from those of type Path.
PATH_ARGUMENTS = ("policy", "script", "output")


def main() -> None:
    parser = _parser()
    arguments, after_a_flag = parser.parse_known_args()
    # argparse stops filling a list of positional arguments at the first flag.
    positional = getattr(arguments, "overrides", getattr(arguments, "folders", None))
    if after_a_flag:
        if positional is None or any(argument.startswith("-") for argument in after_a_flag):
            parser.error(f"unrecognized arguments: {' '.join(after_a_flag)}")
        positional.extend(map(Path, after_a_flag) if "folders" in arguments else after_a_flag)
    _expand_home(arguments)
    with exit_on_user_error():
        arguments.run(arguments)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="sotarl", description="Train and use reinforcement-learning agents."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, (module_name, purpose) in COMMANDS.items():
        module = importlib.import_module(f"sotarl.cli.{module_name}")
        sentence = f"{purpose[0].upper()}{purpose[1:]}."
        command = commands.add_parser(name, help=purpose, description=sentence)
        command.set_defaults(run=module.run)
        module.add_arguments(command)
    return parser


def _expand_home(arguments: argparse.Namespace) -> None:
    for name, value in vars(arguments).items():
        if isinstance(value, Path) or (isinstance(value, str) and name in PATH_ARGUMENTS):
            setattr(arguments, name, type(value)(os.path.expanduser(value)))
        elif name == "folders":
            arguments.folders = [Path(os.path.expanduser(folder)) for folder in value]
