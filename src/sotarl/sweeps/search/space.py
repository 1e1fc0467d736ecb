"""Sorts a search's overrides into what is fixed, what is chosen, and the seeds and tasks to average over."""

import dataclasses
import itertools
import math
from collections.abc import Collection, Iterable
from typing import Any, Self

from hydra.core.override_parser.types import Override
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from sotarl.common.config import Config
from sotarl.common.errors import UserError
from sotarl.settings.overrides import for_hydra, parse
from sotarl.settings.torchrl import our_names
from sotarl.sweeps.search.race import Settings

SEED_KEYS = ("env.seed", "seed")
TASK_KEYS = ("env.name", "env.task", "replay_buffer.dataset")
MAX_VALUES = 10_000

Space = dict[str, BaseDistribution]


@dataclasses.dataclass
class Layout:
    """Keys are as Hydra takes them, with any `+`."""

    space: Space = dataclasses.field(default_factory=dict)
    fixed: list[str] = dataclasses.field(default_factory=list)
    # The overrides of each task, by its name. With no list of tasks there is one, with no name.
    tasks: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    # The overrides that list the tasks.
    task_lists: list[str] = dataclasses.field(default_factory=list)
    # Empty if none are listed.
    seeds: list[int] = dataclasses.field(default_factory=list)

    @classmethod
    def of(
        cls, params: dict[str, Any], typed: list[str], config_type: type[Config], in_yaml: Collection[str]
    ) -> Self:
        """A typed key wins over the same one in `params`, where null takes a key out."""
        typed_keys = our_names([_parsed(word).key_or_group for word in typed], config_type)
        ranges = [
            for_hydra(f"{key}={value}", config_type, in_yaml, sweeping=True)
            for key, value in params.items()
            if value is not None and typed_keys.isdisjoint(our_names([key.lstrip("+")], config_type))
        ]
        layout = cls()
        task_choices = {}
        last_of_each = {_parsed(word).key_or_group: word for word in [*ranges, *typed]}
        for key, word in last_of_each.items():
            override = _parsed(word)
            (name,) = our_names([key], config_type)
            if not override.is_sweep_override():
                layout.fixed.append(word)
            elif name in SEED_KEYS:
                layout.seeds = _seeds(override)
            elif name in TASK_KEYS:
                task_choices[name] = [f"{override.get_key_element()}={text}" for text in _listed(override)]
                layout.task_lists.append(word)
            else:
                layout.space[override.get_key_element()] = _distribution(override)
        for words in itertools.product(*(task_choices[key] for key in sorted(task_choices))):
            layout.tasks["-".join(str(_parsed(word).value()) for word in words)] = list(words)
        if not layout.space:
            raise UserError(
                "There is nothing to search. Give search=<algorithm>, or a range such as "
                "'optim.lr=tag(log,interval(1e-4,1e-2))'. Seeds and tasks are averaged over, never chosen."
            )
        return layout

    def overrides(self, settings: Settings, task: Iterable[str], seed: int | None) -> list[str]:
        """With `seed=None`, the seed stays as it is configured."""
        chosen = [f"{key}={value}" for key, value in settings.items()]
        if seed is None:
            return [*chosen, *self.fixed, *task]
        fixed = [word for word in self.fixed if word.lstrip("+").partition("=")[0] not in SEED_KEYS]
        return [*chosen, *fixed, *task, f"++seed={seed}"]

    def corner(self, end: int) -> Settings:
        """The first values of the ranges for 0, and the last for -1."""
        return {key: ends_of(distribution)[end] for key, distribution in self.space.items()}


def ends_of(distribution: Any) -> tuple[Any, ...]:
    if isinstance(distribution, CategoricalDistribution):
        return tuple(distribution.choices)
    return distribution.low, distribution.high


def value_of(chosen: Any) -> Any:
    """A choice is held as Hydra's text for it, as Optuna takes no lists."""
    override = parse(f"key={chosen}")
    return override.value() if override else None


def _parsed(word: str) -> Override:
    if override := parse(word):
        return override
    raise UserError(f"Could not read {word}. Write a range as interval(0.1,1), range(1,5) or choice(a,b).")


def _listed(override: Override) -> list[str]:
    if override.is_interval_sweep():
        raise UserError(f"A search averages over {override.key_or_group}, so list its values.")
    texts = list(itertools.islice(override.sweep_string_iterator(), MAX_VALUES + 1))
    if not 0 < len(texts) <= MAX_VALUES:
        raise UserError(f"{override.input_line} must list from 1 to {MAX_VALUES:,} values.")
    return list(dict.fromkeys(texts))


def _seeds(override: Override) -> list[int]:
    texts = _listed(override)
    if not all(text.isdecimal() and int(text) < 2**32 for text in texts):
        raise UserError(
            f"{override.input_line} is not allowed. A seed is a whole number from 0 to 2**32 - 1."
        )
    return [int(text) for text in texts]


def _distribution(override: Override) -> BaseDistribution:
    sweep: Any = override.value()
    numbers: dict[str, Any]
    if override.is_interval_sweep():
        numbers = {"low": sweep.start, "high": sweep.end}
    elif override.is_range_sweep() and not sweep.shuffle:
        numbers = {"low": sweep.start, "high": sweep.stop, "step": sweep.step}
    else:
        return CategoricalDistribution(_listed(override))
    kind = IntDistribution if all(isinstance(each, int) for each in numbers.values()) else FloatDistribution
    try:
        if not all(map(math.isfinite, numbers.values())):
            raise ValueError("Its ends must be finite.")
        return kind(**numbers, log="log" in sweep.tags and "step" not in numbers)
    except ValueError as error:
        raise UserError(f"{override.input_line} cannot be searched. {error}") from None
