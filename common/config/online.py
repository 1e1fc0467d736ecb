"""The keys of the scripts that collect: on-policy, off-policy and fine-tuning."""

import math
from typing import Literal, Self

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from sotarl.common.config.base import CheckpointConfig, Config, Fraction, SampledOptim, Section


class CollectorConfig(Section):
    total_frames: PositiveInt
    env_per_collector: PositiveInt
    mode: Literal["inline", "parallel", "async"]


class BatchedCollector(CollectorConfig):
    frames_per_batch: PositiveInt

    @model_validator(mode="after")
    def _whole_steps(self) -> Self:
        if self.frames_per_batch % self.env_per_collector:
            raise ValueError(
                f"collector.frames_per_batch={self.frames_per_batch} must be a multiple of "
                f"collector.env_per_collector={self.env_per_collector}"
            )
        return self


class OnlineConfig(Config):
    collector: CollectorConfig

    @property
    def total_steps(self) -> int:
        return self.collector.total_frames

    @property
    def env_count(self) -> int:
        return self.collector.env_per_collector


class OnPolicyConfig(OnlineConfig):
    collector: BatchedCollector

    @model_validator(mode="after")
    def _fresh_rollouts(self) -> Self:
        if self.collector.mode == "async":
            raise ValueError(
                "collector.mode=async collects with an older policy, but an on-policy algorithm must learn "
                "from its current one. Use collector.mode=parallel"
            )
        return self

    @property
    def passes(self) -> tuple[int, int]:
        """The epochs over each rollout, and the minibatches in each epoch."""
        return 1, 1

    @property
    def planned_updates(self) -> float:
        return self.collector.total_frames / self.collector.frames_per_batch * math.prod(self.passes)


class OffPolicyCollector(BatchedCollector):
    init_random_frames: NonNegativeInt


class OffPolicyOptim(SampledOptim):
    utd_ratio: PositiveFloat


class PolyakOptim(OffPolicyOptim):
    target_update_polyak: Fraction


class OffPolicyCheckpoint(CheckpointConfig):
    replay_buffer: bool


class BufferConfig(Section):
    size: PositiveInt
    scratch_dir: str | None


class ReplayConfig(BufferConfig):
    prb: bool
    alpha: NonNegativeFloat
    beta: Fraction
    n_step: PositiveInt


class OffPolicyConfig(OnlineConfig):
    collector: OffPolicyCollector
    replay_buffer: ReplayConfig
    optim: OffPolicyOptim
    checkpoint: OffPolicyCheckpoint

    @property
    def random_frames(self) -> int:
        return self.collector.init_random_frames

    @property
    def planned_updates(self) -> float:
        return max(self.collector.total_frames - self.random_frames, 0) * self.optim.utd_ratio


class SeededReplayConfig(ReplayConfig):
    dataset: str | None


class FineTuningConfig(OffPolicyConfig):
    """Off-policy, and able to start from an offline run or a dataset."""

    pretrained: str | None
    replay_buffer: SeededReplayConfig
