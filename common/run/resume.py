"""What a run folder holds already, and which changes in the inputs it can go on with."""

import contextlib
import dataclasses
import functools
import shlex
from pathlib import Path
from typing import Any, Self

from tqdm import tqdm

from sotarl.common.config import Config
from sotarl.common.config.validation import validate
from sotarl.common.envs.arguments import digest_of, missing_arguments
from sotarl.common.errors import UserError
from sotarl.common.loops.choice import loop_type
from sotarl.common.run.algorithm import Algorithm
from sotarl.common.run.folder import CODE_FOLDER, read_config, read_summary
from sotarl.common.run.identity import (
    EVALUATION_KEYS,
    MAY_CHANGE_ON_PURPOSE,
    MAY_CHANGE_ON_RESUME,
    Difference,
    Identity,
    Parts,
)
from sotarl.common.run.own_code import MAIN
from sotarl.common.run.policy_file import read_policy
from sotarl.common.run.progress import Progress
from sotarl.common.run.request import RunRequest
from sotarl.common.spec import Spec
from sotarl.common.storage.checkpoints import Checkpoints
from sotarl.common.trust import needs_trust

OVERWRITTEN = ("config.yaml", "metrics.jsonl", "policy.pt", "best_policy.pt", CODE_FOLDER)
OTHER_FOLDER = "choose another folder, with hydra.run.dir or folder=."
# An env may change these itself, as a curriculum does its level. So it may a global of the running script.
LIVE_PARTS = ("arguments", "env_contents", "test_arguments")
# How each run of this process left its inputs, by the run's id.
inputs_as_left: dict[str, Parts] = {}


