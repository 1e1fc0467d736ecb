"""Ways to run the product from a test."""

import contextlib
import functools
import inspect
import json
import multiprocessing
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import yaml

from sotarl.cli import launch
from sotarl.cli.parser import parse_command
from sotarl.common.config import EpisodicConfig, OfflineConfig, OffPolicyConfig, OnPolicyConfig
from sotarl.common.config.keys import nested
from sotarl.common.config.validation import validate
from sotarl.common.run.assembly import assemble
from sotarl.common.run.data import with_dataset_resolved
from sotarl.common.storage.checkpoints import Checkpoints
from sotarl.common.storage.files import load_tensors
from sotarl.jobs import run_job
from sotarl.scripts import SCRIPTS, Script
from sotarl.settings.compose import Composer, from_overrides
from sotarl.settings.overrides import for_hydra, parse

TESTS = Path(__file__).parent
ROOT = TESTS.parent
# One script for each algorithm. The shared tests run over this table.
ALGORITHMS = [name for name, location in SCRIPTS.items() if name == location.module]
# One of each kind of update, for the checks that take too long to run on all in `make test`.
FAMILIES = ("sac", "crossq", "flashsac", "td3_bc", "dqn", "ppo", "dt", "dreamer")


def slow_except(fast, names=ALGORITHMS):
    return [pytest.param(name, marks=[] if name in fast else pytest.mark.slow) for name in names]


def _defaults(overrides):
    """A smoke run on the CPU, unless `overrides` says otherwise."""
    given = {override.lstrip("+").partition("=")[0] for override in overrides}
    defaults = {"budget": "smoke", "device": "cpu"}
    return [*(f"{key}={value}" for key, value in defaults.items() if key not in given), *overrides]


@functools.cache
def _composed_files(name, groups):
    return Composer(Script(name)).compose(list(groups))


def settings(name, *words):
    """As a dict, once they are known to be valid."""
    values = _unchecked_settings(name, words)
    validate(Script(name).config_type, values)
    return values


def _unchecked_settings(name, words):
    """What `from_overrides` gives. Hydra takes a quarter of a second, so our own files are composed once."""
    script = Script(name)
    overrides = [parse(for_hydra(word, script.load().config_type, ())) for word in words]
    values = {override.key_or_group: override.value() for override in overrides}
    preset = values.get("preset")
    if preset and not (ROOT / f"configs/preset/{preset}.yaml").is_file():
        return from_overrides(script, words)
    groups = tuple(f"{group}={values.pop(group)}" for group in ("preset", "budget") if group in values)
    composed = _composed_files(name, groups)
    return Composer(script).settings(composed, composed.hydra, nested(values))


def compose(name, *overrides):
    """The validated config."""
    return validate(Script(name).config_type, _unchecked_settings(name, _defaults(overrides)))


def train(name, folder, *overrides):
    """Trains in this process, and returns the objective. Errors are raised."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    return run_job(Script(name), compose(name, *overrides), Path(folder))


def run_command(*words):
    """Runs `sotarl WORDS` in this process. Errors are raised."""
    arguments = parse_command([*map(str, words)])
    arguments.run(arguments)


def main(name, *arguments):
    """Runs a script's `main` in this process, on exactly these arguments."""
    typed = sys.argv
    sys.argv = [f"{name}.py", *map(str, arguments)]
    try:
        return launch.main(Script(name).load(), name)
    finally:
        sys.argv = typed


def refusal(capsys, name, *arguments):
    """The one message that a smoke run with these arguments ends in."""
    capsys.readouterr()
    with pytest.raises(SystemExit) as stop:
        main(name, "budget=smoke", *arguments)
    assert stop.value.code == 1
    error = capsys.readouterr().err
    assert error.startswith("Error: ") and "Traceback" not in error
    return error


def shown_settings(capsys, name, *arguments):
    """What `--cfg job` prints."""
    capsys.readouterr()
    main(name, "--cfg", "job", *arguments)
    return yaml.safe_load(capsys.readouterr().out)


@contextlib.contextmanager
def open_loop(name, *overrides):
    with contextlib.ExitStack() as cleanup:
        agent_type = Script(name).load()
        yield assemble(agent_type, with_dataset_resolved(agent_type, compose(name, *overrides)), cleanup).loop


