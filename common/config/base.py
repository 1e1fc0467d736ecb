"""The keys that every script has."""

from abc import ABC, abstractmethod
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

Fraction = Annotated[float, Field(ge=0, le=1)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


class EnvConfig(Section):
    name: str
    library: Literal["gymnasium", "gym", "dm_control", "torchrl"]
    task: str | None
    from_pixels: bool | None
    image_size: PositiveInt | None
    frame_skip: PositiveInt | None
    frame_stack: PositiveInt | None
    kwargs: dict[str, Any]
    wrappers: list[str | dict[str, dict[str, Any]]]
    max_episode_steps: PositiveInt | None
    seed: Seed
    normalize_observation: bool
    normalize_reward: bool

    @model_validator(mode="after")
    def _task_fits_library(self) -> Self:
        if self.task is not None and self.library != "dm_control":
            raise ValueError(f"env.task={self.task} needs env.library=dm_control. Set that, or env.task=null")
        return self

    @property
    def pixel_size(self) -> int:
        return self.image_size or 84

    @property
    def stacked_frames(self) -> int:
        return self.frame_stack or (3 if self.from_pixels else 1)

    @property
    def simulator_step_limit(self) -> int | None:
        """`max_episode_steps` counts the agent's steps, each of which is `frame_skip` of these."""
        return self.max_episode_steps and self.max_episode_steps * (self.frame_skip or 1)

    @property
    def wrapper_calls(self) -> list[tuple[str, dict[str, Any]]]:
        """Each wrapper's name and arguments."""
        entries: list[dict] = [{entry: {}} if isinstance(entry, str) else entry for entry in self.wrappers]
        return [call for entry in entries for call in entry.items()]


class OptimConfig(Section):
    lr: NonNegativeFloat
    anneal_lr: bool
    gamma: Fraction
    max_grad_norm: PositiveFloat | None


class SampledOptim(OptimConfig):
    batch_size: PositiveInt


class NetworkConfig(Section):
    hidden_sizes: list[PositiveInt]
    activation: Literal["relu", "tanh", "elu", "silu", "gelu", "leaky_relu"]
    conv_channels: tuple[PositiveInt, PositiveInt, PositiveInt]


class LoggerConfig(Section):
    backend: Literal["wandb", "tensorboard", "csv"] | None
    mode: Literal["online", "offline"]
    project_name: str
    group_name: str | None
    exp_name: str | None
    log_iter: PositiveInt
    eval_iter: PositiveInt
    num_test_episodes: PositiveInt
    num_test_envs: PositiveInt
    max_test_steps: PositiveInt
    test_epsilon: Fraction
    video: bool


class CompileConfig(Section):
    compile: Literal["auto", True, False]
    compile_mode: Literal["default", "reduce-overhead", "max-autotune"] | None
    cudagraphs: Literal["auto", True, False]


class CheckpointConfig(Section):
    interval: PositiveInt


class Config(Section, ABC):
    seed: Seed
    device: str | None
    precision: Literal["fp32", "bf16"]
    threads: PositiveInt
    preset: str | None = None
    budget: str | None = None
    resume: str | None
    env: EnvConfig
    optim: OptimConfig
    network: NetworkConfig
    logger: LoggerConfig
    compile: CompileConfig
    checkpoint: CheckpointConfig

    # The key to raise for a longer run.
    budget_key: ClassVar[str] = "collector.total_frames"
    # What compiling saves on an update, in small networks' updates.
    update_cost: ClassVar[int] = 1

    @property
    @abstractmethod
    def total_steps(self) -> int:
        """The budget: frames, plus any updates made offline."""

    @property
    @abstractmethod
    def planned_updates(self) -> float: ...

    @property
    def env_count(self) -> int:
        return 1
