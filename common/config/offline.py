"""The keys of the scripts that begin with updates on a dataset."""

from typing import ClassVar

from pydantic import NonNegativeInt, PositiveInt

from sotarl.common.config.base import Config, EnvConfig, Fraction, SampledOptim, Section
from sotarl.common.config.online import CollectorConfig, OnlineConfig

USUAL_EPISODE_STEPS = 1_000


class DatasetEnvConfig(EnvConfig):
    name: str | None  # type: ignore[assignment]


class DatasetConfig(Section):
    dataset: str | None
    example_frames: PositiveInt


class OfflineOptim(SampledOptim):
    gradient_steps: PositiveInt


class OfflinePolyakOptim(OfflineOptim):
    target_update_polyak: Fraction


class OfflineConfig(Config):
    env: DatasetEnvConfig
    replay_buffer: DatasetConfig
    optim: OfflineOptim

    budget_key = "optim.gradient_steps"

    @property
    def total_steps(self) -> int:
        return self.optim.gradient_steps

    @property
    def planned_updates(self) -> float:
        return self.optim.gradient_steps


class EpisodicCollector(CollectorConfig):
    total_frames: NonNegativeInt


class EpisodicReplayConfig(DatasetConfig):
    size: PositiveInt
    num_episodes: PositiveInt


class EpisodicOptim(OfflineOptim):
    updates_per_episode: PositiveInt


class EpisodicConfig(OnlineConfig):
    """Offline first, then online with updates after each episode."""

    env: DatasetEnvConfig
    collector: EpisodicCollector
    replay_buffer: EpisodicReplayConfig
    optim: EpisodicOptim

    random_frames: ClassVar[int] = 0

    @property
    def total_steps(self) -> int:
        return self.optim.gradient_steps + self.collector.total_frames

    @property
    def planned_updates(self) -> float:
        episodes = self.collector.total_frames / (self.env.max_episode_steps or USUAL_EPISODE_STEPS)
        return self.optim.gradient_steps + episodes * self.optim.updates_per_episode
