"""The sections that every script has, apart from `env`."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_serializer,
    field_validator,
)

from sotarl.common.imports import name_of, names_code

Fraction = Annotated[float, Field(ge=0, le=1)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Entries = Annotated[list[str], Field(min_length=1)]
MAX_ENVS = 524_288
MAX_ROWS = 2**31 - 1  # Of a replay buffer.
BUILT_IN_ENCODERS = ("auto", "mlp", "cnn", "impala")


def _with_whole_path(name: str) -> str:
    is_path = name and name != "random" and not names_code(name)
    return str(Path(name).expanduser().resolve()) if is_path else name


ControllerName = Annotated[str, AfterValidator(_with_whole_path)]


class Section(BaseModel):
    """A group of keys. `--help` prints each field's description."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


class OptimConfig(Section):
    lr: NonNegativeFloat = Field(description="The learning rate.")
    anneal_lr: bool = Field(description="Whether the rate falls linearly over the budget.")
    cosine_lr: bool = Field(
        default=False,
        description="Whether the rate falls along half a cosine. It takes the place of optim.anneal_lr.",
    )
    final_lr_ratio: Fraction = Field(
        default=0.0, description="Where a falling rate ends, as a share of the rate that it starts from."
    )
    gamma: Fraction = Field(description="The discount.")
    max_grad_norm: PositiveFloat | None = Field(
        description="Clips each optimiser's gradient to this norm. null does not clip."
    )


class SampledOptim(OptimConfig):
    batch_size: PositiveInt = Field(le=20_000_000, description="Transitions in an update.")


class ActorOptim(OptimConfig):
    """The keys of an algorithm whose actor can learn at its own rate."""

    actor_lr_ratio: PositiveFloat = Field(
        default=1.0, description="The actor's rate, as a share of optim.lr."
    )
    cosine_actor_lr: bool = Field(default=False, description="optim.cosine_lr, for the actor alone.")


class TargetOptim(OptimConfig):
    """The key of an algorithm that has target networks."""

    target_update_polyak: Fraction = Field(
        description="The share of a target network that an update keeps: 1 - tau."
    )


class NetworkConfig(Section):
    hidden_sizes: list[PositiveInt] = Field(description="The widths of the MLP's hidden layers.")
    activation: Literal["relu", "tanh", "elu", "silu", "gelu", "leaky_relu"] = Field(
        description="relu, tanh, elu, silu, gelu or leaky_relu."
    )
    conv_channels: tuple[PositiveInt, PositiveInt, PositiveInt] = Field(
        description="The widths of the three convolutions, or of Impala's three stages, that an image passes."
    )
    encoder: Any = Field(
        default="auto",
        description="What turns an observation into features: auto, mlp, cnn, impala, or your module:Class.",
    )
    layer_norm: bool = Field(default=False, description="Layer norm in the hidden layers.")
    actor_keys: Entries | None = Field(
        default=None,
        description="The entries of a Dict observation that the policy reads, such as [camera,arm.joints]. "
        "null is all, or only policy or actor where that is beside critic.",
    )
    critic_keys: Entries | None = Field(
        default=None,
        description="The entries that a critic reads. null is all, or critic where that is beside policy or "
        "actor. A critic entry with fewer values than those is read together with them.",
    )

    def values_in_a_row(self, values_in_a_step: int) -> int:
        """What one row of a batch may keep in an update, for the estimate of memory."""
        return values_in_a_step

    @field_validator("encoder")
    @classmethod
    def _names_an_encoder(cls, encoder: Any) -> Any:
        is_name = isinstance(encoder, str) and (encoder in BUILT_IN_ENCODERS or ":" in encoder)
        if not is_name and not callable(encoder):
            raise ValueError(
                f"network.encoder={encoder} is not an encoder. Give {', '.join(BUILT_IN_ENCODERS)} or "
                "module:Class. From Python, give the class, a functools.partial or a module"
            )
        return encoder

    @field_serializer("encoder", when_used="json")
    def _encoder_name(self, encoder: Any) -> str:
        return encoder if isinstance(encoder, str) else name_of(encoder)


class ActorCriticNetworkConfig(NetworkConfig):
    critic_hidden_sizes: list[PositiveInt] = Field(
        description="The widths of the critics' hidden layers. network.hidden_sizes is the actor's."
    )

    def for_critics(self) -> Self:
        return self.model_copy(update={"hidden_sizes": self.critic_hidden_sizes})


class LoggerConfig(Section):
    backend: Literal["wandb", "tensorboard", "csv"] | None = Field(
        description="null, wandb, tensorboard (an extra) or csv. metrics.jsonl is always written."
    )
    mode: Literal["online", "offline"] = Field(description="W&B's online or offline.")
    project_name: str = Field(description="W&B's project.")
    group_name: str | None = Field(description="W&B's group.")
    exp_name: str | None = Field(description="W&B's name for the run.")
    log_iter: PositiveInt = Field(description="Steps between rows of metrics. There is also one at the end.")
    eval_iter: PositiveInt = Field(description="Steps between evaluations. There is also one at the end.")
    num_test_episodes: NonNegativeInt = Field(
        le=MAX_ENVS, description="Episodes in an evaluation. 0 turns evaluation off."
    )
    num_test_envs: NonNegativeInt = Field(
        le=MAX_ENVS,
        description="How many envs share those episodes. 0 evaluates on the training env, between its "
        "episodes.",
    )
    max_test_steps: PositiveInt = Field(description="An evaluation episode is cut here, and the run says so.")
    test_epsilon: Fraction = Field(description="The chance of a random action in evaluation.")
    test_sample: bool = Field(
        default=False, description="Evaluates the sampled policy, not the deterministic one."
    )
    test_env: dict[str, Any] = Field(
        default={}, description="The env keys that differ in evaluation, set as logger.test_env.KEY=VALUE."
    )
    info_keys: list[str] = Field(
        default=[],
        description="Numbers from an episode's last info, logged as train/KEY and eval/KEY. is_success or "
        "success is always logged, as success.",
    )
    video: bool = Field(description="Records an episode into the run's videos/ at each evaluation.")
    verdict: bool = Field(
        default=True, description="Whether the run ends by comparing its policy with random play."
    )
    baseline: ControllerName | None = Field(
        default=None,
        description="A controller that the verdict also compares with: module:function, a run folder or a "
        "policy file. null takes the teacher, if there is one.",
    )


class StopConfig(Section):
    reward: float | None = Field(
        default=None, description="Finishes once an evaluation's mean return reaches this."
    )
    patience: PositiveInt | None = Field(
        default=None,
        description="Finishes after this many evaluations in a row with no new best. With no evaluations, "
        "it counts the rows of metrics since the lowest validation/loss.",
    )
    minutes: PositiveFloat | None = Field(
        default=None, description="Finishes after this long. The time before a resume counts."
    )


class CompileConfig(Section):
    compile: Literal["auto", True, False] = Field(
        description="true, false or auto. auto compiles if the machine can and the run is long enough to "
        "gain."
    )
    compile_mode: Literal["default", "reduce-overhead", "max-autotune"] | None = Field(
        description="null, or a torch.compile mode: default, reduce-overhead or max-autotune."
    )
    cudagraphs: Literal["auto", True, False] = Field(
        description="true, false or auto, which is true on a GPU that also holds the buffer or dataset."
    )


class CheckpointConfig(Section):
    interval: PositiveInt = Field(
        description="Steps between checkpoints. There is also one at the end, and on a signal."
    )
