"""The `sotarl` command. Each subcommand imports what it needs, so that `--help` and `list` are quick."""

import argparse
import json
import sys
from collections.abc import Callable
from pathlib import Path

from sotarl.cli import collect, report
from sotarl.common.errors import exit_on_user_error
from sotarl.scripts import SCRIPTS, Script

PLAYING_KEYS = "seed, env.*, logger.max_test_steps, logger.test_epsilon and loss.target_return"


def main() -> None:
    parser = _parser()
    arguments, after_a_flag = parser.parse_known_args()
    # argparse stops filling a list of positional arguments at the first flag.
    positional = getattr(arguments, "overrides", getattr(arguments, "folders", None))
    if after_a_flag:
        if positional is None or any(argument.startswith("-") for argument in after_a_flag):
            parser.error(f"unrecognized arguments: {' '.join(after_a_flag)}")
        positional.extend(map(Path, after_a_flag) if "folders" in arguments else after_a_flag)
    with exit_on_user_error():
        arguments.run(arguments)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="sotarl", description="Train and use reinforcement-learning agents."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, run: Callable[[argparse.Namespace], None], job: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=job, description=f"{job[0].upper()}{job[1:]}.")
        added.set_defaults(run=run)
        return added

    command("list", _list, "show the scripts, and the presets with their envs")

    train = command("train", _train, "run a training script; `sotarl train SCRIPT --help` explains its keys")
    train.add_argument("script", help=f"one of: {', '.join(SCRIPTS)}")
    train.add_argument("overrides", nargs=argparse.REMAINDER, help="key=value pairs and Hydra's flags")

    evaluate = command("eval", _evaluate, "score a saved policy, and print the result as JSON")
    _add_policy(evaluate, PLAYING_KEYS)
    evaluate.add_argument("--episodes", type=int, help="short for logger.num_test_episodes=EPISODES")

    video = command("video", _video, "record an episode of a saved policy")
    _add_policy(video, PLAYING_KEYS)
    video.add_argument("-o", "--output", type=Path, metavar="FILE", help=".mp4 or .gif (default: video.mp4)")
    video.add_argument(
        "--predictions",
        type=Path,
        metavar="FILE",
        help=".png, .mp4 or .gif: real frames above a world model's open-loop predictions",
    )

    export = command("export", _export, "write a saved policy as a program that runs without sotarl")
    _add_policy(export, "a decision transformer's loss.target_return", plays=False)
    export.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("policy.onnx"),
        metavar="FILE",
        help=".onnx or .pt2 (default: policy.onnx)",
    )

    collect.add_arguments(command("collect", collect.run, "record a dataset for offline training"))
    report.add_arguments(command("report", report.run, "compare runs, in tables and figures"))
    return parser


def _add_policy(parser: argparse.ArgumentParser, keys: str, plays: bool = True) -> None:
    parser.add_argument("policy", help="a run folder or a policy file")
    parser.add_argument("overrides", nargs="*", default=[], help=f"key=value pairs: {keys}")
    parser.add_argument("--script", help="your own script, if that trained the policy")
    if plays:
        parser.add_argument(
            "--trust", action="store_true", help="import the env modules that the policy names"
        )


def _list(arguments: argparse.Namespace) -> None:
    from sotarl.settings.presets import catalogue

    sys.stdout.write(f"{catalogue()}\n")  # In one write: `| head` may close the pipe before a second.


def _train(arguments: argparse.Namespace) -> None:
    script = Script(arguments.script)
    from sotarl.cli import launch

    sys.argv = [sys.argv[0], *arguments.overrides]
    launch.main(script.load(), script.name)


def _evaluate(arguments: argparse.Namespace) -> None:
    from sotarl.deploy.scoring import score_policy

    episodes = [] if arguments.episodes is None else [f"logger.num_test_episodes={arguments.episodes}"]
    scores = score_policy(arguments.policy, arguments.overrides + episodes, arguments.script, arguments.trust)
    print(json.dumps(scores))


def _video(arguments: argparse.Namespace) -> None:
    from sotarl.deploy.scoring import open_policy
    from sotarl.deploy.video import record_policy

    agent, cfg = open_policy(arguments.policy, arguments.overrides, arguments.script, arguments.trust)
    video = arguments.output or (None if arguments.predictions else Path("video.mp4"))
    print(record_policy(agent, cfg, video, arguments.predictions))


def _export(arguments: argparse.Namespace) -> None:
    from sotarl.deploy.export import export_policy

    print(export_policy(arguments.policy, arguments.output, arguments.overrides, arguments.script))
