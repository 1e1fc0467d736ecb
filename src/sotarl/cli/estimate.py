"""`sotarl estimate`."""

import argparse
import contextlib
import json
import sys

from sotarl.cli.policy_arguments import add_code_arguments, split_policies_and_keys
from sotarl.common.errors import UserError

KEYS = (
    "replay_buffer.dataset (each run's own by default), replay_buffer.columns.*, replay_buffer.device, "
    "env.max_episode_steps, repeats, seed, device, threads, optim.*, compile.*, and the critic's "
    "network.hidden_sizes, activation, layer_norm and conv_channels"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "overrides", nargs="+", metavar="RUN|key=value", help=f"run folders or policy files, and keys: {KEYS}"
    )
    add_code_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    policies, keys = split_policies_and_keys(arguments.overrides)
    if not policies:
        raise UserError("There is no policy to score. Give one or more run folders, or policy files.")
    from sotarl.deploy.estimate import estimate_policies

    results = sys.stdout
    with contextlib.redirect_stdout(sys.stderr):  # Only the JSON goes to standard output.
        for result in estimate_policies(policies, keys, arguments.script, arguments.trust):
            print(json.dumps(result), file=results, flush=True)
            if result["warning"]:
                print(f"Warning: {result['run']}: {result['warning']}")
