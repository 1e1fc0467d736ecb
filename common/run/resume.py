"""Going back into a run folder: which changes in its inputs a run can go on with, and when it is done."""

import contextlib
import functools
import shlex
from pathlib import Path
from typing import Any

from tqdm import tqdm

from sotarl.common.config import Config
from sotarl.common.config.validation import validate
from sotarl.common.datasets.dataset import Dataset
from sotarl.common.envs.arguments import digest_of, missing_arguments
from sotarl.common.errors import UserError
from sotarl.common.imports import BUILT
from sotarl.common.loops.choice import loop_type
from sotarl.common.ranks import Ranks
from sotarl.common.run.algorithm import Algorithm
from sotarl.common.run.assembly import Start, open_inputs
from sotarl.common.run.folder import check_same_script, read_config
from sotarl.common.run.identity import Difference, Identity, Parts
from sotarl.common.run.policy_file import read_policy
from sotarl.common.run.pretrained import NewStart
from sotarl.common.run.progress import Progress
from sotarl.common.run.request import RunRequest
from sotarl.common.run.state import restore_checkpoint
from sotarl.common.run.trainer import Trainer
from sotarl.common.spec import Spec
from sotarl.common.storage.checkpoints import Checkpoints
from sotarl.common.trust import needs_trust

# Keys, and whole sections, that leave the meaning of the saved state as it is.
MAY_CHANGE_ON_RESUME = {
    "collector.total_frames",
    "optim.gradient_steps",
    "collector.mode",
    "collector.envs_per_worker",
    "replay_buffer.scratch_dir",
    "replay_buffer.device",
    "env.seed",
    "logger",
    "stop",
    "checkpoint",
    "compile",
    "device",
    "threads",
    "resume",
}
# These cure a divergence. They may change after a failure or with resume=, but not by reusing a folder.
MAY_CHANGE_ON_PURPOSE = {"optim.lr", "optim.max_grad_norm"}
# The keys that change what an evaluation's score means.
EVALUATION_KEYS = {
    f"logger.{name}"
    for name in ("test_env", "max_test_steps", "test_epsilon", "test_sample", "num_test_episodes")
}
# Parts of the fingerprint that an env may change itself, as a curriculum does its level.
LIVE_PARTS = ("arguments", "env_contents", "env_in_main", "test_arguments", "teacher_in_main")
# The parts that a run with steps left goes on with.
MAY_CHANGE_WITH_STEPS_LEFT = {"code", "test_code", "pretrained", *LIVE_PARTS}
# The env or the teacher may be what failed.
MAY_CHANGE_AFTER_FAILURE = {"env_code", "variables", "teacher_code"}
# The parts that shape what is learnt, and yet may change.
TRAINING_PARTS = ("code", "env_code", "env_in_main", "arguments", "env_contents", "variables")
TEACHER_PARTS = ("teacher_code", "teacher_in_main")
OTHER_FOLDER = "choose another folder, with hydra.run.dir or folder=."

# How each run of this process left its inputs, by the run's id.
inputs_as_left: dict[str, Parts] = {}


