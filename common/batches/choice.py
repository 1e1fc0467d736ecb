"""The sources of batches that an agent can name in `learns_from`."""

from typing import Any

from sotarl.common.agent import OffPolicyAgent
from sotarl.common.batches.base import Batches, Replay
from sotarl.common.batches.dataset_share import DatasetShareReplay
from sotarl.common.batches.episodes import EpisodeReplay, EpisodeWindows
from sotarl.common.batches.hindsight import HindsightReplay
from sotarl.common.batches.sequences import SequenceReplay
from sotarl.common.batches.transitions import (
    DatasetActions,
    DatasetTransitions,
    TransitionReplay,
    TransitionsWithNextAction,
)
from sotarl.common.config import OffPolicyConfig
from sotarl.common.config.dataset_share import DatasetShareConfig
from sotarl.common.config.limits import check_period
from sotarl.common.datasets.dataset import Dataset
from sotarl.common.envs.steps import Envs
from sotarl.common.errors import UserError

FROM_DATASET = {
    "transitions": DatasetTransitions,
    "episodes": EpisodeWindows,
    "actions": DatasetActions,
    "transitions_with_next_action": TransitionsWithNextAction,
}
FROM_COLLECTING = {"transitions": TransitionReplay, "sequences": SequenceReplay, "episodes": EpisodeReplay}


def make_batches(cfg: Any, agent: OffPolicyAgent, dataset: Dataset | None, envs: Envs | None = None) -> Any:
    """A `Replay` if the run collects, and otherwise any `Batches`. `envs` are the training envs."""
    check_period(cfg, agent.period)
    if isinstance(cfg, OffPolicyConfig) and cfg.relabels_goals:
        return HindsightReplay(cfg, agent, envs)
    kind = batches_type(cfg, type(agent), agent.learns_from)
    if dataset is not None and agent.extra_columns(1, 1):
        raise UserError(
            f"{type(agent).__name__} stores extras with each step, which a dataset does not have. Train it "
            "without one."
        )
    if dataset is not None and not dataset.in_order:
        _refuse_consecutive_rows(cfg, agent)
    if dataset is not None and kind is TransitionReplay and isinstance(cfg, DatasetShareConfig):
        return DatasetShareReplay(cfg, agent, dataset)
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
    named: dict[str, Any] = FROM_COLLECTING if cfg.collects else FROM_DATASET
    base = Replay if cfg.collects else Batches
    kind = named.get(chosen) if isinstance(chosen, str) else chosen
    if not (isinstance(kind, type) and issubclass(kind, base)):
        raise UserError(
            f"{agent_type.__name__}.learns_from is {chosen!r}. Give a subclass of {base.__name__}, or one "
            f"of: {', '.join(named)}."
        )
    return kind
