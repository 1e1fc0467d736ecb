"""What each command does. It imports its parts as it runs, so `--help` and `list` are quick."""

import argparse
import contextlib
import gc
import json
import math
import re
import signal
import sys
import time
from pathlib import Path

from sotarl.common.errors import UserError
from sotarl.common.process_state import collection_paused
from sotarl.scripts import SCRIPTS, Script

KEY_VALUE = re.compile(r"[\w.]+=.*", re.DOTALL)
# Of `sotarl collect`.
DEFAULT_EPISODES = 100
AUTO_HELP = """\
usage: sotarl train auto env.name=NAME [stop.minutes=10] [hydra.run.dir=FOLDER] [key=value ...]
       sotarl train auto resume=FOLDER [--trust]
Looks at the env, races a few algorithms and settings, and trains the best, all within stop.minutes.
A key that you type is fixed, and leaves only the scripts that have it. `sotarl train ppo --help` has most."""


def catalogue(arguments: argparse.Namespace) -> None:
    """Each algorithm's scripts and then its presets, with the env that each trains in."""
    from sotarl.settings.presets import CONFIGS, describe_env, preset_values, values_in

    rows = {"SCRIPT": "ENV"}
    for algorithm in dict.fromkeys(location.module for location in SCRIPTS.values()):
        for name, location in SCRIPTS.items():
            if location.module == algorithm:
                rows[name] = describe_env(values_in(CONFIGS / f"{name}.yaml")) or "the dataset's"
        for name, values in preset_values(algorithm).items():
            rows[f"  preset={name}"] = describe_env(values) or "any"
    width = max(map(len, rows))
    lines = [f"{name:{width}}  {env}" for name, env in rows.items()]
    lines += ["", "To run one: sotarl train SCRIPT [preset=NAME] [key=value ...]"]
    lines += ["To let sotarl choose: sotarl train auto env.name=NAME stop.minutes=10", ""]
    sys.stdout.write("\n".join(lines))  # In one write: `| head` may close the pipe before a second.


def train(arguments: argparse.Namespace) -> None:
    """The same as running the script's file."""
    if arguments.name == "auto":
        return _train_auto(arguments)
    script = Script(arguments.name)
    is_fresh = "torch" not in sys.modules
    with collection_paused():
        from sotarl.cli import launch
    if is_fresh:
        gc.freeze()  # Or Python spends a second on these libraries' objects as it ends.

    sys.argv = [sys.argv[0], *arguments.overrides]
    if arguments.trust:
        sys.argv.append("--trust")
    launch.main(script.load(), script.name)


def _train_auto(arguments: argparse.Namespace) -> None:
    start = time.monotonic()  # The imports count against stop.minutes.
    if not {"-h", "--help"}.isdisjoint(arguments.overrides):
        print(AUTO_HELP)
        return
    with collection_paused():
        from sotarl.cli import auto

    auto.main(arguments.overrides, arguments.trust, start)


def evaluate(arguments: argparse.Namespace) -> None:
    from sotarl.deploy.scoring import score_policy

    overrides = list(arguments.overrides)
    if arguments.episodes is not None:
        overrides.append(f"logger.num_test_episodes={arguments.episodes}")
    with contextlib.redirect_stdout(sys.stderr):  # A controller may print. Only the JSON goes to stdout.
        scores = score_policy(
            arguments.policy,
            overrides,
            arguments.script,
            arguments.trust,
            arguments.baseline,
            arguments.episodes_csv,
            arguments.opponent,
        )
    print(json.dumps(scores))


def estimate(arguments: argparse.Namespace) -> None:
    policies, keys = _split_policies_and_keys(arguments.overrides)
    if not policies:
        raise UserError("There is no policy to score. Give one or more run folders, or policy files.")
    from sotarl.deploy.estimate import estimate_policies

    results = sys.stdout
    with contextlib.redirect_stdout(sys.stderr):  # Only the JSON goes to standard output.
        for result in estimate_policies(policies, keys, arguments.script, arguments.trust):
            print(json.dumps(result), file=results, flush=True)
            if result["warning"]:
                print(f"Warning: {result['run']}: {result['warning']}")


def video(arguments: argparse.Namespace) -> None:
    from sotarl.deploy.scoring import open_policy
    from sotarl.deploy.video import record_policy

    agent, cfg, options = open_policy(
        arguments.policy, arguments.overrides, arguments.script, arguments.trust
    )
    video = arguments.output
    if video is None and arguments.predictions is None:
        video = Path("video.mp4")
    print(record_policy(agent, cfg, options, video, arguments.predictions))


def export(arguments: argparse.Namespace) -> None:
    from sotarl.deploy.export import export_policy

    print(
        export_policy(
            arguments.policy, arguments.output, arguments.overrides, arguments.script, trust=arguments.trust
        )
    )


def collect(arguments: argparse.Namespace) -> None:
    policies, keys = _split_policies_and_keys(arguments.overrides)
    _check_collect(arguments, policies)
    from sotarl.collect import episodes

    plan = episodes.Plan(
        policy=policies[0] if policies else None,
        episodes=None if arguments.steps else arguments.episodes or DEFAULT_EPISODES,
        steps=arguments.steps,
        noise=arguments.noise,
        random_share=(arguments.random_share or 0.0) if policies else 1.0,
    )
    # Leaving by an exception removes the unfinished files.
    previous = signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    try:
        overrides = [f"seed={arguments.seed}", *keys]
        episodes.collect(arguments.output, plan, overrides, arguments.script, arguments.trust)
    finally:
        signal.signal(signal.SIGTERM, previous)


def report(arguments: argparse.Namespace) -> None:
    with collection_paused():
        from sotarl.report.build import build_report

        build_report(arguments)


def _check_collect(arguments: argparse.Namespace, policies: list[str]) -> None:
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


def _split_policies_and_keys(words: list[str]) -> tuple[list[str], list[str]]:
    # A sweep's run folder may have "=" in its name.
    keys = [word for word in words if KEY_VALUE.fullmatch(word) and not Path(word).exists()]
    return [word for word in words if word not in keys], keys
