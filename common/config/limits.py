"""Upper limits on counts, set well above real use. docs/configuration.md lists them.

They catch a mistyped number at once. Whether allowed sizes fit in memory is for common/run/memory.py.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from sotarl.common.config.base import Config
from sotarl.common.config.offline import EpisodicConfig
from sotarl.common.config.online import OnPolicyConfig
from sotarl.common.config.sections import NetworkConfig
from sotarl.common.errors import UserError
from sotarl.common.spec import Spec

SHARED_KEY_LIMITS: dict[str, float] = {
    "threads": 1_024,
    "env.image_size": 4_096,
    "env.frame_skip": 10_000,
    "env.frame_stack": 1_024,
    "collector.env_per_collector": 524_288,
    "collector.frames_per_batch": 100_000_000,
    "replay_buffer.size": 2**31 - 1,
    "replay_buffer.num_episodes": 2**31 - 1,
    "replay_buffer.n_step": 10_000,
    "replay_buffer.example_frames": 5_000_000,
    "optim.batch_size": 20_000_000,
    "optim.utd_ratio": 10_000,
    "optim.updates_per_episode": 100_000,
    "logger.num_test_episodes": 524_288,
    "logger.num_test_envs": 524_288,
    "logger.log_iter": math.inf,
    "logger.eval_iter": math.inf,
    "checkpoint.interval": math.inf,
}
# A key with one of these words in its name is a budget, an interval or a seed, so it takes no memory.
STEP_WORDS = frozenset(
    {"frames", "steps", "interval", "every", "period", "freq", "delay", "warmup", "patience", "seed"}
)
MAX_STEPS = 2**63 - 1
MAX_WHOLE_NUMBER = 10_000_000
MAX_LIST_LENGTH = 2_048
MAX_WORKER_PROCESSES = 1_024
# A run cannot log, save or stop during a round of updates.
MAX_UPDATES_IN_A_ROUND = 1_000_000
# A short trial may be shorter than one round of periodic updates, or one rollout, of up to these sizes.
MAX_UPDATES_OVER_BUDGET = 10_000
MAX_ROLLOUT_STEPS_OVER_BUDGET = 100_000
MAX_ACTION_CHOICES = 10_000_000
MAX_OBSERVATION_VALUES = 100_000_000


class Setting(NamedTuple):
    key: str
    value: Any
    field: FieldInfo

    @property
    def whole_numbers(self) -> list[int]:
        items = self.value if isinstance(self.value, list | tuple) else [self.value]
        return [item for item in items if type(item) is int]

    @property
    def counts_steps(self) -> bool:
        name = self.key.rpartition(".")[2]
        return self.key not in SHARED_KEY_LIMITS and not STEP_WORDS.isdisjoint(name.split("_"))

    @property
    def has_own_limit(self) -> bool:
        """Whether its class gives it an upper bound, as with `Field(le=100)`."""
        return any(hasattr(rule, "le") or hasattr(rule, "lt") for rule in self.field.metadata)


def whole_numbers(value: Any) -> list[int]:
    items = value if isinstance(value, list | tuple) else [value]
    return [item for item in items if type(item) is int]


def settings_of(section: BaseModel, prefix: str = "") -> Iterator[Setting]:
    for name, field in type(section).model_fields.items():
        value = getattr(section, name)
        if isinstance(value, BaseModel):
            yield from settings_of(value, f"{prefix}{name}.")
        else:
            yield Setting(prefix + name, value, field)


def check_limits(cfg: Config) -> None:
    settings = list(settings_of(cfg))
    for setting in settings:
        _check_setting(setting, cfg.total_steps)
    for key, value in cfg.logger.test_env.items():
        limit = SHARED_KEY_LIMITS.get(f"env.{key}")
        if limit is not None and value is not None:
            _check(f"logger.test_env.{key}", getattr(cfg.evaluation_env, key), limit)
    values = {setting.key: setting.value for setting in settings}
    _check_worker_processes(values)
    _check_round_of_updates(cfg, values)
    if isinstance(cfg, OnPolicyConfig):
        _check_rollout(cfg)


def check_period(cfg: Config, period: int | None) -> None:
    """An agent's periodic updates run `period` times in a row, however short the run is."""
    limit = min(max(round(cfg.planned_updates), MAX_UPDATES_OVER_BUDGET), MAX_UPDATES_IN_A_ROUND)
    if period and period > limit:
        keys = [each.key for each in settings_of(cfg) if each.counts_steps and each.value == period]
        raise UserError(
            f"The agent would make {period:,} periodic updates in a row, and the limit is {limit:,} in a run "
            f"of {cfg.planned_updates:,.0f} updates. Lower {' or '.join(keys) or 'its period'}."
        )


