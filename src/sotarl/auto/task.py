"""The user's env and keys, and one run of a script on them."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sotarl.auto.choices import Keys
from sotarl.common.config import Config
from sotarl.common.config.validation import validate
from sotarl.common.run.request import RunRequest
from sotarl.common.run.train import Outcome, train
from sotarl.deploy.scoring import for_playing, score
from sotarl.given_envs import GivenEnvs
from sotarl.jobs import request_for
from sotarl.policy.saved import SavedPolicy
from sotarl.scripts import Script
from sotarl.settings.compose import from_dict
from sotarl.sweeps.search.runs import OnLog

# So that no episode that chooses a setting is one of a run's own evaluations, or of its verdict.
SEED_STEP = 104_729


@dataclasses.dataclass
class Task:
    typed: Keys
    # The command line, if it came from there. The rest comes from Python.
    command: str | None = None
    env: Any = None
    test_env: Any = None
    controllers: dict[str, Any] = dataclasses.field(default_factory=dict)
    on_log: OnLog | None = None

    def __post_init__(self) -> None:
        for key, env in (("env.name", self.env), ("logger.test_env.name", self.test_env)):
            if isinstance(env, str):
                self.typed = {key: env} | self.typed

    @contextlib.contextmanager
    def open(self, name: str, keys: Keys, on_log: OnLog | None = None) -> Iterator["Setup"]:
        script = Script(name)
        keys = {"preset": f"{name}/small"} | keys
        with contextlib.closing(GivenEnvs(self.env, self.test_env)) as envs:
            settings = from_dict(script, keys) if self.command else envs.settings(script, keys)
            request = dataclasses.replace(
                request_for(script, self.command),
                env=envs.train,
                test_env=envs.test,
                on_log=on_log,
                teacher=self.controllers.get("teacher"),
                baseline=self.controllers.get("logger.baseline"),
            )
            yield Setup(script, validate(script.config_type, settings), request, envs.function_in_main)


@dataclasses.dataclass
class Setup:
    script: Script
    cfg: Config
    request: RunRequest
    env_function: str | None

    def train(self, folder: Path) -> Outcome:
        algorithm = self.script.algorithm(self.cfg.network.encoder, self.env_function)
        return train(algorithm, self.cfg, folder, self.request)

    def score(self, folder: Path, stage: int, episodes: int, sample: bool) -> dict[str, float]:
        """Of the policy as a user would load it, so with no frame skip. A test env must choose nothing."""
        agent = SavedPolicy(folder).build_agent(self.script.load(), self.cfg.network.encoder)
        keys = {"num_test_episodes": episodes, "test_sample": sample, "test_env": {}}
        seed = (agent.cfg.seed + SEED_STEP * (stage + 1)) % 2**32
        cfg = agent.cfg.model_copy(update={"seed": seed, "logger": agent.cfg.logger.model_copy(update=keys)})
        options = dataclasses.replace(self.request, test_env=None).evaluation_options(cfg, agent.spec)
        return score(agent, for_playing(cfg, other_env=False), options)
