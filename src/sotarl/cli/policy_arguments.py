"""The arguments of the commands that open a saved policy."""

import argparse

PLAYING_KEYS = "seed, env.*, logger.max_test_steps, logger.test_epsilon and loss.target_return"


def add_policy_arguments(parser: argparse.ArgumentParser, keys: str = PLAYING_KEYS) -> None:
    parser.add_argument("policy", help="a run folder or a policy file")
    parser.add_argument("overrides", nargs="*", default=[], help=f"key=value pairs: {keys}")
    parser.add_argument("--script", help="your own script, if that trained the policy")
    parser.add_argument("--trust", action="store_true", help="import the modules that the policy names")
