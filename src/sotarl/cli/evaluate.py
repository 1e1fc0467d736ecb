"""`sotarl eval`."""

import argparse
import json

from sotarl.cli.policy_arguments import add_policy_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_policy_arguments(parser)
    parser.add_argument("--episodes", type=int, help="short for logger.num_test_episodes=EPISODES")


def run(arguments: argparse.Namespace) -> None:
    from sotarl.deploy.scoring import score_policy

    overrides = list(arguments.overrides)
    if arguments.episodes is not None:
        overrides.append(f"logger.num_test_episodes={arguments.episodes}")
    print(json.dumps(score_policy(arguments.policy, overrides, arguments.script, arguments.trust)))
