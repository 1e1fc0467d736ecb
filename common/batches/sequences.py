"""Runs of consecutive steps for a recurrent model. They may cross from one episode into the next."""

from collections.abc import Sequence
from typing import Any

import torch
from tensordict import TensorDict
from torch import Tensor

from sotarl.common.acting import extra_columns
from sotarl.common.agent import Agent
from sotarl.common.batches.transitions import BufferReplay
from sotarl.common.datasets.dataset import Dataset
from sotarl.common.spec import ObservationSpec, TransitionArrays


class SequenceReplay(BufferReplay):
    """A batch is [length, B]. Each step holds an `observation`, and how it was reached.

    That is the `action` before it, that action's `reward`, and whether it `terminated` the episode.
    Where `first` is true nothing leads up to the observation, and the other three are zero.
    An extra is that of the same action, under its plain name, and means nothing where `first` is true.
    """

    @classmethod
    def observation_copies(cls, observation: ObservationSpec) -> float:
        has_images = observation.image_shape is not None
        return 1 / observation.frame_stack if has_images else super().observation_copies(observation)

    def __init__(self, cfg: Any, agent: Agent, dataset: Dataset | None) -> None:
        self.extra_keys = list(extra_columns(agent, 1, 1))
        images = agent.spec.observation.image_shape is not None
        super().__init__(cfg, agent, dataset, slice_length=cfg.optim.sequence_length - 1, share_frames=images)

    def rows(self, transitions: TransitionArrays) -> TransitionArrays:
        # The buffer's slices stop at `done`. Short episodes would never be sampled, and endings seldom.
        done = transitions["next", "done"]
        return transitions | {"ended": done, ("next", "done"): done & False}

    def sample(self) -> TensorDict:
        batch = as_steps(self.buffer.sample(), self.extra_keys)
        batch["observation"] = self.normalizer(batch["observation"])
        batch["reward"] = self.normalizer.reward(batch["reward"])
        return batch


def as_steps(rows: TensorDict, extra_keys: Sequence[Any] = ()) -> TensorDict:
    """[B, T] transitions as [T + 1, B] steps. A new episode's first observation takes a step of its own."""
    count, length = rows.shape
    ended = rows["ended"].squeeze(-1)
    starts = torch.cat([torch.ones_like(ended[:, :1]), ended[:, :-1]], 1)
    # The step that holds each row's next observation.
    places = torch.arange(length, device=ended.device) + starts.cumsum(1)
    steps = torch.arange(length + 1, device=ended.device)[:, None, None]
    first = (places != steps).all(-1, keepdim=True)
    source = ((places < steps).sum(-1) + length * torch.arange(count, device=ended.device)).flatten()

    def take(column: Tensor, source: Tensor = source) -> Tensor:
        return column.flatten(0, 1).index_select(0, source).unflatten(0, (length + 1, count))

    observations = torch.cat([rows["next", "observation"], rows["observation"]])
    extras = {key if isinstance(key, str) else key[-1]: take(rows[key]) for key in extra_keys}
    batch = TensorDict(
        observation=take(observations, source + count * length * first.flatten()),
        action=take(rows["action"]) * ~first,
        reward=take(rows["next", "reward"]) * ~first,
        terminated=take(rows["next", "terminated"]) & ~first,
        first=first,
        batch_size=[length + 1, count],
    )
    return batch.update(extras)
