"""The fingerprint of a run's inputs. Every way back into a run folder compares it first."""

import dataclasses
from typing import Any, NamedTuple, Self

from sotarl.common.config import Config, EnvConfig
from sotarl.common.config.validation import flatten
from sotarl.common.datasets.dataset import Dataset
from sotarl.common.envs.arguments import VARIABLE, digest_of, is_same_value, resolved
from sotarl.common.run.algorithm import Algorithm
from sotarl.common.run.own_code import MAIN, agent_modules, algorithm_code, env_code
from sotarl.common.run.request import RunRequest
from sotarl.common.spec import Spec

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
# Each stored part, with the words for a change in one of its entries.
PARTS = {
    "code": "the code of {name} has changed",
    "env_code": "the env's code in {name} has changed",
    "test_code": "the test env's code in {name} has changed",
    "arguments": "{name} was {before} and is now {now}",
    "env_contents": "the env's {name} has changed",
    "test_arguments": "the test env's {name} has changed",
    "variables": "an environment variable that env.{name} reads has changed",
    "data": "the dataset has changed",
    "pretrained": "the weights that pretrained= names have changed",
}

Parts = dict[str, dict[str, Any]]


class Difference(NamedTuple):
    # One of `PARTS`, or "settings" or "spaces".
    part: str
    name: str
    words: str

    @property
    def changes_scores(self) -> bool:
        """Whether evaluations from before it are on another task."""
        return self.name in EVALUATION_KEYS or self.part not in ("settings", "code", "pretrained")


@dataclasses.dataclass(frozen=True)
class Identity:
    """What is not known is left out, and is not compared: an older run has few parts."""

    cfg: Config
    # Digests by name, for summary.json and the checkpoint. Those hold the config and the spaces already.
    parts: Parts
    spec: Spec | None = None

    @classmethod
    def of(cls, algorithm: Algorithm, cfg: Config, request: RunRequest) -> Self:
        """All that is known before an env or a dataset is opened."""
        parts: Parts = {"code": algorithm_code(algorithm, cfg.network), "variables": _variables(cfg.env)}
        if request.env or cfg.env.library != "python":
            code = env_code(cfg.env, request.env, request.main_source)
            # A file that defines the agent or the encoder too counts as theirs.
            theirs = set(agent_modules(algorithm, cfg.network)) - {MAIN}
            parts["env_code"] = {name: digest for name, digest in code.items() if name not in theirs}
        if request.env:
            parts["arguments"], parts["env_contents"] = request.env.observe()
        if not cfg.logger.test_env:
            return cls(cfg, parts)
        if request.test_env or cfg.evaluation_env.library != "python":
            parts["test_code"] = env_code(cfg.evaluation_env, request.test_env, request.main_source)
            arguments, contents = request.test_env.observe() if request.test_env else ({}, {})
            parts["test_arguments"] = arguments | contents | _variables(cfg.evaluation_env)
        return cls(cfg, parts)

    def with_parts(self, **parts: dict[str, Any]) -> Self:
        return dataclasses.replace(self, parts=self.parts | parts)

    def with_opened(self, spec: Spec | None, dataset: Dataset | None) -> Self:
        # An example dataset does not count, as another CPU may make it with other rounding.
        parts = {"data": {"rows": dataset.fingerprint if dataset and self.cfg.dataset_name else None}}
        if spec is not None:
            parts["spaces"] = {"spec": digest_of(spec.model_dump(exclude_defaults=True))}
        return dataclasses.replace(self, parts=self.parts | parts, spec=spec)

    def differences(self, now: Self) -> list[Difference]:
        """What has changed from this to `now`, in words."""
        found = self._changed_settings(now)
        for part, words in PARTS.items():
            if part in self.parts and part in now.parts:
                for name in self.parts[part] | now.parts[part]:
                    old, new = self.parts[part].get(name), now.parts[part].get(name)
                    # A value that is only now read from a variable was compared as a setting.
                    if not is_same_value(old, new) and (part != "variables" or (old and new)):
                        shown = "your script or notebook" if name == MAIN else name
                        found.append(Difference(part, name, words.format(name=shown, before=old, now=new)))
        if self.spec and now.spec and (sentences := self.spec.differences(now.spec)):
            words = (
                f"the spaces of {now.cfg.env.name or 'the dataset'} differ from those that the saved "
                f"networks were trained with. {' '.join(sentences).removesuffix('.')}"
            )
            found.append(Difference("spaces", "spec", words))
        return found

    def _changed_settings(self, now: Self) -> list[Difference]:
        before, after = (flatten(each.cfg.model_dump(mode="json")) for each in (self, now))
        changed = [key for key in after if not is_same_value(before[key], after[key])]
        if None in (self.cfg.env.action_mask, now.cfg.env.action_mask):  # The spaces say what it came to.
            changed = [key for key in changed if key != "env.action_mask"]
        # A file that has moved is the same input. Its content is compared.
        if self.cfg.dataset_name and now.cfg.dataset_name and "data" in self.parts:
            changed = [key for key in changed if key != "replay_buffer.dataset"]
        if "pretrained" in self.parts and self.parts["pretrained"] == now.parts.get("pretrained"):
            changed = [key for key in changed if key != "pretrained"]
        return [
            Difference("settings", key, f"{key} was {before[key]} and is now {after[key]}") for key in changed
        ]


def _variables(cfg: EnvConfig) -> dict[str, str]:
    values = resolved(cfg)
    keys = [key for key in ("kwargs", "wrappers") if VARIABLE in str(getattr(cfg, key))]
    return {key: digest_of(getattr(values, key)) for key in keys}
