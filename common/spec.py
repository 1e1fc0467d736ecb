"""What an agent sees and does, and how that maps to an env's own values.

These are plain data, so a saved policy carries them and needs no env.
"""

import math
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from pydantic import BaseModel

from sotarl.common.errors import UserError

if TYPE_CHECKING:
    import torch

ActionKind = Literal["continuous", "discrete", "multi_discrete"]


class Part(BaseModel, frozen=True):
    """One array of an observation. `path` leads to it through Dict and Tuple spaces."""

    path: tuple[str | int, ...] = ()
    kind: Literal["values", "categories", "image_hwc", "image_chw"]
    shape: tuple[int, ...]
    counts: tuple[int, ...] = ()
    starts: tuple[int, ...] = ()

    @property
    def is_image(self) -> bool:
        return self.kind.startswith("image")

    @property
    def encoded_shape(self) -> tuple[int, ...]:
        if self.is_image:
            height, width = self.shape[-3:-1] if self.kind == "image_hwc" else self.shape[-2:]
            return math.prod(self.shape) // (height * width), height, width
        return (sum(self.counts) if self.kind == "categories" else math.prod(self.shape),)

    def repeated(self, times: int) -> "Part":
        """The part with a new first axis."""
        grown = {"shape": (times, *self.shape), "counts": self.counts * times, "starts": self.starts * times}
        return self.model_copy(update=grown)

    def encode(self, observation: Any) -> np.ndarray:
        for key in self.path:
            observation = observation[key]
        value = np.asarray(observation)
        if value.shape != self.shape:
            raise UserError(
                f"{self._name} has shape {value.shape}, but its space says {self.shape}. "
                "Give one observation that fits the env's observation_space."
            )
        if self.kind == "values":
            return value.astype(np.float32).ravel()
        if self.kind == "categories":
            return self._one_hot(value)
        channels_first = np.moveaxis(value, -1, -3) if self.kind == "image_hwc" else value
        return channels_first.astype(np.uint8, order="C").reshape(self.encoded_shape)

    def _one_hot(self, value: np.ndarray) -> np.ndarray:
        index = value.reshape(-1).astype(np.int64) - self.starts
        counts = np.array(self.counts)
        if ((index < 0) | (index >= counts)).any():
            raise UserError(f"{self._name} is {value}, outside its space. Fix the env's observation_space.")
        encoded = np.zeros(counts.sum(), np.float32)
        encoded[counts.cumsum() - counts + index] = 1
        return encoded

    @property
    def _name(self) -> str:
        return "observation" + "".join(f"[{key!r}]" for key in self.path)


class ObservationSpec(BaseModel, frozen=True):
    """An observation as one array: a float32 state, a uint8 [C, H, W] image, or the bytes of both.

    `frame_stack` says that the image's channels are that many consecutive frames, oldest first.
    """

    parts: tuple[Part, ...]
    frame_stack: int = 1

    @cached_property
    def state_size(self) -> int:
        return sum(part.encoded_shape[0] for part in self.parts if not part.is_image)

    @cached_property
    def image_shape(self) -> tuple[int, ...] | None:
        shapes = [part.encoded_shape for part in self.parts if part.is_image]
        return (sum(shape[0] for shape in shapes), *shapes[0][1:]) if shapes else None

    def zeros(self, *batch: int) -> np.ndarray:
        if self.image_shape is None:
            return np.zeros((*batch, self.state_size), np.float32)
        if not self.state_size:
            return np.zeros((*batch, *self.image_shape), np.uint8)
        return np.zeros((*batch, 4 * self.state_size + math.prod(self.image_shape)), np.uint8)

    def encode(self, observation: Any) -> np.ndarray:
        if len(self.parts) == 1:
            return self.parts[0].encode(observation)
        return _join([part.encode(observation) for part in self.parts], ())

    def encode_rows(self, observations: Any, count: int) -> np.ndarray:
        """`encode` for `count` observations whose arrays are stacked on a first axis."""
        columns = [
            part.repeated(count).encode(observations).reshape(count, *part.encoded_shape)
            for part in self.parts
        ]
        return _join(columns, (count,))

    def state(self, encoded: np.ndarray) -> np.ndarray:
        """The float part of encoded observations. There must be one."""
        if self.image_shape is None:
            return encoded
        return np.ascontiguousarray(encoded[..., : 4 * self.state_size]).view(np.float32)

    def images(self, encoded: np.ndarray) -> np.ndarray:
        """The [steps, C, H, W] images of encoded observations. There must be some."""
        pixels = encoded.reshape(len(encoded), -1)[:, 4 * self.state_size :]
        return pixels.reshape(-1, *self.image_shape or ())


