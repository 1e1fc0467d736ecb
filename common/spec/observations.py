"""A whole observation, as the one array that agents and buffers hold."""

import math
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import BaseModel

from sotarl.common.spec.masks import ActionMask
from sotarl.common.spec.parts import BlankPart, Part
from sotarl.common.spec.paths import SpacePath, nest, path_name

if TYPE_CHECKING:
    import gymnasium


class LeftOut(BaseModel, frozen=True):
    """An entry of the observation that no network can read, such as text."""

    path: SpacePath
    space_type: str

    def describe(self) -> str:
        name = path_name("observation", self.path)
        return f"{name}: left out, because {self.space_type} spaces are not supported"


class ObservationSpec(BaseModel, frozen=True):
    """An observation as one array: a float32 state, a uint8 [C, H, W] image, or the bytes of both.

    `frame_stack` says that the image's channels are that many consecutive frames, oldest first.
    With a `mask`, that array is flat, and the mask's flags follow it as 0 and 1.
    """

    parts: tuple[Part, ...]
    frame_stack: int = 1
    left_out: tuple[LeftOut, ...] = ()
    mask: ActionMask | None = None

    @cached_property
    def state_size(self) -> int:
        return sum(part.encoded_shape[0] for part in self.parts if not part.is_image)

    @cached_property
    def image_shape(self) -> tuple[int, ...] | None:
        shapes = [part.encoded_shape for part in self.parts if part.is_image]
        return (sum(shape[0] for shape in shapes), *shapes[0][1:]) if shapes else None

    def with_parts(self, parts: Iterable[Part]) -> "ObservationSpec":
        return ObservationSpec(**dict(self) | {"parts": tuple(parts)})

    @property
    def for_critic(self) -> "ObservationSpec":
        """To build a critic with. It takes the same array as the actor, and reads `network.critic_keys`."""
        return self.with_parts(x.model_copy(update={"is_read": x.is_read_by_critic}) for x in self.parts)

    @cached_property
    def acting_parts(self) -> tuple[Part, ...]:
        """What a policy asks for: the parts that its actor reads, and any that hold the mask."""
        in_mask = [part.path for part in self.mask.parts] if self.mask else []
        return tuple(part for part in self.parts if part.is_read or part.path in in_mask)

    @cached_property
    def for_acting(self) -> "ObservationSpec":
        """To encode observations that may have only the `acting_parts`."""
        return self.with_parts(x if x in self.acting_parts else BlankPart(**dict(x)) for x in self.parts)

    def zeros(self, *batch: int) -> np.ndarray:
        """With a mask, every action is legal."""
        zeros = self._zeros(batch)
        return zeros if self.mask is None else add_mask(zeros, np.ones((*batch, self.mask.size)))

    def _zeros(self, batch: tuple[int, ...]) -> np.ndarray:
        if self.image_shape is None:
            return np.zeros((*batch, self.state_size), np.float32)
        if not self.state_size:
            return np.zeros((*batch, *self.image_shape), np.uint8)
        return np.zeros((*batch, 4 * self.state_size + math.prod(self.image_shape)), np.uint8)

    def encode(self, observation: Any, action_mask: Any = None) -> np.ndarray:
        if len(self.parts) == 1:
            encoded = self.parts[0].encode(observation)
        else:
            encoded = _join([part.encode(observation) for part in self.parts], ())
        if self.mask is None:
            return encoded
        return add_mask(encoded, self.mask.read(observation, action_mask, 1)[0])

    def encode_rows(self, observations: Any, count: int, action_masks: Any = None) -> np.ndarray:
        """`encode` for `count` observations whose arrays are stacked on a first axis."""
        columns = [
            _batch_of(part, count).encode(observations).reshape(count, *part.encoded_shape)
            for part in self.parts
        ]
        encoded = columns[0] if len(columns) == 1 else _join(columns, (count,))
        if self.mask is None:
            return encoded
        return add_mask(encoded, self.mask.read(observations, action_masks, count))

    def decode(self, encoded: np.ndarray, latest_frame: bool = False) -> list[Any]:
        """The env's form of each row, without left-out entries. `latest_frame` is for stacked frames."""
        states = self.state(encoded) if self.state_size else encoded
        pixels = self.images(encoded).reshape(len(encoded), -1) if self.image_shape else encoded
        unread = {False: states, True: pixels}
        columns = {}
        for part in self.parts:
            size = math.prod(part.encoded_shape)
            column = part.decode(unread[part.is_image][:, :size])
            unread[part.is_image] = unread[part.is_image][:, size:]
            columns[part.path] = column[:, -1] if latest_frame else column
        return [nest({path: column[row] for path, column in columns.items()}) for row in range(len(encoded))]

    def legal_actions(self, encoded: Any) -> Any:
        """The mask [..., choices] in encoded or normalised observations, as arrays or tensors, or None."""
        return None if self.mask is None else encoded[..., -self.mask.size :] != 0

    def without_mask(self, encoded: Any) -> Any:
        """Encoded or normalised observations, as they would be with no mask."""
        if self.mask is None:
            return encoded
        rest = encoded[..., : -self.mask.size]
        return rest if self.state_size else rest.reshape(*rest.shape[:-1], *self.image_shape or ())

    def state(self, encoded: np.ndarray) -> np.ndarray:
        """The float part of encoded observations. There must be one."""
        if self.image_shape is None:
            return self.without_mask(encoded)
        return np.ascontiguousarray(encoded[..., : 4 * self.state_size]).view(np.float32)

    def images(self, encoded: np.ndarray) -> np.ndarray:
        """The [steps, C, H, W] images of encoded observations. There must be some."""
        pixels = self.without_mask(encoded).reshape(len(encoded), -1)[:, 4 * self.state_size :]
        return pixels.reshape(-1, *self.image_shape or ())

    def space(self) -> "gymnasium.Space":
        """The Gymnasium space of what the agent sees: after frame stacking, without left-out entries."""
        from gymnasium import spaces  # Not at the top: a saved policy then loads sooner.

        return nest({part.path: part.space() for part in self.parts}, spaces.Dict, spaces.Tuple)

    def describe(self, hints: bool = True) -> list[str]:
        lines = [part.describe(hints) for part in self.parts] + [entry.describe() for entry in self.left_out]
        return lines if self.mask is None else [*lines, f"action mask: {self.mask.size} flags"]

    def has_same_space(self, other: "ObservationSpec") -> bool:
        if len(self.parts) != len(other.parts):
            return False
        return all(mine.has_same_space(theirs) for mine, theirs in zip(self.parts, other.parts, strict=True))

    def differences(self, other: "ObservationSpec") -> list[str]:
        before = {part.path: part for part in self.parts}
        after = {part.path: part for part in other.parts}
        sentences = []
        for path, part in before.items():
            if path in after:
                sentences += part.differences(after[path])
            else:
                sentences.append(f"{part.name} ({part.reading()}) is gone.")
        for path, part in after.items():
            if path not in before:
                sentences.append(f"{part.name} ({part.reading()}) is new.")
        if (self.mask is None) != (other.mask is None):
            sentences.append(f"env.action_mask was {'false' if self.mask is None else 'true'}.")
        if not sentences and self.frame_stack != other.frame_stack:
            sentences.append(f"env.frame_stack was {self.frame_stack}, and is now {other.frame_stack}.")
        return sentences


def _batch_of(part: Part, count: int) -> Part:
    """`part.repeated` without the bounds, which encoding does not read, and which are slow to copy."""
    grown = {"shape": (count, *part.shape), "counts": part.counts * count, "starts": part.starts * count}
    return part.model_copy(update=grown)


def add_mask(encoded: np.ndarray, flags: np.ndarray) -> np.ndarray:
    flat = encoded.reshape(*flags.shape[:-1], -1)
    return np.concatenate([flat, flags], -1, dtype=encoded.dtype, casting="unsafe")


def _join(arrays: list[np.ndarray], batch: tuple[int, ...]) -> np.ndarray:
    """Encoded parts as one array. Where there are both, the states' bytes come before the images'."""
    states = [array for array in arrays if array.itemsize > 1]
    if len(states) in (0, len(arrays)):
        return np.concatenate(arrays, len(batch))
    images = [array.reshape(*batch, -1) for array in arrays if array.itemsize == 1]
    return np.concatenate([state.view(np.uint8) for state in states] + images, -1)
