"""What a run folder holds already, and whether a new config may continue it."""

import contextlib
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from tqdm import tqdm

from sotarl.common.config import Config
from sotarl.common.config.validation import flatten, validate
from sotarl.common.envs.given import GivenEnv
from sotarl.common.errors import UserError
from sotarl.common.loops.choice import loop_type
from sotarl.common.run.algorithm import Algorithm
from sotarl.common.run.folder import (
    CODE_FOLDER,
    MAY_CHANGE_ON_PURPOSE,
    MAY_CHANGE_ON_RESUME,
    check_same_script,
    read_config,
    read_summary,
)
from sotarl.common.run.policy_file import read_policy
from sotarl.common.run.progress import Progress
from sotarl.common.run.request import RunRequest
from sotarl.common.storage.checkpoints import Checkpoints

OVERWRITTEN = ("config.yaml", "metrics.jsonl", "policy.pt", "best_policy.pt", CODE_FOLDER)


@dataclass(frozen=True)
class EarlierRun:
    folder: Path
    summary: dict[str, Any] | None
    checkpoint: Path | None

    @classmethod
    def find(cls, folder: Path) -> Self:
        summary = read_summary(folder)
        checkpoints = Checkpoints(folder)
        checkpoint = checkpoints.latest()
        taken = checkpoints.unknown_entries()
        if checkpoint is None:
            taken += [folder / name for name in OVERWRITTEN if (folder / name).exists()]
        if taken and summary is None:
            raise UserError(
                f"{folder} is not a run folder, but it has a {taken[0].relative_to(folder)}, which a run "
                "would overwrite. Choose a new or empty folder, with hydra.run.dir or folder=."
            )
        return cls(folder, summary, checkpoint)

    @property
    def status(self) -> str | None:
        return self.summary and self.summary["status"]  # type: ignore[return-value]

    @property
    def can_continue(self) -> bool:
        """If not, a run in this folder starts from the beginning."""
        return self.checkpoint is not None or self.status == "finished"

    def check_same_run(self, algorithm: Algorithm, cfg: Config) -> Config:
        """Refuses another script or other settings. Returns the config that the run was trained with."""
        if self.summary:
            check_same_script(self.folder, self.summary, algorithm)
            if not self.summary.get("script_hash", algorithm.script_hash).endswith(algorithm.script_hash):
                encoder = " or of its encoder" if algorithm.encoder_hash else ""
                tqdm.write(
                    f"The code of {algorithm.label}{encoder} has changed since {self.folder} was trained "
                    f"with it. {CODE_FOLDER}/ there has the earlier code. To train with the new code alone, "
                    "use a new folder."
                )
        saved = validate(type(cfg), self._trained_config())
        free = set(MAY_CHANGE_ON_RESUME)
        if self.status == "failed" or cfg.resume:
            free |= MAY_CHANGE_ON_PURPOSE
        free -= set(loop_type(algorithm.agent_type).fixed_on_resume)
        before = flatten(saved.model_dump(mode="json"))
        changes = [
            f"{key} was {before[key]} and is now {value}"
            for key, value in flatten(cfg.model_dump(mode="json")).items()
            if before[key] != value and not {key, key.split(".")[0]} & free
        ]
        if changes:
            as_it_was = f"resume={shlex.quote(str(self.folder))}"
            fix = (
                "Undo that, in config.yaml if you edited it"
                if cfg.resume
                else f"Continue it with {as_it_was}"
            )
            raise UserError(
                f"{self.folder} holds a run with other settings: {'; '.join(changes)}. {fix}, or choose "
                "another folder, with hydra.run.dir or folder=."
            )
        return saved

    @property
    def given_env(self) -> dict[str, Any]:
        """What the run recorded about an env that it was given from Python."""
        return (self.summary or {}).get("given_env", {})

    def note_unnamed_env(self, env: GivenEnv) -> None:
        """A notice and no refusal, as an env may change its own arguments, such as a curriculum's level."""
        if "arguments" not in env.facts:
            return
        now = env.facts["arguments"]
        before = self.given_env.get("arguments", now)
        changes = [
            f"{name} was {before.get(name)!r} and is now {now.get(name)!r}"
            for name in before | now
            if before.get(name) != now.get(name)
        ]
        finding = f"has changed: {'; '.join(changes)}" if changes else "cannot be checked in full"
        tqdm.write(
            f"{self.folder} was trained on an env from Python, {env.name}, which {finding}. If this is "
            "another task, use a new folder."
        )

    def _trained_config(self) -> dict[str, Any]:
        """Not from config.yaml while there is another copy, as a user may have edited that."""
        with contextlib.suppress(UserError):
            return read_policy(self.folder / "policy.pt")["config"]
        if self.checkpoint and (config := Checkpoints(self.folder).load(self.checkpoint).get("config")):
            return config
        return read_config(self.folder)

    def is_done(self, cfg: Config, request: RunRequest) -> bool:
        """Whether nothing is left to train. A run that stopped early is done while its reason holds."""
        if self.summary is None or self.status != "finished":
            return False
        if cfg.total_steps <= self.summary["step"]:
            tqdm.write(f"{self.folder} is finished. To train on, raise {cfg.budget_key}.")
            return True
        if reason := self._reason_to_stay_stopped(self.summary, cfg, request):
            fix = f"raise {cfg.budget_key}, or leave it out" if reason == "on_log" else "change that"
            tqdm.write(f"{self.folder} is finished, by {reason}. To train on, {fix}.")
            return True
        if self.checkpoint is None:
            raise UserError(
                f"{self.folder} has lost its checkpoint, so it cannot train on. Use a new run folder."
            )
        return False

    def _reason_to_stay_stopped(
        self, summary: dict[str, Any], cfg: Config, request: RunRequest
    ) -> str | None:
        if summary.get("stopped_by") == "on_log" and request.on_log is not None:
            # The callback is not asked again, as it may count its calls.
            trained = validate(type(cfg), self._trained_config())
            if cfg.total_steps <= trained.total_steps:
                return "on_log"
        progress = Progress(
            reward=summary["objective"],
            evaluations_since_best=summary.get("evaluations_since_best", 0),
            elapsed=summary.get("elapsed", 0),
        )
        return progress.reason_to_stop(cfg)
