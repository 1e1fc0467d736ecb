"""The commands of `sotarl`, with their flags. `commands.py` has what each does."""

import argparse
import os
from collections.abc import Callable
from pathlib import Path

from sotarl.cli import commands
from sotarl.scripts import SCRIPTS

CONTROLLERS = "a run folder, a policy file, module:function or random"
PLAYING_KEYS = (
    "seed, env.* (not the normalising ones), logger.num_test_episodes, logger.num_test_envs, "
    "logger.max_test_steps, logger.test_epsilon, logger.test_sample, logger.info_keys and loss.target_return"
)
ESTIMATE_KEYS = (
    "replay_buffer.dataset (each run's own by default), replay_buffer.columns.*, replay_buffer.device, "
    "env.max_episode_steps, repeats, seed, device, threads, optim.*, compile.*, and the critic's "
    "network.hidden_sizes, activation, layer_norm and conv_channels"
)


def parse_command(words: list[str] | None = None) -> argparse.Namespace:
    """The arguments in `words`, or in `sys.argv`. Their `run` is the function of the chosen command."""
    parser = _parser()
    arguments, after_a_flag = parser.parse_known_args(words)
    # argparse stops filling a list of positional arguments at the first flag.
    positional = getattr(arguments, "overrides", getattr(arguments, "folders", None))
    if after_a_flag:
        if positional is None or any(argument.startswith("-") for argument in after_a_flag):
            parser.error(f"unrecognized arguments: {' '.join(after_a_flag)}")
        positional.extend(map(_path, after_a_flag) if "folders" in arguments else after_a_flag)
    return arguments


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="sotarl", description="Train and use reinforcement-learning agents."
    )
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, run: Callable, purpose: str) -> argparse.ArgumentParser:
        added = subparsers.add_parser(name, help=purpose, description=f"{purpose[0].upper()}{purpose[1:]}.")
        added.set_defaults(run=run)
        return added

    command("list", commands.catalogue, "show the scripts, and the presets with their envs")
    _train(
        command(
            "train", commands.train, "run a training script; `sotarl train SCRIPT --help` explains its keys"
        )
    )
    _eval(command("eval", commands.evaluate, "score a policy or a controller, and print the result as JSON"))
    _estimate(command("estimate", commands.estimate, "score saved policies on logged data, with no env"))
    _video(command("video", commands.video, "record an episode of a saved policy"))
    _export(command("export", commands.export, "write a saved policy as a program that runs without sotarl"))
    _collect(command("collect", commands.collect, "record a dataset for offline training"))
    _report(command("report", commands.report, "compare runs, in tables and figures"))
    return parser


def _train(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="script", help=f"auto, or one of: {', '.join(SCRIPTS)}")
    parser.add_argument("overrides", nargs=argparse.REMAINDER, help="key=value pairs and Hydra's flags")
    parser.add_argument(
        "--trust", action="store_true", help="import the modules that the run in pretrained= or resume= names"
    )


def _eval(parser: argparse.ArgumentParser) -> None:
    _one_policy(parser, kinds=CONTROLLERS)
    parser.add_argument("--episodes", type=int, help="short for logger.num_test_episodes=EPISODES")
    parser.add_argument("--baseline", help=f"compare with this, from the same starts: {CONTROLLERS}")
    parser.add_argument("--opponent", help=f"in a turn-based game, play against this: {CONTROLLERS}")
    parser.add_argument("--episodes-csv", type=_path, metavar="FILE", help="write a row for each episode")


def _estimate(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "overrides",
        nargs="+",
        metavar="RUN|key=value",
        help=f"run folders or policy files, and keys: {ESTIMATE_KEYS}",
    )
    _own_code(parser)


def _video(parser: argparse.ArgumentParser) -> None:
    _one_policy(parser)
    parser.add_argument(
        "-o", "--output", type=_path, metavar="FILE", help=".mp4 or .gif (default: video.mp4)"
    )
    parser.add_argument(
        "--predictions",
        type=_path,
        metavar="FILE",
        help=".png, .mp4 or .gif: real frames above a world model's open-loop predictions",
    )


def _export(parser: argparse.ArgumentParser) -> None:
    _one_policy(parser, "a decision transformer's loss.target_return")
    parser.add_argument(
        "-o",
        "--output",
        type=_path,
        default=Path("policy.onnx"),
        metavar="FILE",
        help=".onnx, .pt2 or .c (default: policy.onnx)",
    )


def _collect(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "overrides",
        nargs="*",
        metavar="POLICY|key=value",
        help=f"{CONTROLLERS}, and env.* keys; with no policy, random actions in env.name",
    )
    parser.add_argument(
        "-o",
        "--output",
        type=os.path.expanduser,
        required=True,
        help="a new folder, or a Minari id such as pendulum/mixed-v0",
    )
    size = parser.add_mutually_exclusive_group()
    size.add_argument(
        "--episodes", type=int, help=f"how many to record (default: {commands.DEFAULT_EPISODES})"
    )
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
    _own_code(parser)


def _report(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folders", nargs="+", type=_path, metavar="FOLDER", help="a run, or a folder with runs at any depth")
    add("-o", "--out", type=_path, default=Path("report"), metavar="FOLDER", help="default: report")
    add(
        "--metric",
        action="append",
        default=[],
        metavar="KEY",
        help="a key of metrics.jsonl (default: eval/reward); may be repeated",
    )
    add("--suite", metavar="FILE", help="a suite's YAML file, with reference scores for the tasks")
    add("--x", choices=("frames", "time", "cpu"), default="frames", help="the x axis (default: frames)")
    add("--statistic", choices=("mean", "iqm"), default="mean", help="what the curves show (default: mean)")
    add(
        "--ignore",
        action="append",
        default=[],
        metavar="KEY",
        help="pool runs that differ in this config key or section, or in script_hash; may be repeated",
    )
    add(
        "--rename",
        action="append",
        nargs=2,
        default=[],
        metavar=("OLD", "NEW"),
        help="show an env, task, algorithm, group or metric under another name; may be repeated",
    )
    add("--published", type=_path, metavar="FILE", help="a YAML file of figures to show beside the scores")


def _one_policy(
    parser: argparse.ArgumentParser, keys: str = PLAYING_KEYS, kinds: str = "a run folder or a policy file"
) -> None:
    parser.add_argument("policy", type=os.path.expanduser, help=kinds)
    parser.add_argument("overrides", nargs="*", default=[], help=f"key=value pairs: {keys}")
    _own_code(parser)


def _own_code(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--script", type=os.path.expanduser, help="your own script, if that trained the policy"
    )
    parser.add_argument("--trust", action="store_true", help="import the modules that the policy names")


def _path(text: str) -> Path:
    return Path(os.path.expanduser(text))