class Resume(Start):
    """The start of a run whose folder has a checkpoint or a result. It refuses inputs that do not fit."""

    def __init__(
        self, folder: Path, summary: dict[str, Any] | None, algorithm: Algorithm, now: Identity, ranks: Ranks
    ) -> None:
        if summary:
            check_same_script(folder, summary, algorithm.name, algorithm.variant)
        self.folder = folder
        self.summary = summary
        self.status = summary["status"] if summary else None
        self.algorithm = algorithm
        self.cfg = now.cfg
        self.checkpoint = Checkpoints(folder).latest()
        self.before = self._saved_identity()
        self.spec = self.before.spec
        self.was_compiled = bool(self.before.cfg.compile.compile)
        self.data_checksum = self.before.parts.get("data", {}).get("rows")
        # A run that has trained on every episode cannot validate on any.
        self.holds_out = "held_out" in self.before.parts
        self.now = now.with_parts(self._parts_changed_only_by_the_run(now) | self._pretrained_part(now))
        # The other ranks' env objects may have arguments of their own.
        self.changes = ranks.from_first(self.before.differences(self.now))
        self._check_may_continue(self.changes)
        self.has_new_scores = any(
            change.name in EVALUATION_KEYS or change.part not in ("settings", "code", "pretrained")
            for change in self.changes
        )

    def reason_it_is_done(self, request: RunRequest) -> str | None:
        """None if something is left to train. A run that stopped early is done while its reason holds."""
        summary = self.summary
        cfg = self.cfg
        if summary is None or self.status != "finished":
            return None
        if cfg.total_steps <= summary["step"]:
            return f"{self.folder} is finished. To train on, raise {cfg.budget_key}."
        # The callback is not asked again, as it may count its calls.
        was_stopped = summary["stopped_by"] == "on_log" and request.on_log is not None
        if was_stopped and cfg.total_steps <= self.before.cfg.total_steps:
            return (
                f"{self.folder} is finished, by on_log. To train on, raise {cfg.budget_key}, or leave it out."
            )
        progress = Progress(
            reward=summary["objective"],
            evaluations_since_best=summary["evaluations_since_best"],
            elapsed=summary["elapsed"],
        )
        if self.has_new_scores:
            progress.forget_scores()
        if reason := progress.reason_to_stop(cfg):
            return f"{self.folder} is finished, by {reason}. To train on, change that."
        if self.checkpoint is None:
            raise UserError(
                f"{self.folder} has lost its checkpoint, so it cannot train on. Use a new run folder."
            )
        return None

    def check_stored_result(self, request: RunRequest) -> None:
        """Of a run that is done. It opens the data and a given env, but builds no network or worker."""
        agent_type = self.algorithm.agent_type
        options = request.training_options(self.cfg, agent_type, self.spec)
        self.check_opened(*open_inputs(agent_type, self.cfg, options, self.data_checksum))
        self._check_result_holds()

    def check_opened(self, spec: Spec | None, dataset: Dataset | None) -> None:
        changes = self.before.differences(self.now.with_opened(spec, dataset))
        self._check_may_continue([change for change in changes if change.part in ("data", "spaces")])

    @property
    def identity(self) -> Identity:
        """What the run records from here on."""
        before = self.before.parts
        # The run goes on from its own checkpoint, whatever has become of the weights that it began with.
        parts = {part: entries for part, entries in self.now.parts.items() if part != "pretrained"}
        parts |= {part: before[part] for part in ("pretrained", "history") if part in before}
        if any(change.part in TRAINING_PARTS + TEACHER_PARTS for change in self.changes):
            # A run that two versions trained is a seed of neither.
            parts["history"] = {"earlier": digest_of([before.get(x) for x in (*TRAINING_PARTS, "history")])}
        return Identity(self.cfg, parts)

    def load_into(self, trainer: Trainer) -> None:
        assert self.checkpoint is not None
        trainer.progress = restore_checkpoint(trainer.assembly, self._state, self.checkpoint)
        if self.summary is None and trainer.loop.finished:  # It finished, and then lost its summary.
            self._check_result_holds()
        if trainer.evaluator and not self.has_new_scores:
            trainer.evaluator.restore(self._state["evaluation"])
        self._say_what_changed()

    @functools.cached_property
    def _state(self) -> dict[str, Any]:
        return Checkpoints(self.folder).load(self.checkpoint) if self.checkpoint else {}

    def _saved_identity(self) -> Identity:
        """The checkpoint's record comes first, and config.yaml last, as a user may have edited that."""
        policy = {}
        with contextlib.suppress(UserError):
            policy = read_policy(self.folder / "policy.pt")
        parts = self.summary["identity"] if self.summary else {}
        # A finished run's checkpoint is not read, if its other files have it all.
        state = {} if self.status == "finished" and policy and "data" in parts else self._state
        config = state.get("config") or policy.get("config") or read_config(self.folder)
        spec = Spec(**(state or policy)["spec"]) if state or policy else None
        return Identity(validate(type(self.cfg), config), parts | state.get("identity", {}), spec)

    def _parts_changed_only_by_the_run(self, now: Identity) -> Parts:
        """As they were at first. An object that this process has trained on is still the same input."""
        left = inputs_as_left.get(self.summary["id"], {}) if self.summary else {}
        untouched = [part for part in LIVE_PARTS if part in left and left[part] == now.parts.get(part)]
        return {part: self.before.parts[part] for part in untouched if part in self.before.parts}

    def _pretrained_part(self, now: Identity) -> Parts:
        """A run that has saved needs its source no more. That is an input only while a call names it."""
        if self.cfg.pretrained and not self.cfg.resume:
            with contextlib.suppress(UserError):
                return NewStart(now).parts
        return {}

    def _check_may_continue(self, changes: list[Difference]) -> None:
        keys = MAY_CHANGE_ON_RESUME - set(loop_type(self.algorithm.agent_type).fixed_on_resume)
        if self.status == "failed" or self.cfg.resume:
            keys |= MAY_CHANGE_ON_PURPOSE
        parts = MAY_CHANGE_WITH_STEPS_LEFT | (MAY_CHANGE_AFTER_FAILURE if self.status == "failed" else set())
        refused = [change for change in changes if not (_is_setting(change, keys) or change.part in parts)]
        if not refused:
            return
        kind = "settings"
        if any(change.part != "settings" for change in refused):
            kind = "inputs"
            fix = "Undo that to continue it. To train anew, or from its weights with pretrained=,"
        elif self.cfg.resume:
            fix = "Undo that, in config.yaml if you edited it, or"
        else:
            fix = f"Continue it with {how_to_resume(self.folder, self.before.cfg)}, or"
        raise UserError(
            f"{self.folder} holds a run with other {kind}: {_words(refused)}. {fix} {OTHER_FOLDER}"
        )

    def _check_result_holds(self) -> None:
        """A finished run's result is the answer only to the inputs that gave it."""
        refused = [
            change
            for change in self.changes
            if change.name in EVALUATION_KEYS or not _is_setting(change, MAY_CHANGE_ON_RESUME)
        ]
        if refused:
            raise UserError(
                f"{self.folder} finished with other inputs: {_words(refused)}. Undo that, or raise "
                f"{self.cfg.budget_key} to train on from its checkpoint. To train anew, {OTHER_FOLDER}"
            )

    def _say_what_changed(self) -> None:
        words = _words([change for change in self.changes if change.part != "settings"])
        # Our own scripts are no part of the fingerprint, but this hash shows a new release of one.
        saved_hash = self.summary["script_hash"] if self.summary else None
        if not words and saved_hash and not saved_hash.endswith(self.algorithm.script_hash):
            words = f"the code of {self.algorithm.label} has changed"
        if words:
            tqdm.write(
                f"The run goes on, although {words} since {self.folder} was saved. To train with the new "
                "inputs alone, use a new folder."
            )


def how_to_resume(folder: Path, cfg: Config) -> str:
    names = (getattr(cfg, "teacher", None) or "", cfg.logger.baseline or "")
    is_given = any(name.startswith("__main__:") or name.endswith(BUILT) or "<" in name for name in names)
    if is_given or any(
        env.library == "python" or missing_arguments(env) for env in (cfg.env, cfg.evaluation_env)
    ):
        return "the call of sotarl.train that began it"
    trust = " --trust" if needs_trust(cfg.model_dump(mode="json")) else ""
    return f"resume={shlex.quote(str(folder))}{trust}"


def _is_setting(change: Difference, keys: set[str]) -> bool:
    """Whether it is a change to one of these keys or sections."""
    return change.part == "settings" and not keys.isdisjoint({change.name, change.name.split(".")[0]})


def _words(changes: list[Difference]) -> str:
    return "; ".join(dict.fromkeys(change.words for change in changes))