def check_spaces(spec: Spec) -> None:
    """Comes before any array is made for these spaces."""
    choices = 0 if spec.action.kind == "continuous" else sum(spec.action.counts)
    if choices > MAX_ACTION_CHOICES:
        raise UserError(
            f"The action space has {choices:,} choices, and the limit is {MAX_ACTION_CHOICES:,}. A network "
            "has an output for each. Split the action into a MultiDiscrete space, or give it fewer choices."
        )
    values = sum(math.prod(part.encoded_shape) for part in spec.observation.parts)
    if values > MAX_OBSERVATION_VALUES:
        raise UserError(
            f"An observation has {values:,} values, and the limit is {MAX_OBSERVATION_VALUES:,}. A Discrete "
            "space takes one value for each of its choices, so give a large one as a Box of features. "
            "For images, lower env.image_size or env.frame_stack."
        )


def _check_setting(setting: Setting, total_steps: int) -> None:
    key = setting.key
    numbers = setting.whole_numbers
    if len(numbers) > MAX_LIST_LENGTH:
        raise UserError(
            f"{key} has {len(numbers):,} entries, and the limit is {MAX_LIST_LENGTH:,}. Shorten it."
        )
    if setting.has_own_limit or setting.value is None:
        return
    if key in SHARED_KEY_LIMITS:
        _check(key, setting.value, SHARED_KEY_LIMITS[key])
    elif setting.counts_steps:
        _check(key, max(numbers, default=0), MAX_STEPS)
    elif numbers and setting.value != setting.field.default:
        # A number within the budget may count steps, whatever its name.
        could_be_steps = not key.startswith("network.")
        limit = max(MAX_WHOLE_NUMBER, total_steps) if could_be_steps else MAX_WHOLE_NUMBER
        advice = " A key of your own can state another limit in its config class, with Field(le=...)."
        is_shared = key.removeprefix("network.") in NetworkConfig.model_fields
        _check(key, max(numbers), limit, "" if is_shared else advice)


def _check(key: str, value: float, limit: float, advice: str = "") -> None:
    if value > limit:
        shown = f"{value:,}".removesuffix(".0")
        raise UserError(f"{key} is too large: it has {shown}, and the limit is {limit:,}. Lower it.{advice}")


def _check_worker_processes(values: dict[str, Any]) -> None:
    envs = values.get("collector.env_per_collector", 1)
    # Without that key, there is a process for each core.
    processes = math.ceil(envs / (values.get("collector.envs_per_worker") or envs))
    if values.get("collector.mode") == "parallel" and processes > MAX_WORKER_PROCESSES:
        raise UserError(
            f"collector.mode=parallel would start {processes:,} processes, and the limit is "
            f"{MAX_WORKER_PROCESSES:,}. Raise collector.envs_per_worker, or use fewer envs."
        )


def _check_rollout(cfg: OnPolicyConfig) -> None:
    """A run cannot stop during a rollout either, and it rounds its budget up to a whole one."""
    limit = max(cfg.total_steps, MAX_ROLLOUT_STEPS_OVER_BUDGET * cfg.env_count)
    advice = f" The whole run has collector.total_frames={cfg.total_steps:,}."
    _check("collector.frames_per_batch", cfg.collector.frames_per_batch, limit, advice)


def _check_round_of_updates(cfg: Config, values: dict[str, Any]) -> None:
    if isinstance(cfg, EpisodicConfig):
        key = "optim.updates_per_episode times collector.env_per_collector"  # All envs may end at once.
        _check(key, cfg.optim.updates_per_episode * cfg.env_count, MAX_UPDATES_IN_A_ROUND)
    frames = values.get("collector.frames_per_batch")
    if frames is None:
        return
    if "optim.utd_ratio" in values:
        updates = frames * values["optim.utd_ratio"]
        advice = "Lower optim.utd_ratio or collector.frames_per_batch."
    else:
        updates = frames * cfg.planned_updates / max(cfg.total_steps, 1)
        keys = [key for key, value in values.items() if key.startswith("optim.") and type(value) is int]
        advice = f"Lower collector.frames_per_batch, or make fewer updates with {' or '.join(keys)}."
    if round(updates) > MAX_UPDATES_IN_A_ROUND:
        raise UserError(
            f"Each batch of {frames:,} frames would be followed by {updates:,.0f} updates, and the limit is "
            f"{MAX_UPDATES_IN_A_ROUND:,}. {advice}"
        )
