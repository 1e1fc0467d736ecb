"""The arguments of `sotarl collect`. Nothing heavy is imported, so that `--help` is quick."""

import argparse
import math
import signal
import sys

from sotarl.cli.policy_arguments import add_code_arguments, split_policies_and_keys
from sotarl.common.errors import UserError

DEFAULT_EPISODES = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "overrides",
        nargs="*",
        metavar="POLICY|key=value",
        help="a run folder or a policy file, and env.* keys; with no policy, random actions in env.name",
    )
    parser.add_argument(
        "-o", "--output", required=True, help="a new folder, or a Minari id such as pendulum/mixed-v0"
    )
    size = parser.add_mutually_exclusive_group()
    size.add_argument("--episodes", type=int, help=f"how many to record (default: {DEFAULT_EPISODES})")
    size.add_argument("--steps", type=int, help="record whole episodes until there are this many steps")
    parser.add_argument(
        "--noise",
        type=float,
        default=0.0,
        help="Gaussian, in half-ranges of the action; for discrete actions, the chance of a random one",
    )
    parser.add_argument(
        "--random-share", type=float, help="the share of episodes to play with random actions, from 0 to 1"
    )
    parser.add_argument("--seed", type=int, default=0, help="short for seed=SEED (default: 0)")
    add_code_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    policies, keys = split_policies_and_keys(arguments.overrides)
    _check(arguments, policies)
    from sotarl.collect.episodes import Plan, collect

    plan = Plan(
        policy=policies[0] if policies else None,
        episodes=None if arguments.steps else arguments.episodes or DEFAULT_EPISODES,
        steps=arguments.steps,
        noise=arguments.noise,
        random_share=(arguments.random_share or 0.0) if policies else 1.0,
    )
    # Leaving by an exception removes the unfinished files.
    previous = signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    try:
        collect(arguments.output, plan, [f"seed={arguments.seed}", *keys], arguments.script, arguments.trust)
    finally:
        signal.signal(signal.SIGTERM, previous)


def _check(arguments: argparse.Namespace, policies: list[str]) -> None:
    if len(policies) > 1:
        raise UserError(
            f"Give one policy, not {' and '.join(policies)}. The dataset's name follows --output."
        )
    for flag, value in ("--episodes", arguments.episodes), ("--steps", arguments.steps):
        if value is not None and value < 1:
            raise UserError(f"{flag} {value} would record nothing. Give 1 or more.")
    if not 0 <= arguments.noise < math.inf:
        raise UserError(f"--noise {arguments.noise} is not allowed. Give a number from 0 up, such as 0.1.")
    if not 0 <= (arguments.random_share or 0) <= 1:
        raise UserError(f"--random-share {arguments.random_share} is not a share. Give a number from 0 to 1.")
    if not policies and (arguments.noise or arguments.random_share not in (None, 1) or arguments.script):
        raise UserError(
            "--noise, --random-share and --script need a policy. Give a run folder, or drop them."
        )
