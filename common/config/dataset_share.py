"""The keys of a script that collects, and draws part of each batch from a dataset."""

from typing import Self

from pydantic import Field, model_validator

from sotarl.common.config.online import FineTuningConfig, SeededReplayConfig


class DatasetShareReplayConfig(SeededReplayConfig):
    dataset: str | None = Field(
        description="The data to learn from beside the buffer, in any format that the offline scripts take. "
        "With null, every batch comes from the buffer."
    )
    dataset_share: float = Field(gt=0, lt=1, description="The share of each batch that the dataset gives.")


class DatasetShareConfig(FineTuningConfig):
    replay_buffer: DatasetShareReplayConfig

    @property
    def dataset_rows(self) -> int:
        """How many rows of a batch come from the dataset, if there is one."""
        return round(self.replay_buffer.dataset_share * self.optim.batch_size)

    @model_validator(mode="after")
    def _both_sources_have_rows(self) -> Self:
        if self.dataset_name is not None and self.dataset_rows in (0, self.optim.batch_size):
            source = "buffer" if self.dataset_rows else "dataset"
            raise ValueError(
                f"replay_buffer.dataset_share={self.replay_buffer.dataset_share} of optim.batch_size="
                f"{self.optim.batch_size} leaves no row for the {source}. Move the share towards 0.5, or "
                "raise the batch size"
            )
        return self
