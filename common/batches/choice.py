"""The sources of batches that an agent can name in `learns_from`."""

import pkgutil
from typing import Any

from sotarl.common.acting import extra_columns
from sotarl.common.agent import OffPolicyAgent
from sotarl.common.batches.base import Batches, Replay
from sotarl.common.batches.transitions import TransitionReplay
from sotarl.common.config import OffPolicyConfig
from sotarl.common.config.limits import check_period
from sotarl.common.datasets.dataset import Dataset
from sotarl.common.envs.steps import Envs
from sotarl.common.errors import UserError

# Each class is named by its module in this folder, so that a run imports only its own.
FROM_DATASET = {
    "transitions": "transitions:DatasetTransitions",
    "episodes": "episodes:EpisodeWindows",
    "actions": "demonstrations:Demonstrations",
    "transitions_with_next_action": "transitions:TransitionsWithNextAction",
}
FROM_COLLECTING = {
    "transitions": "transitions:TransitionReplay",
    "sequences": "sequences:SequenceReplay",
    "episodes": "episodes:EpisodeReplay",
}


def make_batches(cfg: Any, agent: OffPolicyAgent, dataset: Dataset | None, envs: Envs | None = None) -> Any:
    """A `Replay` if the run collects, and otherwise any `Batches`. `envs` are the training envs."""
    check_period(cfg, agent.period)
    if isinstance(cfg, OffPolicyConfig) and cfg.relabels_goals:
        return _load("hindsight:HindsightReplay")(cfg, agent, envs)
    kind = batches_type(cfg, type(agent), agent.learns_from)
    if dataset is not None and extra_columns(agent, 1, 1):
        raise UserError(
            f"{type(agent).__name__} stores extras with each step, which a dataset does not have. Train it "
            "without one."
        )
    if dataset is not None and not dataset.in_order:
        _refuse_consecutive_rows(cfg, agent)
    if dataset is not None and kind is TransitionReplay and hasattr(cfg, "dataset_rows"):
        return _load("dataset_share:DatasetShareReplay")(cfg, agent, dataset)
    return kind(cfg, agent, dataset)  # type: ignore[call-arg]


def _refuse_consecutive_rows(cfg: Any, agent: OffPolicyAgent) -> None:
    problem = "consecutive steps, but most rows of the dataset do not lead to the following one"
    fix = "Sort the rows by episode, and then by time"
    if agent.learns_from in ("episodes", "sequences"):
        raise UserError(f"{type(agent).__name__} learns from {problem}. {fix}.")
    if (n_step := getattr(cfg.replay_buffer, "n_step", 1)) > 1:
        raise UserError(f"replay_buffer.n_step={n_step} needs {problem}. {fix}, or set it to 1.")


def batches_type(cfg: Any, agent_type: type, chosen: str | type) -> type[Batches]:
    """`chosen` is the agent's `learns_from`."""
    named = FROM_COLLECTING if cfg.collects else FROM_DATASET
    base = Replay if cfg.collects else Batches
    kind = _load(named[chosen]) if isinstance(chosen, str) and chosen in named else chosen
    if not (isinstance(kind, type) and issubclass(kind, base)):
        raise UserError(
            f"{agent_type.__name__}.learns_from is {chosen!r}. Give a subclass of {base.__name__}, or one "
            f"of: {', '.join(named)}."
        )
    return kind


def _load(name: str) -> Any:
    return pkgutil.resolve_name(f"{__package__}.{name}")
