"""One run of a script, from its validated config."""

import contextlib
import datetime
from pathlib import Path
from typing import Any

from sotarl.common.config import Config
from sotarl.common.envs.options import EnvOptions
from sotarl.common.errors import UserError
from sotarl.common.run.data import with_dataset_resolved
from sotarl.common.run.folder import read_config
from sotarl.common.run.request import OnLog, RunRequest
from sotarl.common.run.signals import Interrupted
from sotarl.common.run.train import Outcome, train
from sotarl.scripts import Script
from sotarl.scripts.definitions import definitions_in_main


def folder_of_run(name: str, folder: Any, resume: Any) -> Path:
    named = {Path(path).expanduser().resolve() for path in (folder, resume) if path}
    if len(named) > 1:
        raise UserError(
            f"folder={folder} and resume={resume} differ. A run continues in its own folder: give one."
        )
    time = datetime.datetime.now().strftime("%Y-%m-%d_%H-%M-%S_%f")
    return named.pop() if named else Path("outputs", name, time).resolve()


def with_dataset_found(script: Script, cfg: Config, folder: Path) -> Config:
    """A run that the folder holds already, in exactly the env that `cfg` names, keeps that env."""
    keep_env = False
    if cfg.takes_dataset and cfg.env.name is not None:
        with contextlib.suppress(UserError, KeyError):
            keep_env = read_config(folder)["env"] == cfg.env.model_dump(mode="json")
    return with_dataset_resolved(script.load(), cfg, keep_env)


def _training_videos(cfg: Config, folder: Path, options: EnvOptions) -> Any:
    if not cfg.logger.video:
        return None
    from sotarl.deploy.video import TrainingVideos

    return TrainingVideos(cfg, folder, options)


def _open_controller(name: Any, key: str) -> Any:
    from sotarl.policy import controllers  # Most runs have none.

    return controllers.open_controller(name, key)


class Job:
    """`env_function` is `Algorithm`'s, and `given` has entries of the `RunRequest`."""

    def __init__(self, script: Script, cfg: Config, env_function: str | None = None, **given: Any) -> None:
        self.script = script
        self.cfg = cfg
        self.env_function = env_function
        self.request = RunRequest(
            make_videos=_training_videos,
            open_controller=_open_controller,
            # A user's script that calls `main` counts as a whole, in any process.
            main_source=None if script.file else definitions_in_main,
            **given,
        )

    def train(self, folder: Path) -> Outcome:
        cfg = with_dataset_found(self.script, self.cfg, folder)
        return train(self.script.algorithm(cfg.network.encoder, self.env_function), cfg, folder, self.request)


def run_job(
    script: Script, cfg: Config, folder: Path, command: str | None = None, on_log: OnLog | None = None
) -> float | None:
    """For the command line: it returns the objective, and exits on a stop signal."""
    try:
        return Job(script, cfg, command=command, on_log=on_log).train(folder).objective
    except Interrupted as stop:
        raise SystemExit(128 + stop.signal) from None
