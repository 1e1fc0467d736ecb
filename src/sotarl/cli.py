"""The `sotarl` command. Each subcommand imports what it needs, so that `--help` is quick."""

import argparse
import json
import sys

from sotarl.common.errors import exit_on_user_error
from sotarl.common.run.scripts import SCRIPTS, Script


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="sotarl", description="Train and use reinforcement-learning agents."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    train = commands.add_parser("train", help="run a training script")
    train.add_argument("script", help=f"one of: {', '.join(SCRIPTS)}")
    train.add_argument("overrides", nargs=argparse.REMAINDER, help="key=value pairs and Hydra's flags")
    train.set_defaults(run=_train)

    evaluate = commands.add_parser("eval", help="score a saved policy, and print the result as JSON")
    evaluate.add_argument("policy", help="a run folder or a policy file")
    evaluate.add_argument("overrides", nargs="*", help="key=value pairs: seed, env.* and logger.*")
    evaluate.add_argument("--episodes", type=int, help="short for logger.num_test_episodes=EPISODES")
    evaluate.add_argument("--script", help="your own script, if that trained the policy")
    evaluate.add_argument("--trust", action="store_true", help="import the env modules that the policy names")
    evaluate.set_defaults(run=_evaluate)

    arguments, after_a_flag = parser.parse_known_args()
    if any(argument.startswith("-") for argument in after_a_flag):
        parser.error(f"unrecognized arguments: {' '.join(after_a_flag)}")
    arguments.overrides += after_a_flag
    with exit_on_user_error():
        arguments.run(arguments)


def _train(arguments: argparse.Namespace) -> None:
    script = Script(arguments.script)
    from sotarl.common.run import launch

    sys.argv = [sys.argv[0], *arguments.overrides]
    launch.main(script.load(), script.name)


def _evaluate(arguments: argparse.Namespace) -> None:
    from sotarl.common.run.scoring import score_policy

    episodes = [] if arguments.episodes is None else [f"logger.num_test_episodes={arguments.episodes}"]
    print(
        json.dumps(
            score_policy(arguments.policy, arguments.overrides + episodes, arguments.script, arguments.trust)
        )
    )
