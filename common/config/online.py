"""The keys of the scripts that collect: on-policy, off-policy and fine-tuning."""

import math
from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from sotarl.common.config.base import Config
from sotarl.common.config.columns import ColumnsConfig
from sotarl.common.config.sections import (
    MAX_ENVS,
    MAX_ROWS,
    CheckpointConfig,
    ControllerName,
    Fraction,
    SampledOptim,
    Section,
    TargetOptim,
)


class CollectorConfig(Section):
    total_frames: PositiveInt = Field(
        description="The budget. It is rounded up to a whole step of every env or, on-policy, to a whole "
        "rollout."
    )
    env_per_collector: PositiveInt = Field(le=MAX_ENVS, description="How many envs step together.")
    mode: Literal["inline", "parallel", "async"] = Field(
        description="inline, parallel (workers share the envs) or async (collection overlaps learning)."
    )
    envs_per_worker: PositiveInt | None = Field(
        default=None,
        description="With mode=parallel, the most envs in one process. null gives a process to each core.",
    )


class BatchedCollector(CollectorConfig):
    frames_per_batch: PositiveInt = Field(
        le=100_000_000,
        description="Frames between rounds of updates: on-policy, the rollout. A multiple of "
        "env_per_collector.",
    )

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

    collects = True

    @property
    def total_steps(self) -> int:
        return self.collector.total_frames

    @property
    def env_count(self) -> int:
        return self.collector.env_per_collector

    @property
    def random_frames(self) -> int:
        """How many frames take random actions before the policy acts."""
        return 0

    @model_validator(mode="after")
    def _training_envs_can_evaluate(self) -> Self:
        if self.logger.num_test_envs or not self.logger.num_test_episodes:
            return self
        if self.logger.test_env:
            raise ValueError(
                "logger.num_test_envs=0 evaluates on the training env, so logger.test_env cannot apply. "
                "Leave one of them out"
            )
        if self.collector.mode == "async":
            raise ValueError(
                "logger.num_test_envs=0 evaluates on the training env, which collector.mode=async keeps "
                "busy. Use collector.mode=inline, or logger.num_test_episodes=0"
            )
        return self


class ImitationConfig(Section):
    """Its shares are of the budget, after any random frames. The teacher takes all of those."""

    teacher_share: Fraction = Field(
        default=0.1,
        description="The share of the budget in which the teacher takes steps: all at first, and then fewer.",
    )

    @property
    def handover(self) -> tuple[float, float]:
        """The shares of the budget at which imitation starts to fade, and at which it is gone."""
        return math.inf, math.inf


class HandOverConfig(ImitationConfig):
    critic_share: Fraction = Field(
        default=0.1,
        description="The share after that in which the actor only imitates, while the critic fits.",
    )
    handover_share: Fraction = Field(
        default=0.3, description="The least share after that over which the weight of imitation falls to 0."
    )
    guard: bool = Field(
        default=True,
        description="Whether that weight rises again while returns are below those before the hand-over. "
        "A run with a cost limit has no guard.",
    )

    @property
    def handover(self) -> tuple[float, float]:
        start = self.teacher_share + self.critic_share
        return start, start + self.handover_share


class NoisyImitationConfig(ImitationConfig):
    noise: float = Field(
        default=0.2,
        gt=0,
        le=1,
        description="How the actor explores while it imitates: a standard deviation in half-ranges, and "
        "twice the chance of a random choice.",
    )


class NoisyHandOverConfig(HandOverConfig, NoisyImitationConfig):
    pass


class TaughtConfig(OnlineConfig):
    """The keys of an algorithm that can start from a teacher."""

    teacher: ControllerName | None = Field(
        default=None,
        description="A controller to imitate first: module:function, a run folder or a policy file.",
    )
    imitation: ImitationConfig

    @model_validator(mode="after")
    def _teacher_can_label(self) -> Self:
        if self.teacher is None:
            for key in self.imitation.model_dump(exclude_defaults=True):
                raise ValueError(
                    f"imitation.{key} needs a teacher. Set teacher=module:function, or leave it out"
                )
        elif self.collector.mode == "async":
            raise ValueError("A teacher cannot act in collector.mode=async. Use inline or parallel")
        elif getattr(self, "relabels_goals", False):
            raise ValueError("A teacher's actions aim at the real goal. Set replay_buffer.her=false")
        return self


class OnPolicyConfig(OnlineConfig):
    collector: BatchedCollector

    loop = "on_policy"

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
    def sequence_length(self) -> int:
        """A minibatch is made of runs of this many consecutive steps of one env."""
        return 1

    @property
    def planned_updates(self) -> float:
        return self.collector.total_frames / self.collector.frames_per_batch * math.prod(self.passes)


