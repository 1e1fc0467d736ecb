"""The keys of `hydra.sweeper` in a search. configs/hydra/sweeper/optuna.yaml explains them."""

from typing import Annotated, Any, Literal

import pydantic
from omegaconf import DictConfig, OmegaConf
from pydantic import Field, NonNegativeInt, PositiveInt

from sotarl.common.config.sections import Fraction, Section, Seed
from sotarl.common.errors import UserError, did_you_mean
from sotarl.sweeps.search.runs import Goal

MAX_SEEDS = 1_000


class Sampler(Section):
    name: Literal["tpe", "random"] = "tpe"
    seed: NonNegativeInt | None = 0
    # The trials that TPE draws at random, before it models the scores.
    n_startup_trials: NonNegativeInt = 10


class Options(Goal):
    n_trials: PositiveInt
    n_jobs: PositiveInt
    # A count, or the seeds themselves.
    seeds: Annotated[PositiveInt, Field(le=MAX_SEEDS)] | Annotated[list[Seed], Field(min_length=1)]
    confirm_seeds: Annotated[NonNegativeInt, Field(le=MAX_SEEDS)] | list[Seed]
    max_failure_rate: Fraction
    sampler: Sampler
    params: dict[str, Any] | None


def read_options(sweeper: DictConfig) -> Options:
    values: Any = OmegaConf.to_container(sweeper, resolve=True)
    try:
        return Options(**{key: value for key, value in values.items() if key != "_target_"})
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
    name = ".".join(map(str, problem["loc"][: 2 if problem["loc"][0] == "sampler" else 1]))
    if problem["type"] == "extra_forbidden":
        known = [*Options.model_fields, *(f"sampler.{key}" for key in Sampler.model_fields)]
        raise UserError(
            f"Unknown key 'hydra.sweeper.{name}'.{did_you_mean(name, known)} It takes: {', '.join(known)}."
        )
    reason = problem["msg"].replace("Input", "It", 1)
    if name.endswith("seeds"):
        reason = f"Give a count of up to {MAX_SEEDS:,}, or a list of seeds such as [4,5,6]"
    raise UserError(f"hydra.sweeper.{name}={problem['input']} is not allowed. {reason}.")


def seeds_from(first: int, count_or_seeds: int | list[int]) -> list[int]:
    if isinstance(count_or_seeds, int):
        return [(first + offset) % 2**32 for offset in range(count_or_seeds)]
    return list(dict.fromkeys(count_or_seeds))
