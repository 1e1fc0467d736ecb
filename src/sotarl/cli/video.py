"""`sotarl video`."""

import argparse
from pathlib import Path

from sotarl.cli.policy_arguments import add_policy_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_policy_arguments(parser)
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help=".mp4 or .gif (default: video.mp4)")
    parser.add_argument(
        "--predictions",
        type=Path,
        metavar="FILE",
        help=".png, .mp4 or .gif: real frames above a world model's open-loop predictions",
    )


def run(arguments: argparse.Namespace) -> None:
    from sotarl.deploy.scoring import open_policy
    from sotarl.deploy.video import record_policy

    agent, cfg, options = open_policy(
        arguments.policy, arguments.overrides, arguments.script, arguments.trust
    )
    video = arguments.output
    if video is None and arguments.predictions is None:
        video = Path("video.mp4")
    print(record_policy(agent, cfg, options, video, arguments.predictions))