@dataclasses.dataclass(frozen=True)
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

    @functools.cached_property
    def state(self) -> dict[str, Any]:
        return Checkpoints(self.folder).load(self.checkpoint) if self.checkpoint else {}

    @property
    def given_env(self) -> dict[str, Any]:
        """What the run recorded about an env that it was given from Python."""
        return (self.summary or {}).get("given_env", {})

    def identity(self, config_type: type[Config]) -> Identity:
        """Not from config.yaml while there is another copy, as a user may have edited that."""
        saved = {}
        with contextlib.suppress(UserError):
            saved = read_policy(self.folder / "policy.pt")
        parts = (self.summary or {}).get("identity")
        # A summary may be ahead of the checkpoint, unless the run has finished.
        if not (saved and self.status == "finished" and parts):
            saved |= self.state
            parts = saved.get("identity", None if self.state else parts)
        if parts is None:  # The first two releases stored only these.
            parts = {"data": {"rows": saved["dataset"]}} if "dataset" in saved else {}
            parts |= {key: value for key, value in self.given_env.items() if key == "arguments"}
        cfg = validate(config_type, saved.get("config") or read_config(self.folder))
        return Identity(cfg, parts, Spec(**saved["spec"]) if saved else None)

    def without_own_changes(self, before: Identity, now: Identity) -> Identity:
        """`now`, apart from what this very run did to the objects that it is given again."""
        parts = {part: dict(entries) for part, entries in now.parts.items()}
        for part, left in inputs_as_left.get((self.summary or {}).get("id", ""), {}).items():
            began = before.parts.get(part, {})
            for name in (began | left) if part in parts else ():
                if (part in LIVE_PARTS or name == MAIN) and parts[part].get(name) == left.get(name):
                    parts[part].pop(name, None)
                    parts[part] |= {name: began[name]} if name in began else {}
        return now.with_parts(**parts)

    def check_may_continue(
        self, algorithm: Algorithm, before: Identity, changes: list[Difference], is_resume: bool
    ) -> None:
        keys = MAY_CHANGE_ON_RESUME - set(loop_type(algorithm.agent_type).fixed_on_resume)
        parts = {"code", "test_code", "pretrained", *LIVE_PARTS}
        if self.status == "failed" or is_resume:
            keys |= MAY_CHANGE_ON_PURPOSE
        if self.status == "failed":  # The env may be what failed.
            parts |= {"env_code", "variables"}
        refused = [
            change
            for change in changes
            if not (_is_within(change, keys) or change.part in parts or change.name == MAIN)
        ]
        if not refused:
            return
        if any(change.part != "settings" for change in refused):
            fix = "Undo that to continue it. To train anew, or from its weights with pretrained=,"
            raise UserError(
                f"{self.folder} holds a run with other inputs: {_words(refused)}. {fix} {OTHER_FOLDER}"
            )
        fix = f"Continue it with {how_to_resume(self.folder, before.cfg)}"
        if is_resume:
            fix = "Undo that, in config.yaml if you edited it"
        raise UserError(
            f"{self.folder} holds a run with other settings: {_words(refused)}. {fix}, or {OTHER_FOLDER}"
        )

    def check_result_holds(self, cfg: Config, changes: list[Difference]) -> None:
        """A finished run's result is the answer only to the inputs that gave it."""
        refused = [
            change
            for change in changes
            if change.name in EVALUATION_KEYS or not _is_within(change, MAY_CHANGE_ON_RESUME)
        ]
        if refused:
            raise UserError(
                f"{self.folder} finished with other inputs: {_words(refused)}. Undo that, or raise "
                f"{cfg.budget_key} to train on from its checkpoint. To train anew, {OTHER_FOLDER}"
            )

    def continued(
        self, algorithm: Algorithm, before: Identity, now: Identity, changes: list[Difference]
    ) -> Identity:
        """What the run records from here on. It says what has changed, apart from the settings."""
        kept = {part: before.parts[part] for part in ("pretrained", "history") if part in before.parts}
        noted = [change for change in changes if change.part != "settings"]
        words = _words(noted)
        # This also shows another release of our own script, and an edit to a run that has no fingerprint.
        if not (self.summary or {}).get("script_hash", algorithm.script_hash).endswith(algorithm.script_hash):
            words = words or f"the code of {algorithm.label} has changed"
        if words:
            tqdm.write(
                f"The run goes on, although {words} since {self.folder} was saved. To train with the new "
                "inputs alone, use a new folder."
            )
        if any(change.part not in ("pretrained", "test_code", "test_arguments") for change in noted):
            # A run that two versions trained is a seed of neither.
            versions = {part: before.parts.get(part) for part in ("code", "env_code", "arguments", "history")}
            kept["history"] = {"earlier": digest_of(versions)}
        parts = {part: entries for part, entries in now.parts.items() if part != "pretrained"}
        return dataclasses.replace(now, parts=parts | kept)

    def reason_it_is_done(
        self, before: Identity, cfg: Config, request: RunRequest, has_new_scores: bool
    ) -> str | None:
        """None if something is left to train. A run that stopped early is done while its reason holds."""
        if self.summary is None or self.status != "finished":
            return None
        if cfg.total_steps <= self.summary["step"]:
            return f"{self.folder} is finished. To train on, raise {cfg.budget_key}."
        # The callback is not asked again, as it may count its calls.
        was_stopped = self.summary.get("stopped_by") == "on_log" and request.on_log is not None
        if was_stopped and cfg.total_steps <= before.cfg.total_steps:
            return (
                f"{self.folder} is finished, by on_log. To train on, raise {cfg.budget_key}, or leave it out."
            )
        progress = Progress(
            reward=self.summary["objective"],
            evaluations_since_best=self.summary.get("evaluations_since_best", 0),
            elapsed=self.summary.get("elapsed", 0),
        )
        if has_new_scores:
            progress.forget_scores()
        if reason := progress.reason_to_stop(cfg):
            return f"{self.folder} is finished, by {reason}. To train on, change that."
        if self.checkpoint is None:
            raise UserError(
                f"{self.folder} has lost its checkpoint, so it cannot train on. Use a new run folder."
            )
        return None


def how_to_resume(folder: Path, cfg: Config) -> str:
    if any(env.library == "python" or missing_arguments(env) for env in (cfg.env, cfg.evaluation_env)):
        return "the call of sotarl.train that began it"
    trust = " --trust" if needs_trust(cfg.model_dump(mode="json")) else ""
    return f"resume={shlex.quote(str(folder))}{trust}"


def _is_within(change: Difference, keys: set[str]) -> bool:
    return change.part == "settings" and not keys.isdisjoint({change.name, change.name.split(".")[0]})


def _words(changes: list[Difference]) -> str:
    return "; ".join(dict.fromkeys(change.words for change in changes))
