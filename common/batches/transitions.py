"""Single transitions, from the replay buffer or from a dataset."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict

from sotarl.common.acting import extra_columns
from sotarl.common.agent import Agent
from sotarl.common.batches.base import Batches, Replay, storage_device
from sotarl.common.config import OfflineConfig, OffPolicyConfig
from sotarl.common.datasets.dataset import Dataset
from sotarl.common.errors import UserError
from sotarl.common.nn.normalizer import Normalizer
from sotarl.common.replay import DamagedSaveError, ReplayBuffer
from sotarl.common.spec import ObservationSpec, TransitionArrays, empty_transitions
from sotarl.common.storage.checkpoints import damaged_checkpoint

STEPS_COPIED_AT_ONCE = 4096


class BufferReplay(Replay):
    """What the replays that keep their steps in a `ReplayBuffer` share."""

    @classmethod
    def observation_copies(cls, observation: ObservationSpec) -> float:
        """Stacks share their frames. Otherwise a row has its next observation too."""
        return 1 / observation.frame_stack if observation.frame_stack > 1 else 2

    def __init__(self, cfg: OffPolicyConfig, agent: Agent, dataset: Dataset | None, **options: Any) -> None:
        self.cfg = cfg
        self.normalizer = agent.normalizer
        place = storage_device(cfg, agent)
        self.wants_tensors = place.type != "cpu"
        self.buffer = ReplayBuffer(
            cfg.replay_buffer.size,
            cfg.optim.batch_size,
            device=agent.device,
            storage_device=place,
            seed=cfg.seed,
            num_envs=cfg.env_count,
            scratch_dir=cfg.replay_buffer.scratch_dir,
            frame_stack=agent.spec.observation.frame_stack,
            **options,
        )
        one_step = empty_transitions(agent.spec, cfg.env_count, 1) | extra_columns(agent, cfg.env_count, 1)
        self.buffer.allocate(self.rows(one_step))
        if dataset is not None:
            self.add_dataset(dataset)

    def rows(self, transitions: TransitionArrays) -> TransitionArrays:
        """What the buffer stores."""
        return transitions

    def add(self, transitions: TransitionArrays) -> None:
        self.buffer.extend(self.rows(transitions))
        self.normalizer.observe_observations(transitions["observation"])
        self.normalizer.observe_rewards(transitions["next", "reward"], transitions["next", "done"])

    def add_dataset(self, dataset: Dataset) -> None:
        """Each env's stream gets an equal stretch of it."""
        rows = np.flatnonzero(dataset.has_next)
        envs = self.cfg.env_count
        if len(rows) > self.cfg.replay_buffer.size:
            raise UserError(
                f"The dataset's {len(rows):,} transitions do not fit in replay_buffer.size="
                f"{self.cfg.replay_buffer.size}. Raise it to {len(rows)} or more."
            )
        # A row before one that is left out ends its episode.
        done = dataset.done | ~np.roll(dataset.has_next, -1)
        streams = rows[: len(rows) // envs * envs].reshape(envs, -1)
        done[streams[:, -1:]] = True
        for start in range(0, streams.shape[1], STEPS_COPIED_AT_ONCE):
            part = streams[:, start : start + STEPS_COPIED_AT_ONCE]
            transitions = {key: column[part] for key, column in _columns(dataset).items()}
            self.buffer.extend(self.rows(transitions | {("next", "done"): done[part, None]}))

    def save(self, folder: Path) -> dict[str, Any]:
        self.buffer.save(folder / "replay")
        return {}

    def restore(self, state: dict[str, Any], folder: Path) -> None:
        try:
            self.buffer.load(folder / "replay")
        except DamagedSaveError:
            raise damaged_checkpoint(folder / "replay" / "tensors.bin") from None

    def take_over(self, state: dict[str, Any], folder: Path, frames: int) -> int:
        self.end_episodes()
        try:
            return self.buffer.extend_from(folder / "replay", frames)
        except DamagedSaveError:
            raise damaged_checkpoint(folder / "replay" / "tensors.bin") from None

    def end_episodes(self) -> None:
        self.buffer.end_episodes()

    def close(self) -> None:
        self.buffer.close()


class TransitionReplay(BufferReplay):
    def __init__(self, cfg: OffPolicyConfig, agent: Agent, dataset: Dataset | None, **options: Any) -> None:
        self.options: Any = cfg.replay_buffer
        options |= self.options.model_dump(include={"alpha", "beta", "n_step"})
        super().__init__(cfg, agent, dataset, prioritized=self.options.prb, gamma=cfg.optim.gamma, **options)

    def prepare(self, progress: float) -> None:
        if self.options.prb:
            self.buffer.beta.fill_(self.options.beta + (1 - self.options.beta) * min(progress, 1))

    def sample(self) -> TensorDict:
        batch = self.buffer.sample()
        prepare_for_learning(batch, self.normalizer, self.cfg.optim.gamma)
        if self.options.n_step > 1:
            batch["discount"] = batch["gamma"] * ~batch["next", "terminated"]
            offsets = torch.arange(self.options.n_step, device=batch["gamma"].device)
            taken = offsets < batch["steps_to_next_obs"].unsqueeze(-1)
            batch["discounted_steps"] = (taken * self.cfg.optim.gamma**offsets).sum(-1, keepdim=True)
        if self.options.prb:
            batch["weight"] = batch["priority_weight"].unsqueeze(-1)
        return batch

    def update_priorities(self, batch: TensorDict) -> None:
        if self.options.prb:
            self.buffer.update_priority(batch["index"], batch["td_error"])


class DatasetTransitions(Batches):
    """Uniform draws from a dataset's own arrays, which a CPU does not copy."""

    @classmethod
    def observation_copies(cls, observation: ObservationSpec) -> float:
        return 2

    def __init__(self, cfg: OfflineConfig, agent: Agent, dataset: Dataset) -> None:
        self.optim = cfg.optim
        self.normalizer = agent.normalizer
        self.device = agent.device
        place = storage_device(cfg, agent)
        self.rows = torch.from_numpy(np.flatnonzero(dataset.has_next)).to(place)
        if not len(self.rows):
            raise UserError("No step of the dataset has a next observation. Add next_observations to it.")
        self.columns = {key: torch.from_numpy(x).to(place) for key, x in _columns(dataset).items()}

    def sample(self) -> TensorDict:
        rows = self.rows[torch.randint(len(self.rows), (self.optim.batch_size,), device=self.rows.device)]
        columns = {key: x.index_select(0, rows).to(self.device) for key, x in self.columns.items()}
        batch = TensorDict(columns, rows.shape)
        prepare_for_learning(batch, self.normalizer, self.optim.gamma)
        return batch


class TransitionsWithNextAction(DatasetTransitions):
    """A batch also holds `("next", "action")`, and `("next", "has_action")`, false at an episode's end."""

    def __init__(self, cfg: OfflineConfig, agent: Agent, dataset: Dataset) -> None:
        super().__init__(cfg, agent, dataset)
        self.columns["next", "action"] = self.columns["action"].roll(-1, 0)
        self.columns["next", "has_action"] = torch.from_numpy(~dataset.done[:, None]).to(self.rows.device)


def _columns(dataset: Dataset) -> TransitionArrays:
    return {
        "observation": dataset.observation,
        "action": dataset.action,
        ("next", "observation"): dataset.next_observation,
        ("next", "reward"): dataset.reward[:, None],
        ("next", "terminated"): dataset.terminated[:, None],
    }


def prepare_for_learning(batch: TensorDict, normalizer: Normalizer, gamma: float) -> None:
    """Normalises the batch, and adds the columns of single steps that are drawn uniformly."""
    after = batch["next"]
    batch["observation"] = normalizer(batch["observation"])
    after["observation"] = normalizer(after["observation"])
    after["reward"] = normalizer.reward(after["reward"])
    batch["discount"] = gamma * ~after["terminated"]
    batch["discounted_steps"] = torch.ones_like(batch["discount"])
    batch["weight"] = torch.ones_like(batch["discount"])