class OffPolicyCollector(BatchedCollector):
    init_random_frames: NonNegativeInt = Field(
        description="Frames of uniformly random actions before the first update."
    )


class OffPolicyOptim(SampledOptim):
    utd_ratio: PositiveFloat = Field(
        le=10_000, description="Updates for each frame after the random ones. It may be a fraction."
    )


class PolyakOptim(OffPolicyOptim, TargetOptim):
    pass


class OffPolicyCheckpoint(CheckpointConfig):
    replay_buffer: bool = Field(
        description="Whether a checkpoint holds the buffer. Without it, a resume is not exact."
    )


class StorageConfig(Section):
    device: Literal["cpu"] | None = Field(
        default=None,
        description="Where the buffer or dataset lives. null is the training device, and cpu keeps a large "
        "one off the GPU.",
    )


class BufferConfig(StorageConfig):
    size: PositiveInt = Field(
        le=MAX_ROWS, description="Transitions kept. A size that does not fit in memory is refused."
    )
    scratch_dir: str | None = Field(description="Keeps the buffer in memory-mapped files there.")


class ReplayConfig(BufferConfig):
    prb: bool = Field(description="Prioritised replay. The critic's loss uses the importance weights.")
    alpha: NonNegativeFloat = Field(description="The priority exponent.")
    beta: Fraction = Field(description="The first importance exponent. It rises to 1 over the budget.")
    n_step: PositiveInt = Field(
        le=10_000,
        description="Steps of reward in a target. There is no off-policy correction, and SAC's entropy "
        "counts only at the last step.",
    )
    her: bool = Field(
        default=False,
        description="Hindsight relabelling, for an env with achieved_goal, desired_goal and compute_reward.",
    )
    her_ratio: float = Field(
        default=0.8, gt=0, le=1, description="The share of each batch that is relabelled."
    )
    her_info: list[str | dict[str, list[PositiveInt]]] = Field(
        default=[],
        description="The entries of info that compute_reward reads: NAME for a number, or {NAME: SHAPE}.",
    )


class OffPolicyConfig(OnlineConfig):
    collector: OffPolicyCollector
    replay_buffer: ReplayConfig
    optim: OffPolicyOptim
    checkpoint: OffPolicyCheckpoint

    loop = "off_policy"

    @property
    def random_frames(self) -> int:
        return self.collector.init_random_frames

    @property
    def planned_updates(self) -> float:
        return max(self.collector.total_frames - self.random_frames, 0) * self.optim.utd_ratio

    @property
    def samples_from_disk(self) -> bool:
        return self.replay_buffer.scratch_dir is not None

    @property
    def relabels_goals(self) -> bool:
        return getattr(self.replay_buffer, "her", False)  # A buffer of sequences has no such key.

    @property
    def stored_info(self) -> dict[str, tuple[int, ...]]:
        given = self.replay_buffer.her_info if self.relabels_goals else []
        entries: list[dict] = [{entry: []} if isinstance(entry, str) else entry for entry in given]
        return {name: tuple(shape) for entry in entries for name, shape in entry.items()}

    @model_validator(mode="after")
    def _relabelling_is_sound(self) -> Self:
        if not self.relabels_goals:
            return self
        buffer = self.replay_buffer
        conflicts = [
            (buffer.n_step > 1, "later actions aimed at the old goal", "replay_buffer.n_step=1"),
            (buffer.prb, "a priority holds only for the goal that it came from", "replay_buffer.prb=false"),
            (self.env.stacked_frames > 1, "a stack holds the goals of several steps", "env.frame_stack=1"),
            (self.dataset_name, "a dataset's rewards may follow another rule", "replay_buffer.dataset=null"),
            (
                self.collector.mode == "async",
                "an env that collects in the background cannot compute rewards meanwhile",
                "collector.mode=inline",
            ),
        ]
        for applies, reason, setting in conflicts:
            if applies:
                raise ValueError(f"replay_buffer.her=true needs {setting}, because {reason}. Set that")
        for name in self.stored_info.keys() & {"observation", "reward", "terminated", "done"}:
            raise ValueError(
                f"replay_buffer.her_info cannot hold '{name}', a step's own key. Rename it in info"
            )
        return self


class SeededReplayConfig(ReplayConfig):
    dataset: str | None = Field(
        description="A CSV or Parquet table, a Minari id or folder, or a file in D4RL's layout, to fill the "
        "buffer with at the start."
    )
    columns: ColumnsConfig = ColumnsConfig()


class FineTuningConfig(OffPolicyConfig):
    """Off-policy, and able to start from an offline run or a dataset."""

    replay_buffer: SeededReplayConfig

    takes_dataset = True
