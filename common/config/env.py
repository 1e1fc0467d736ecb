"""The `env` section."""

import functools
import pkgutil
from pathlib import Path
from typing import Any, Self

from pydantic import Field, PositiveInt, field_validator, model_validator

from sotarl.common.config.sections import Section, Seed
from sotarl.common.errors import did_you_mean


@functools.cache
def built_in_libraries() -> list[str]:
    """The files in common/envs/backends, none of which this imports."""
    return [file.name for file in pkgutil.iter_modules([str(Path(__file__).parents[1] / "envs/backends")])]


class EnvConfig(Section):
    name: str = Field(
        description="A Gymnasium id, module:ID, module:function, a DeepMind Control domain or domain-task, "
        "or a TorchRL module:ClassOrFunction."
    )
    library: str = Field(
        description="gymnasium (or gym), dm_control, torchrl, vector for a Gymnasium VectorEnv, envpool, "
        "tensor for envs written in torch, rsl_rl, batched or mujoco_batch for robot simulators, pettingzoo "
        "for several agents, or your own backend as module:Class. python marks an env that was given to "
        "sotarl.train."
    )
    task: str | None = Field(description="The DeepMind Control task.")
    from_pixels: bool | None = Field(description="true replaces the observations with rendered frames.")
    image_size: PositiveInt | None = Field(
        description="The side of rendered and Atari frames, where null is 84. With no env, the longer side "
        "of a LeRobot or robomimic dataset's frames, where null is at most 128."
    )
    frame_skip: PositiveInt | None = Field(
        description="Repeats each action this many times, and sums the rewards. null is 4 for Atari, "
        "otherwise 1."
    )
    frame_stack: PositiveInt | None = Field(
        description="How many of the latest observations the agent sees. null is 4 for Atari, 3 with "
        "env.from_pixels, otherwise 1."
    )
    kwargs: dict[str, Any] = Field(
        description="Arguments of the env's constructor, set as env.kwargs.NAME=VALUE."
    )
    wrappers: list[str | dict[str, dict[str, Any]]] = Field(
        description="Gymnasium wrappers, innermost first."
    )
    max_episode_steps: PositiveInt | None = Field(
        description="Truncates episodes after this many agent steps. null keeps the env's own limit."
    )
    seed: Seed = Field(description="The default of seed.")
    normalize_observation: bool = Field(
        description="Standardises each value, or each pixel. Where an observation has both, only the vectors."
    )
    normalize_reward: bool = Field(description="Divides rewards by the spread of their discounted sum.")
    action_mask: bool | None = Field(
        default=None,
        description="Obeys the mask of legal actions in the observation's action_mask, in "
        "info['action_mask'] or from env.action_masks(). null obeys one if the env offers it.",
    )
    self_contained: bool = Field(
        default=False,
        description="Saved and exported policies repeat actions and stack frames themselves, and sample if "
        "logger.test_sample. env.max_episode_steps then counts the env's own steps.",
    )

    @model_validator(mode="before")
    @classmethod
    def _split_control_name(cls, values: Any) -> Any:
        """`cheetah-run` is stored as its domain and its task, so that both spellings make the same run."""
        if not isinstance(values, dict) or values.get("library") != "dm_control":
            return values
        domain, _, task = str(values.get("name")).partition("-")
        return values | {"name": domain, "task": task} if task else values

    @field_validator("library")
    @classmethod
    def _library_exists(cls, library: str) -> str:
        known = [*built_in_libraries(), "gym", "python"]
        if library not in known and ":" not in library:
            raise ValueError(
                f"env.library={library} is not known.{did_you_mean(library, known)} Choose from "
                f"{', '.join(known)}, or name your own backend as module:Class"
            )
        return library

    @model_validator(mode="after")
    def _task_fits_library(self) -> Self:
        if self.task is not None and self.library != "dm_control":
            raise ValueError(f"env.task={self.task} needs env.library=dm_control. Set that, or env.task=null")
        return self

    @model_validator(mode="after")
    def _repeats_stay_legal(self) -> Self:
        if self.action_mask and (self.frame_skip or 1) > 1:
            raise ValueError(
                "env.frame_skip could repeat an action that env.action_mask no longer allows. Remove it"
            )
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
        repeats = 1 if self.self_contained else self.frame_skip or 1
        return self.max_episode_steps and self.max_episode_steps * repeats

    @property
    def wrapper_calls(self) -> list[tuple[str, dict[str, Any]]]:
        """Each wrapper's name and arguments."""
        entries: list[dict] = [{entry: {}} if isinstance(entry, str) else entry for entry in self.wrappers]
        return [call for entry in entries for call in entry.items()]

    def with_keys(self, keys: dict[str, Any]) -> Self:
        """A copy with other values. Another env's name drops the arguments that built this one."""
        values = self.model_dump()
        if keys.get("name", self.name) != self.name:
            values["kwargs"] = {}
            if self.library == "python":
                values["library"] = "gymnasium"
        kwargs = keys.get("kwargs", {})
        if isinstance(kwargs, dict):
            kwargs = values["kwargs"] | kwargs
        return self.model_validate(values | keys | {"kwargs": kwargs})
