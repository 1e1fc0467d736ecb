"""What every script's config has, and what the shared code may ask of it."""

from abc import ABC, abstractmethod
from typing import ClassVar, Literal, Self

from pydantic import Field, PositiveInt, ValidationError, model_validator

from sotarl.common.config.env import EnvConfig
from sotarl.common.config.sections import (
    CheckpointConfig,
    CompileConfig,
    LoggerConfig,
    NetworkConfig,
    OptimConfig,
    Section,
    Seed,
    StopConfig,
)
from sotarl.common.errors import did_you_mean

# These belong to the policy or to the run, so evaluation cannot have its own.
SAME_IN_EVALUATION = ("seed", "normalize_observation", "normalize_reward", "action_mask", "self_contained")


class Config(Section, ABC):
    seed: Seed = Field(
        description="Seeds the networks, the noise, the buffer and the envs. env.seed works too."
    )
    device: str | None = Field(description="cpu, cuda or cuda:N. null takes the first GPU if there is one.")
    precision: Literal["fp32", "tf32", "bf16"] = Field(
        description="fp32; tf32, for faster matrix products on a GPU; or bf16 for matrix products and "
        "convolutions, with weights, last layers and losses in float32."
    )
    threads: PositiveInt = Field(
        le=1_024,
        description="PyTorch's CPU threads. With 1, parallel jobs do not compete. Other counts round "
        "differently.",
    )
    preset: str | None = Field(
        default=None, description="Settings tuned for one task. `sotarl list` shows them."
    )
    budget: str | None = Field(
        default=None, description="full, or smoke, which runs every code path in seconds and learns nothing."
    )
    resume: str | None = Field(description="A run folder to continue.")
    pretrained: str | None = Field(
        default=None,
        description="Another run's folder, or a policy file. This run starts from its weights, with its env, "
        "network, loss and optimiser keys, apart from those that you type.",
    )
    env: EnvConfig
    optim: OptimConfig
    network: NetworkConfig
    logger: LoggerConfig
    stop: StopConfig = StopConfig()
    compile: CompileConfig
    checkpoint: CheckpointConfig

    # The loop that trains with these keys, unless the agent names another.
    loop: ClassVar[str]
    # The key to raise for a longer run.
    budget_key: ClassVar[str] = "collector.total_frames"
    # What compiling saves on an update, in small networks' updates.
    update_cost: ClassVar[int] = 1
    # Whether it has a `collector` section, and so training envs.
    collects: ClassVar[bool] = False
    # Whether it has the key `replay_buffer.dataset`, and whether it cannot train with no data.
    takes_dataset: ClassVar[bool] = False
    needs_dataset: ClassVar[bool] = False
    # False if it can learn from data with no rewards. They are then all 0.
    needs_rewards: ClassVar[bool] = True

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

    @property
    def dataset_name(self) -> str | None:
        return self.replay_buffer.dataset if self.takes_dataset else None  # type: ignore[attr-defined]

    @property
    def stored_info(self) -> dict[str, tuple[int, ...]]:
        """The entries of each step's `info` that these settings need, with their shapes."""
        return {}

    @property
    def cost_limit(self) -> float | None:
        """The mean episode cost that a policy must keep to, to count as a result."""
        return None

    @property
    def baseline_name(self) -> str | None:
        """The controller that the verdict compares with, apart from random play."""
        name = self.logger.baseline or getattr(self, "teacher", None)
        return name if self.logger.verdict and name != "random" else None

    @property
    def policy_samples(self) -> bool:
        """Whether its saved policy samples, unless it is told otherwise."""
        return self.env.self_contained and self.logger.test_sample

    @property
    def info_keys(self) -> tuple[str, ...]:
        """The entries of `info` that the run asks to have logged."""
        return (*self.logger.info_keys, *([] if self.cost_limit is None else ["cost"]))

    @property
    def validation_share(self) -> float:
        """The share of the dataset's episodes to hold out."""
        return 0

    @property
    def samples_from_disk(self) -> bool:
        return False

    @property
    def samples_on_host(self) -> bool:
        """Whether batches are drawn on the CPU, whatever `device` is."""
        storage = getattr(self, "replay_buffer", None)
        return self.samples_from_disk or getattr(storage, "device", None) == "cpu"

    @property
    def evaluates(self) -> bool:
        return self.logger.num_test_episodes > 0 and self.evaluation_env.name is not None

    @property
    def builds_env(self) -> bool:
        """Whether `env` is built, if only to read its spaces. Otherwise the dataset gives them."""
        if self.env.name is None:
            return False
        return self.collects or self.evaluates or self.dataset_name is None

    @property
    def evaluates_on_training_envs(self) -> bool:
        return self.collects and self.evaluates and self.logger.num_test_envs == 0

    @property
    def evaluation_env(self) -> EnvConfig:
        return self.env.with_keys(self.logger.test_env) if self.logger.test_env else self.env

    @model_validator(mode="after")
    def _evaluation_env_is_valid(self) -> Self:
        free = [key for key in EnvConfig.model_fields if key not in SAME_IN_EVALUATION]
        for key in self.logger.test_env:
            if key not in free:
                raise ValueError(
                    f"Unknown key 'logger.test_env.{key}'.{did_you_mean(key, free)} It takes: "
                    f"{', '.join(free)}"
                )
        try:
            self.env.with_keys(self.logger.test_env)
        except ValidationError as error:
            problem = error.errors()[0]
            key = ".".join(map(str, ("logger.test_env", *problem["loc"][:1])))
            raise ValueError(f"{key} is not allowed: {problem['msg']}") from None
        return self

    @model_validator(mode="after")
    def _stopping_has_its_evaluations(self) -> Self:
        for key in ("reward",) if self.validation_share else ("reward", "patience"):
            if getattr(self.stop, key) is not None and not self.logger.num_test_episodes:
                raise ValueError(f"stop.{key} needs evaluations. Raise logger.num_test_episodes above 0")
        if self.logger.baseline and not self.logger.verdict:
            raise ValueError("logger.baseline is scored for the verdict. Set logger.verdict=true")
        return self
