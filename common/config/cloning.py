"""The keys of the scripts that copy a dataset's actions."""

from typing import Self

from pydantic import Field, PositiveInt, model_validator

from sotarl.common.config.offline import DatasetConfig, OfflineConfig
from sotarl.common.config.sections import NetworkConfig


class DemonstrationsConfig(DatasetConfig):
    validation_share: float = Field(
        default=0.1,
        ge=0,
        le=0.5,
        description="The share of the episodes that is held out of training, for validation/loss. A file's "
        "own validation episodes take its place. 0 trains on all.",
    )


class ChunkNetworkConfig(NetworkConfig):
    history_length: PositiveInt = Field(default=1, le=64, description="How many observations it reads.")
    chunk_length: PositiveInt = Field(default=1, le=1_024, description="How many actions it predicts.")
    acting_length: PositiveInt | None = Field(
        default=None,
        description="How many of those it takes before it predicts again. null is half, rounded up.",
    )

    @property
    def actions_taken(self) -> int:
        return self.acting_length or (self.chunk_length + 1) // 2

    def values_in_a_row(self, values_in_a_step: int) -> int:
        return self.history_length * values_in_a_step


class CloningConfig(OfflineConfig):
    replay_buffer: DemonstrationsConfig
    network: ChunkNetworkConfig

    needs_rewards = False

    @property
    def validation_share(self) -> float:
        return self.replay_buffer.validation_share

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        if self.env.normalize_reward:
            raise ValueError("Behaviour cloning reads no rewards. Keep env.normalize_reward=false")
        if self.network.actions_taken > self.network.chunk_length:
            raise ValueError(
                f"network.acting_length={self.network.acting_length} is more than the actions that it "
                f"predicts, network.chunk_length={self.network.chunk_length}. Lower it"
            )
        return self
