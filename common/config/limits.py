"""The limits that no one field can state, set well above real use. docs/configuration.md lists them all.

They catch a mistyped number at once. Whether allowed sizes fit in memory is for common/run/memory.py.
"""

import math
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from sotarl.common.config.base import Config
from sotarl.common.config.offline import EpisodicConfig
from sotarl.common.config.online import OnPolicyConfig
from sotarl.common.errors import UserError
from sotarl.common.spec import Spec

ENV_LIMITS = {"image_size": 4_096, "frame_skip": 10_000, "frame_stack": 1_024}
# For a whole number whose field has no upper bound. Any but these three keys may end up in a tensor.
UNLIMITED_KEYS = ("logger.log_iter", "logger.eval_iter", "checkpoint.interval")
MAX_WHOLE_NUMBER = 2**63 - 1
MAX_NETWORK_SIZE = 10_000_000
MAX_LIST_LENGTH = 2_048
MAX_WORKER_PROCESSES = 1_024
# A run cannot log, save or stop during a round of updates.
MAX_UPDATES_IN_A_ROUND = 1_000_000
# A short trial may be shorter than one round of periodic updates, or one rollout, of up to these sizes.
MAX_UPDATES_OVER_BUDGET = 10_000
MAX_ROLLOUT_STEPS_OVER_BUDGET = 100_000
MAX_ACTION_CHOICES = 10_000_000
MAX_OBSERVATION_VALUES = 100_000_000


def whole_numbers(value: Any) -> list[int]:
    items = value if isinstance(value, list | tuple) else [value]
    return [item for item in items if type(item) is int]


def settings_of(section: BaseModel, prefix: str = "") -> Iterator[tuple[str, Any, FieldInfo]]:
    """Each dotted key, with its value and its field."""
    for name, field in type(section).model_fields.items():
        value = getattr(section, name)
        if isinstance(value, BaseModel):
            yield from settings_of(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value, field


def too_large(key: str, value: float, limit: float) -> str:
    value_text, limit_text = (f"{number:,}".removesuffix(".0") for number in (value, limit))
    return f"{key} is too large: it has {value_text}, and the limit is {limit_text}. Lower it."


def check_limits(cfg: Config) -> None:
    for section, env in (("env", cfg.env), ("logger.test_env", cfg.evaluation_env)):
        for name, limit in ENV_LIMITS.items():
            _check(f"{section}.{name}", getattr(env, name) or 0, limit)
    values = {}
    for key, value, field in settings_of(cfg):
        _check_whole_numbers(key, value, field)
        values[key] = value
    if cfg.collects:
        _check_collecting(cfg, values)


def check_period(cfg: Config, period: int | None) -> None:
    """An agent's periodic updates run `period` times in a row, however short the run is."""
    limit = min(max(round(cfg.planned_updates), MAX_UPDATES_OVER_BUDGET), MAX_UPDATES_IN_A_ROUND)
    if period and period > limit:
        keys = [
            key
            for key, value, _ in settings_of(cfg)
            if key.startswith(("optim.", "loss.")) and value == period
        ]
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


def _check_whole_numbers(key: str, value: Any, field: FieldInfo) -> None:
    numbers = whole_numbers(value)
    if len(numbers) > MAX_LIST_LENGTH:
        raise UserError(
            f"{key} has {len(numbers):,} entries, and the limit is {MAX_LIST_LENGTH:,}. Shorten it."
        )
    has_own_bound = any(hasattr(rule, "le") or hasattr(rule, "lt") for rule in field.metadata)
    if numbers and not has_own_bound and value != field.default and key not in UNLIMITED_KEYS:
        limit = MAX_NETWORK_SIZE if key.startswith("network.") else MAX_WHOLE_NUMBER
        _check(key, max(numbers), limit, " A key of your own can state another limit, with Field(le=...).")


def _check(key: str, value: float, limit: float, advice: str = "") -> None:
    if value > limit:
        raise UserError(too_large(key, value, limit) + advice)


def _check_collecting(cfg: Any, values: dict[str, Any]) -> None:
    # Without that key, there is a process for each core.
    processes = math.ceil(cfg.env_count / (cfg.collector.envs_per_worker or cfg.env_count))
    if cfg.collector.mode == "parallel" and processes > MAX_WORKER_PROCESSES:
        raise UserError(
            f"collector.mode=parallel would start {processes:,} processes, and the limit is "
            f"{MAX_WORKER_PROCESSES:,}. Raise collector.envs_per_worker, or use fewer envs."
        )
    if isinstance(cfg, EpisodicConfig):
        key = "optim.updates_per_episode times collector.env_per_collector"  # All envs may end at once.
        _check(key, cfg.optim.updates_per_episode * cfg.env_count, MAX_UPDATES_IN_A_ROUND)
    if (frames := values.get("collector.frames_per_batch")) is None:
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
    if isinstance(cfg, OnPolicyConfig):
        # A run cannot stop during a rollout either, and it rounds its budget up to a whole one.
        limit = max(cfg.total_steps, MAX_ROLLOUT_STEPS_OVER_BUDGET * cfg.env_count)
        advice = f" The whole run has collector.total_frames={cfg.total_steps:,}."
        _check("collector.frames_per_batch", frames, limit, advice)
