"""What a caller gives a run, apart from its config."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sotarl.common.agent import Agent
from sotarl.common.config import Config
from sotarl.common.envs.given import GivenEnv
from sotarl.common.envs.notices import Notices
from sotarl.common.envs.options import EnvOptions
from sotarl.common.spec import Spec

Row = dict[str, float]
OnLog = Callable[[Row], object]


@dataclass(frozen=True)
class RunRequest:
    # Envs from Python, in place of those that the config names.
    env: GivenEnv | None = None
    test_env: GivenEnv | None = None
    # Gets each row of metrics. A true result finishes the run.
    on_log: OnLog | None = None
    # For logger.video: gives None, or an object whose `record` writes the videos of an evaluation.
    make_videos: Callable[[Config, Path, EnvOptions], Any] | None = None
    # A `teacher` or a `logger.baseline` from Python, in place of the one that the config names.
    controllers: dict[str, Any] = field(default_factory=dict)
    # Takes a controller's name and its key, and gives what `make_controller` takes.
    open_controller: Callable[[Any, str], Any] | None = None
    # The command to record. None takes this program's name, as its own arguments may be private.
    command: str | None = None
    # Gives the source of what the running script or notebook defines under these names.
    main_source: Callable[[list[str]], str] | None = None
    # Shared by all of the run's envs, so that each notice is printed once.
    notices: Notices = field(default_factory=Notices)

    def open_teacher(self, cfg: Config) -> Any:
        return self._open("teacher", getattr(cfg, "teacher", None), cfg)

    def open_baseline(self, cfg: Config) -> Any:
        name = cfg.logger.baseline
        return self._open("logger.baseline", name, cfg) if name else self.open_teacher(cfg)

    def _open(self, key: str, name: str | None, cfg: Config) -> Any:
        given = self.controllers.get(key)
        if given is None and name is not None and self.open_controller is not None:
            given = self.open_controller(name, key)
        if given is None or (cfg.env.frame_skip or 1) == 1:
            return given
        from sotarl.common.self_contained import SelfContained

        # These envs repeat each action, so the controller must not do that too.
        return given.inner if isinstance(given, SelfContained) else given

    def training_options(self, cfg: Config, agent_type: type[Agent], spec: Spec | None) -> EnvOptions:
        """`spec` is how an earlier run read the spaces, if this one continues it."""
        info_keys = cfg.info_keys
        return EnvOptions(
            given=self.env, info_keys=info_keys, extras=agent_type.env_extras, spec=spec, notices=self.notices
        )

    def evaluation_options(self, cfg: Config, spec: Spec) -> EnvOptions:
        is_other_env = cfg.evaluation_env.name != cfg.env.name
        given = self.test_env or (None if is_other_env else self.env)
        return EnvOptions(given=given, info_keys=cfg.info_keys, spec=spec, notices=self.notices)
