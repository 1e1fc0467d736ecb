"""The user's env and keys, and one run of a script on them."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sotarl.auto.choices import Keys
from sotarl.common.config.validation import validate
from sotarl.common.run.request import OnLog
from sotarl.deploy.scoring import for_playing, score
from sotarl.given_envs import GivenEnvs
from sotarl.jobs import Job
from sotarl.policy.saved import SavedPolicy
from sotarl.scripts import Script
from sotarl.settings.compose import from_dict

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
            cfg = validate(script.config_type, settings)
            given = {"env": envs.train, "test_env": envs.test, "controllers": self.controllers}
            yield Setup(script, cfg, envs.function_in_main, command=self.command, on_log=on_log, **given)


class Setup(Job):
    def score(self, folder: Path, stage: int, episodes: int, sample: bool) -> dict[str, float]:
        """Of the policy as a user would load it, so with no frame skip. A test env must choose nothing."""
        agent = SavedPolicy(folder).build_agent(self.script.load(), self.cfg.network.encoder)
        keys = {"num_test_episodes": episodes, "test_sample": sample, "test_env": {}}
        seed = (agent.cfg.seed + SEED_STEP * (stage + 1)) % 2**32
        cfg = agent.cfg.model_copy(update={"seed": seed, "logger": agent.cfg.logger.model_copy(update=keys)})
        options = dataclasses.replace(self.request, test_env=None).evaluation_options(cfg, agent.spec)
        return score(agent, for_playing(cfg, other_env=False), options)