def _join(arrays: list[np.ndarray], batch: tuple[int, ...]) -> np.ndarray:
    """Encoded parts as one array. Where there are both, the states' bytes come before the images'."""
    states = [array for array in arrays if array.itemsize > 1]
    if len(states) in (0, len(arrays)):
        return np.concatenate(arrays, len(batch))
    images = [array.reshape(*batch, -1) for array in arrays if array.itemsize == 1]
    return np.concatenate([state.view(np.uint8) for state in states] + images, -1)


class ActionSpec(BaseModel, frozen=True):
    """Agents act in [-1, 1] or count from 0. `decode` gives the env its own values and dtype."""

    kind: ActionKind
    shape: tuple[int, ...]
    dtype: str
    low: tuple[float, ...]
    high: tuple[float, ...]

    @property
    def size(self) -> int:
        return len(self.low)

    @cached_property
    def counts(self) -> list[int]:
        """The number of choices in each dimension of a discrete or multi-discrete action."""
        return [int(high - low) + 1 for low, high in zip(self.low, self.high, strict=True)]

    @property
    def bounded(self) -> bool:
        return all(map(math.isfinite, self.low + self.high))

    def zeros(self, *batch: int) -> np.ndarray:
        return np.zeros((*batch, self.size), np.float32 if self.kind == "continuous" else np.int64)

    def random(self, count: int, device: "torch.device | None" = None) -> "torch.Tensor":
        import torch  # Not at the top: env workers then start in a fraction of the time and memory.

        uniform = torch.rand(count, self.size, device=device)
        if self.kind == "continuous":
            return 2 * uniform - 1
        return torch.stack([uniform[:, i] * n for i, n in enumerate(self.counts)], -1).long()

    def decode(self, action: np.ndarray) -> Any:
        """The env's form of one action of shape [size]."""
        if self.kind == "discrete":
            return self._choices[action.item()]
        centre, scale, low, high = self.affine
        if self.kind == "continuous":
            value = np.minimum(np.maximum(centre + scale * action, low), high)
        else:
            value = low + action
        return value.astype(self.dtype).reshape(self.shape)[()]

    def in_terms_of(self, other: "ActionSpec", actions: np.ndarray) -> np.ndarray:
        """The same env actions, for an agent that acts within the other's bounds."""
        if self.kind != "continuous":
            return actions + np.subtract(self.low, other.low).astype(np.int64)
        (centre, scale, *_) = self.affine
        (other_centre, other_scale, *_) = other.affine
        return ((centre + scale * actions.clip(-1, 1) - other_centre) / other_scale).astype(np.float32)

    @cached_property
    def _choices(self) -> np.ndarray:
        return np.arange(self.low[0], self.high[0] + 1).astype(self.dtype)

    @cached_property
    def affine(self) -> tuple[np.ndarray, ...]:
        low = np.array(self.low)
        high = np.array(self.high)
        # A dimension with an open end is clipped, but not scaled.
        closed = np.isfinite(low) & np.isfinite(high)
        start = np.where(closed, low, -1)
        end = np.where(closed, high, 1)
        return (start + end) / 2, (end - start) / 2, low, high


class Spec(BaseModel, frozen=True):
    observation: ObservationSpec
    action: ActionSpec

    def stacked(self, depth: int) -> "Spec":
        """For observations that hold the last `depth` of these."""
        parts = tuple(part.repeated(depth) for part in self.observation.parts)
        one_image = len(parts) == 1 and parts[0].is_image
        observation = ObservationSpec(parts=parts, frame_stack=depth if one_image else 1)
        return Spec(observation=observation, action=self.action)


# Arrays [envs, steps, ...] under TorchRL's keys. A TensorDict costs too much to build at every step.
TransitionArrays = dict[str | tuple[str, str], np.ndarray]


def empty_transitions(spec: Spec, envs: int, steps: int) -> TransitionArrays:
    return {
        "observation": spec.observation.zeros(envs, steps),
        "action": spec.action.zeros(envs, steps),
        ("next", "observation"): spec.observation.zeros(envs, steps),
        ("next", "reward"): np.zeros((envs, steps, 1), np.float32),
        ("next", "terminated"): np.zeros((envs, steps, 1), bool),
        ("next", "done"): np.zeros((envs, steps, 1), bool),
    }
