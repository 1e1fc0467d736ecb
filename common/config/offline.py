"""The keys of the scripts that begin with updates on a dataset."""

from pydantic import Field, NonNegativeInt, PositiveInt

from sotarl.common.config.base import Config
from sotarl.common.config.columns import ColumnsConfig
from sotarl.common.config.env import EnvConfig
from sotarl.common.config.online import CollectorConfig, OnlineConfig, StorageConfig
from sotarl.common.config.sections import MAX_ROWS, SampledOptim, Section, TargetOptim

USUAL_EPISODE_STEPS = 1_000


class DatasetEnvConfig(EnvConfig):
    name: str | None = Field(  # type: ignore[assignment]
        description=f"{EnvConfig.model_fields['name'].description} null takes the env that the dataset "
        "records. Without one, nothing is evaluated."
    )


class DataSourceConfig(Section):
    dataset: str | None = Field(
        description="A CSV or Parquet table, a Minari id, a Minari or LeRobot folder, or an HDF5 or .npz "
        "file. It is needed, except at budget=smoke, where null makes one from random actions."
    )
    columns: ColumnsConfig = ColumnsConfig()
    example_frames: PositiveInt = Field(le=5_000_000, description="The steps in that example dataset.")


class DatasetConfig(DataSourceConfig, StorageConfig):
    pass


class OfflineOptim(SampledOptim):
    gradient_steps: PositiveInt = Field(description="The budget: updates on the dataset.")


class OfflinePolyakOptim(OfflineOptim, TargetOptim):
    pass


class OfflineConfig(Config):
    env: DatasetEnvConfig
    replay_buffer: DatasetConfig
    optim: OfflineOptim

    loop = "offline"
    budget_key = "optim.gradient_steps"
    takes_dataset = True
    needs_dataset = True

    @property
    def total_steps(self) -> int:
        return self.optim.gradient_steps

    @property
    def planned_updates(self) -> float:
        return self.optim.gradient_steps


class EpisodicCollector(CollectorConfig):
    total_frames: NonNegativeInt = Field(
        description="The frames to collect after the updates on the dataset."
    )


class EpisodicReplayConfig(DatasetConfig):
    size: PositiveInt = Field(le=MAX_ROWS, description="The most steps kept.")
    num_episodes: PositiveInt = Field(le=MAX_ROWS, description="The most episodes kept, once it collects.")


class EpisodicOptim(OfflineOptim):
    updates_per_episode: PositiveInt = Field(
        le=100_000, description="Updates after each episode that it collects."
    )


class EpisodicConfig(OnlineConfig):
    """Offline first, then online with updates after each episode."""

    env: DatasetEnvConfig
    collector: EpisodicCollector
    replay_buffer: EpisodicReplayConfig
    optim: EpisodicOptim

    loop = "episodic"
    takes_dataset = True
    needs_dataset = True

    @property
    def total_steps(self) -> int:
        return self.optim.gradient_steps + self.collector.total_frames

    @property
    def planned_updates(self) -> float:
        episodes = self.collector.total_frames / (self.env.max_episode_steps or USUAL_EPISODE_STEPS)
        return self.optim.gradient_steps + episodes * self.optim.updates_per_episode
