"""The keys of the scripts that replay sequences."""

from typing import Self

from pydantic import Field, model_validator

from sotarl.common.config.online import BufferConfig, OffPolicyConfig, OffPolicyOptim


class SequenceOptim(OffPolicyOptim):
    sequence_length: int = Field(
        ge=2,
        le=10_000,
        description="The steps in each sequence. optim.batch_size is the sequences in an update.",
    )


class SequenceConfig(OffPolicyConfig):
    replay_buffer: BufferConfig  # type: ignore[assignment]
    optim: SequenceOptim

    update_cost = 8

    @model_validator(mode="after")
    def _a_sequence_precedes_learning(self) -> Self:
        least = self.optim.sequence_length * self.env_count
        batch = self.collector.frames_per_batch
        collected = self.random_frames
        if self.checkpoint.replay_buffer:  # Without it, a resume starts an empty buffer within a batch.
            collected = (collected // batch + 1) * batch  # Updates wait for the batch to end.
        if min(collected, self.replay_buffer.size) < least:
            raise ValueError(
                f"collector.init_random_frames and replay_buffer.size must be at least {least}, which is "
                "optim.sequence_length steps of each env"
            )
        return self
