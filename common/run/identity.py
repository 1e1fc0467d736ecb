"""The fingerprint of a run's inputs. Every way back into a run folder compares it first."""

import dataclasses
from typing import Any, NamedTuple, Self

from sotarl.common.config import Config, EnvConfig
from sotarl.common.config.keys import flatten
from sotarl.common.datasets.dataset import Dataset
from sotarl.common.envs.arguments import VARIABLE, digest_of, is_same_value, resolved
from sotarl.common.run.algorithm import Algorithm
from sotarl.common.run.own_code import MAIN, agent_modules, algorithm_code, env_code
from sotarl.common.run.request import RunRequest
from sotarl.common.spec import Spec

# The stored parts of a fingerprint, with the words for a change in one of their entries.
PARTS = {
    "code": "the code of {name} has changed",
    "env_code": "the env's code in {name} has changed",
    "env_in_main": "the env's code in your script or notebook has changed",
    "arguments": "{name} was {before} and is now {now}",
    "env_contents": "the env's {name} has changed",
    "variables": "an environment variable that env.{name} reads has changed",
    "test_code": "the test env's code in {name} has changed",
    "test_arguments": "the test env's {name} has changed",
    "teacher_code": "the teacher's code in {name} has changed",
    "teacher_in_main": "the teacher in your script or notebook has changed",
    "teacher_weights": "the teacher's weights have changed",
    "data": "the dataset has changed",
    "pretrained": "the weights that pretrained= names have changed",
}

Parts = dict[str, dict[str, Any]]


class Difference(NamedTuple):
    # One of `PARTS`, or "settings" or "spaces".
    part: str
    name: str
    words: str


@dataclasses.dataclass(frozen=True)
class Identity:
    cfg: Config
    # Digests by name, for summary.json and the checkpoint. A part that is not known is left out.
    parts: Parts
    spec: Spec | None = None

    @classmethod
    def of(cls, algorithm: Algorithm, cfg: Config, request: RunRequest) -> Self:
        """All that is known before an env or a dataset is opened."""
        parts: Parts = {"code": algorithm_code(algorithm, cfg.network)}
        if variables := _variables(cfg.env):
            parts["variables"] = variables
        if request.env or cfg.env.library != "python":
            code = env_code(cfg.env, request.env, request.main_source)
            if MAIN in code:
                parts["env_in_main"] = {MAIN: code.pop(MAIN)}
            # A file that also defines the agent or the encoder counts as theirs.
            theirs = agent_modules(algorithm, cfg.network)
            parts["env_code"] = {name: digest for name, digest in code.items() if name not in theirs}
        if request.env:
            parts["arguments"], parts["env_contents"] = request.env.observe()
        if cfg.logger.test_env and (request.test_env or cfg.evaluation_env.library != "python"):
            code = parts["test_code"] = env_code(cfg.evaluation_env, request.test_env, request.main_source)
            in_main = {"code in your script or notebook": code.pop(MAIN)} if MAIN in code else {}
            arguments, contents = request.test_env.observe() if request.test_env else ({}, {})
            parts["test_arguments"] = in_main | arguments | contents | _variables(cfg.evaluation_env)
        if teacher := getattr(cfg, "teacher", None):
            from sotarl.common.run.teacher import teacher_parts

            parts |= teacher_parts(teacher, request)
        return cls(cfg, parts)

    def with_parts(self, parts: Parts) -> Self:
        return dataclasses.replace(self, parts=self.parts | parts)

    def with_opened(self, spec: Spec | None, dataset: Dataset | None) -> Self:
        # An example dataset does not count, as another CPU may make it with other rounding.
        parts = {"data": {"rows": dataset.fingerprint if dataset and self.cfg.dataset_name else None}}
        if dataset and dataset.held_out:
            parts["held_out"] = {"episodes": digest_of(dataset.held_out)}
        if spec is not None:  # For reports, which do not read the spec itself.
            parts["spaces"] = {"spec": digest_of(spec.model_dump(exclude_defaults=True))}
        return dataclasses.replace(self, parts=self.parts | parts, spec=spec)

    def differences(self, now: Self) -> list[Difference]:
        """What has changed from this to `now`, in the parts that both know."""
        before, after = (each.parts | {"settings": each._settings()} for each in (self, now))
        # A file that has moved is the same input. Its content is compared.
        if self.cfg.dataset_name and now.cfg.dataset_name and "data" in before:
            after["settings"]["replay_buffer.dataset"] = before["settings"]["replay_buffer.dataset"]
        if None in (self.cfg.env.action_mask, now.cfg.env.action_mask):  # The spaces say what that came to.
            after["settings"]["env.action_mask"] = before["settings"]["env.action_mask"]
        for key, part in ("pretrained", "pretrained"), ("teacher", "teacher_weights"):
            if part in before and before[part] == after.get(part):
                after["settings"][key] = before["settings"][key]

        found = []
        for part, words in ({"settings": PARTS["arguments"]} | PARTS).items():
            for name in before[part] | after[part] if part in before and part in after else ():
                old, new = before[part].get(name), after[part].get(name)
                if not is_same_value(old, new):
                    found.append(Difference(part, name, words.format(name=name, before=old, now=new)))
        if self.spec and now.spec and (words := changed_spaces(self.spec, now.spec, now.cfg)):
            found.append(Difference("spaces", "spec", words))
        return found

    def _settings(self) -> dict[str, Any]:
        return flatten(self.cfg.model_dump(mode="json"))


def changed_spaces(saved: Spec, now: Spec, cfg: Config) -> str:
    """How they differ, in words. It is empty if they do not."""
    sentences = " ".join(saved.differences(now)).removesuffix(".")
    source = cfg.env.name or "the dataset"
    return sentences and (
        f"the spaces of {source} differ from those that the saved networks were trained with. {sentences}"
    )


def _variables(cfg: EnvConfig) -> dict[str, str]:
    """Digests of the env's arguments as they are resolved, if any reads an environment variable."""
    if VARIABLE not in str([cfg.kwargs, cfg.wrappers]):
        return {}
    values = resolved(cfg)
    return {"kwargs": digest_of(values.kwargs), "wrappers": digest_of(values.wrappers)}
