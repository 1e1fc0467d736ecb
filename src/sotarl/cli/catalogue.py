"""`sotarl list`: each algorithm's scripts and then its presets, with the env that each trains in."""

import argparse
import sys

from sotarl.scripts import SCRIPTS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none."""


def run(arguments: argparse.Namespace) -> None:
    from sotarl.settings.presets import CONFIGS, describe_env, preset_values, values_in

    rows = {"SCRIPT": "ENV"}
    for algorithm in dict.fromkeys(location.module for location in SCRIPTS.values()):
        for name, location in SCRIPTS.items():
            if location.module == algorithm:
                rows[name] = describe_env(values_in(CONFIGS / f"{name}.yaml")) or "the dataset's"
        for name, values in preset_values(algorithm).items():
            rows[f"  preset={name}"] = describe_env(values) or "any"
    width = max(map(len, rows))
    lines = [f"{name:{width}}  {env}" for name, env in rows.items()]
    lines += ["", "To run one: sotarl train SCRIPT [preset=NAME] [key=value ...]", ""]
    sys.stdout.write("\n".join(lines))  # In one write: `| head` may close the pipe before a second.
