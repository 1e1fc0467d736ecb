"""Puts together the runs that differ only in their seed."""

import collections
import dataclasses
import functools
import hashlib
import statistics
from pathlib import Path
from typing import Any

from sotarl.common.config.keys import is_within
from sotarl.common.errors import UserError, did_you_mean
from sotarl.report.runs import OfflineEstimate, Run

# These change neither what is learnt nor how it is scored. A preset or budget only names other keys' values.
INCIDENTAL_KEYS = (
    "seed",
    "env.seed",
    "resume",
    "preset",
    "budget",
    "logger",
    "checkpoint",
    "replay_buffer.scratch_dir",
    "replay_buffer.device",
)
# The exceptions in `logger`, which change what a score means.
SCORING_KEYS = ("logger.test_epsilon", "logger.max_test_steps", "logger.test_env", "logger.test_sample")
# These two are not config keys, but tell groups apart as config keys do.
SCRIPT_HASH = "script_hash"
EVALUATION = "evaluation"
SHOWN_HASH_LENGTH = 8
DATA_KEYS = ("replay_buffer.dataset", "replay_buffer.columns")
# The parts of a run's fingerprint that its config does not show. Ignoring one of its keys pools each.
INPUTS = {
    "code": (SCRIPT_HASH,),
    "data": DATA_KEYS,
    "pretrained": (),
    "teacher_weights": ("teacher",),
    "env_contents": ("env.given", "env.name"),
    "variables": ("env.kwargs", "env.wrappers"),
    "spaces": ("env", "data", *DATA_KEYS),
    "test_arguments": ("logger.test_env",),
}

Settings = dict[str, Any]


@dataclasses.dataclass(eq=False)
class Group:
    task: str
    algorithm: str
    settings: Settings  # All that could tell it from another group, without the nulls.
    runs: list[Run]
    script_hash: str | None = None
    label: str = ""  # Unique within the task.
    differences: str = ""  # All that sets it apart, where the label has no room for that.
    published: str = ""

    @functools.cached_property
    def preset(self) -> str:
        presets = (run.config.get("preset") for run in self.runs)
        return next((str(preset) for preset in presets if preset), "")

    @functools.cached_property
    def offline(self) -> bool:
        """Whether a step is an update, not a frame."""
        return not any(key.startswith("collector.") for key in self.runs[0].config)

    @functools.cached_property
    def counted(self) -> list[Run]:
        """One finished run for each seed: a repeat is no new evidence, and would narrow the intervals."""
        last_of_each_seed = {run.seed: run for run in self.runs if run.finished}
        return list(last_of_each_seed.values())

    @property
    def unfinished(self) -> list[Run]:
        return [run for run in self.runs if not run.finished]

    def scored(self, metric: str) -> list[Run]:
        return [run for run in self.counted if run.score(metric) is not None]

    def scores(self, metric: str) -> list[float]:
        finals = (run.score(metric) for run in self.counted)
        return [score for score in finals if score is not None]

    def offline_estimates(self, metric: str) -> dict[Run, OfflineEstimate]:
        """Those of the seeds with no score. If their data or discounts differ, only the most usual kind."""
        unscored = [run for run in self.counted if run.score(metric) is None]
        found = {run: run.offline_estimate for run in unscored if run.offline_estimate}
        usual = statistics.mode(each.scale for each in found.values()) if found else None
        return {run: each for run, each in found.items() if each.scale == usual}


def group_runs(runs: list[Run], ignored: list[str]) -> list[Group]:
    """A run without a config belongs to no group."""
    runs = [run for run in runs if run.config]
    runs.sort(key=lambda run: (str(run.seed).zfill(10), run.folder))
    telling_keys = _telling_keys(runs, ignored)
    defaults = _known_defaults(runs)
    dataset_names = _dataset_names(runs)

    by_settings: dict[tuple, Group] = {}
    for run in runs:
        # A run from before a key existed behaved as that key's default does.
        settings = _settings(defaults[run.algorithm] | run.config, telling_keys, ignored)
        identity = (run.algorithm, frozenset((key, str(value)) for key, value in settings.items()))
        if identity not in by_settings:
            by_settings[identity] = Group(_task(settings, dataset_names), run.algorithm, settings, [])
        by_settings[identity].runs.append(run)

    groups = list(by_settings.values())
    if SCRIPT_HASH not in ignored:
        groups = [part for group in groups for part in _split_by_script(group)]
        _show_differing_hashes(groups)
    for name, keys in INPUTS.items():
        if not any(
            is_within(key, ignored) or is_within(each, [key]) for key in (name, *keys) for each in ignored
        ):
            groups = [part for group in groups for part in _split_by_input(group, name)]
    return groups


def by_task(groups: list[Group]) -> dict[str, list[Group]]:
    tasks = collections.defaultdict(list)
    for group in groups:
        tasks[group.task].append(group)
    return tasks


