"""`sotarl train`: the same as running a script's file."""

import argparse
import sys

from sotarl.common.garbage import collection_paused
from sotarl.scripts import SCRIPTS, Script


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="script", help=f"one of: {', '.join(SCRIPTS)}")
    parser.add_argument("overrides", nargs=argparse.REMAINDER, help="key=value pairs and Hydra's flags")
    parser.add_argument(
        "--trust", action="store_true", help="import the modules that the run in pretrained= or resume= names"
    )


def run(arguments: argparse.Namespace) -> None:
    script = Script(arguments.name)
    with collection_paused():
        from sotarl.cli import launch

    sys.argv = [sys.argv[0], *arguments.overrides]
    if arguments.trust:
        sys.argv.append("--trust")
    launch.main(script.load(), script.name)
