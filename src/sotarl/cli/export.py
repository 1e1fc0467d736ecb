"""`sotarl export`."""

import argparse
from pathlib import Path

from sotarl.cli.policy_arguments import add_policy_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_policy_arguments(parser, "a decision transformer's loss.target_return")
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("policy.onnx"),
        metavar="FILE",
        help=".onnx or .pt2 (default: policy.onnx)",
    )


def run(arguments: argparse.Namespace) -> None:
    from sotarl.deploy.export import export_policy

    print(
        export_policy(
            arguments.policy, arguments.output, arguments.overrides, arguments.script, trust=arguments.trust
        )
    )