def script_path(name):
    return Path(inspect.getfile(Script(name).load())).with_name(f"{name}.py")


def environment(**variables):
    """For a new process that can import the tests' envs."""
    return os.environ | {"PYTHONPATH": str(TESTS)} | variables


def run_script(name, *arguments, cwd, **variables):
    command = [sys.executable, str(script_path(name)), *map(str, arguments)]
    return subprocess.run(
        command, cwd=cwd, env=environment(**variables), capture_output=True, text=True, timeout=600
    )


def forked(function, *arguments):
    """A started process. A new Python would spend seconds on its imports."""
    method = "spawn" if torch.cuda.is_available() else "fork"  # With a GPU, autograd does not survive a fork.
    process = multiprocessing.get_context(method).Process(target=function, args=arguments)
    process.start()
    return process


def metrics(folder):
    return [json.loads(line) for line in Path(folder, "metrics.jsonl").read_text().splitlines()]


def untimed_metrics(folder):
    return [
        {key: value for key, value in row.items() if not key.startswith("time/")} for row in metrics(folder)
    ]


def summary(folder):
    return json.loads(Path(folder, "summary.json").read_text())


def checkpoint(folder):
    return load_tensors(Checkpoints(Path(folder)).latest() / "state.pt", "")


def has_config(name, kind):
    return issubclass(Script(name).load().config_type, kind)


def is_on_policy(name):
    return has_config(name, OnPolicyConfig)


def is_offline(name):
    return has_config(name, OfflineConfig)


def replays_transitions(name):
    return has_config(name, OffPolicyConfig) and Script(name).load().learns_from == "transitions"


def budget(name, steps):
    """The override that makes a smoke run this many steps long."""
    if has_config(name, EpisodicConfig):
        return f"collector.total_frames={steps - 64}"
    return f"{Script(name).load().config_type.budget_key}={steps}"


def normalized(name):
    """A decision transformer's rewards are not scaled, and cloning reads none."""
    scales = getattr(Script(name).load(), "learns_from", None) not in ("episodes", "actions")
    scales &= name not in ("dagger", "gail")
    return ["env.normalize_observation=true", f"env.normalize_reward={scales}"]


def constant_rates(name):
    """A schedule depends on the budget, so a run that a larger budget continues exactly has none."""
    cfg = compose(name)
    rates = [f"optim.{key}=false" for key in cfg.optim.model_dump() if key.startswith(("anneal_", "cosine_"))]
    rates += ["loss.anneal_bonus=false"] * (name == "rnd")
    if name == "self_play":
        rates += [f"loss.{key}=0" for key in ("random_moves", "entropy_coeff", "final_entropy_coeff")]
    loss = getattr(cfg, "loss", None)
    rates += [f"loss.{key}=0" for key in ("sharpening", "greedy_share") if hasattr(loss, key)]
    rates += ["imitation.teacher_share=0"] * (name == "dagger")
    return rates + ["replay_buffer.beta=1"] * (replays_transitions(name) and cfg.replay_buffer.prb)


def is_continuous(name):
    return "continuous" in Script(name).load().action_kinds


def small_task(name):
    """A real env that the algorithm can act in, with episodes that end within a smoke run."""
    if name == "self_play":
        return ["env.name=game_envs:Guess"]
    task = [f"env.name={'Pendulum-v1' if is_continuous(name) else 'CartPole-v1'}", "env.max_episode_steps=30"]
    return task + ["env.from_pixels=false", "env.frame_skip=1"] * (name == "dreamer")


def assert_identical(left, right):
    """Bit for bit, through nested dicts and lists."""
    if isinstance(left, dict):
        assert left.keys() == right.keys()
        for key in left:
            assert_identical(left[key], right[key])
    elif isinstance(left, list):
        assert_identical(dict(enumerate(left)), dict(enumerate(right)))
    elif isinstance(left, torch.Tensor):
        assert torch.equal(left, right)
    else:
        assert left == right


def assert_same_training(folder, other):
    left = checkpoint(folder)
    right = checkpoint(other)
    assert left["loop"]["updates"] > 0
    assert_identical(left["loop"], right["loop"])
    assert_identical(left["random"], right["random"])