def _telling_keys(runs: list[Run], ignored: list[str]) -> set[str]:
    """The config keys that split groups."""
    keys = {key for run in runs for key in run.config}
    known = keys | {SCRIPT_HASH, EVALUATION, *SCORING_KEYS, *INPUTS}
    for name in ignored:
        if not any(is_within(key, [name]) for key in known):
            raise UserError(f"--ignore {name}: no run sets that key.{did_you_mean(name, known)}")
    keys = {key for key in keys if is_within(key, SCORING_KEYS) or not is_within(key, INCIDENTAL_KEYS)}
    return {key for key in keys if not is_within(key, ignored)}


def _known_defaults(runs: list[Run]) -> dict[str, Settings]:
    """For each algorithm, the defaults that its runs reveal, unless two runs disagree on one."""
    seen = collections.defaultdict(set)
    for run in runs:
        for key in run.config.keys() & run.keys_at_default:
            seen[run.algorithm, key].add(run.config[key])
    defaults: dict[str, Settings] = collections.defaultdict(dict)
    for (algorithm, key), values in seen.items():
        if len(values) == 1:
            defaults[algorithm][key] = values.pop()
    return defaults


def _settings(config: Settings, telling_keys: set[str], ignored: list[str]) -> Settings:
    settings = {key: value for key, value in config.items() if key in telling_keys and value is not None}
    if "device" in settings:  # A sweep spreads its seeds over the GPUs.
        settings["device"] = str(settings["device"]).partition(":")[0]
    if settings.get("env.library") == "gym":
        settings["env.library"] = "gymnasium"
    if settings.get("env.action_mask") is False:  # A run that obeyed a mask records true.
        del settings["env.action_mask"]
    if EVALUATION not in ignored:
        settings[EVALUATION] = "separate"
        for key, kind in (("logger.num_test_envs", "training env"), ("logger.num_test_episodes", "off")):
            if config.get(key) == 0 and not is_within(key, ignored):
                settings[EVALUATION] = kind
    return settings


def _by_version(runs: list[Run], versions: list[str | None]) -> dict[str | None, list[Run]]:
    """A run with no version stays with the others, unless they have several."""
    by_version = collections.defaultdict(list)
    for run, version in zip(runs, versions, strict=True):
        by_version[version].append(run)
    known = by_version.keys() - {None}
    return by_version if len(known) > 1 else {next(iter(known), None): runs}


def _split_by_script(group: Group) -> list[Group]:
    """The hash is of the text. Where the fingerprint covers a user's script, its comments do not count."""
    hash_of_code = {run.identity.get("code"): run.script_hash for run in group.runs}
    hashes = [
        hash_of_code[run.identity["code"]] if run.is_variant and "code" in run.identity else run.script_hash
        for run in group.runs
    ]
    by_hash = _by_version(group.runs, hashes)
    return [dataclasses.replace(group, runs=runs, script_hash=each) for each, runs in by_hash.items()]


def _split_by_input(group: Group, name: str) -> list[Group]:
    """Where runs differ in it, the input becomes a setting, for the labels."""
    by_input = _by_version(group.runs, [run.identity.get(name) for run in group.runs])
    if len(by_input) == 1:
        return [group]
    key = SCRIPT_HASH if name == "code" else f"input.{name}"
    parts = []
    for text, runs in by_input.items():
        digest = hashlib.sha256(f"{group.script_hash}{text}".encode()).hexdigest()
        shown = digest[:SHOWN_HASH_LENGTH] if text else "unknown"
        parts.append(dataclasses.replace(group, runs=runs, settings=group.settings | {key: shown}))
    return parts


def _show_differing_hashes(groups: list[Group]) -> None:
    """Where a task has several versions of one script, the version becomes a setting, for the labels."""
    hashes = collections.defaultdict(set)
    for group in groups:
        if group.script_hash:
            hashes[group.task, group.algorithm].add(group.script_hash)
    for group in groups:
        if len(hashes[group.task, group.algorithm]) > 1:
            # A run that was resumed with an edited script has each version's hash, joined by "+".
            versions = (group.script_hash or "unknown").split("+")
            shown = "+".join(version[:SHOWN_HASH_LENGTH] for version in versions)
            group.settings = group.settings | {SCRIPT_HASH: shown}


def _dataset_names(runs: list[Run]) -> dict[str, str]:
    """A file's own name, unless another shares it. A Minari id stays whole."""
    datasets = {str(run.config.get("replay_buffer.dataset") or "") for run in runs}
    short = {dataset: Path(dataset).name if Path(dataset).is_absolute() else dataset for dataset in datasets}
    uses = collections.Counter(short.values())
    return {dataset: name if uses[name] == 1 else dataset for dataset, name in short.items()}


def _task(settings: Settings, dataset_names: dict[str, str]) -> str:
    env = f"{settings.get('env.name', '')} {settings.get('env.task', '')}".strip()
    dataset = dataset_names.get(str(settings.get("replay_buffer.dataset", "")), "")
    if env and dataset:
        return f"{env} ({dataset})"
    return env or dataset or "any task"
