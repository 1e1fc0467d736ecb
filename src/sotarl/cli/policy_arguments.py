"""The arguments of the commands that open a saved policy."""

import argparse
import re
from pathlib import Path

KEY_VALUE = re.compile(r"[\w.]+=.*", re.DOTALL)
PLAYING_KEYS = "seed, env.*, logger.max_test_steps, logger.test_epsilon and loss.target_return"


def add_policy_arguments(parser: argparse.ArgumentParser, keys: str = PLAYING_KEYS) -> None:
    parser.add_argument("policy", help="a run folder or a policy file")
    parser.add_argument("overrides", nargs="*", default=[], help=f"key=value pairs: {keys}")
    add_code_arguments(parser)


def add_code_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--script", help="your own script, if that trained the policy")
    parser.add_argument("--trust", action="store_true", help="import the modules that the policy names")


def split_policies_and_keys(words: list[str]) -> tuple[list[str], list[str]]:
    # A sweep's run folder may have "=" in its name.
    keys = [word for word in words if KEY_VALUE.fullmatch(word) and not Path(word).exists()]
    return [word for word in words if word not in keys], keys
