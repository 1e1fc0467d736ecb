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

    @property
    def ordered_parts(self) -> list[Part]:
        """As an encoded observation holds them: the states, and then the images."""
        return sorted(self.parts, key=lambda part: part.is_image)

    @cached_property
    def columns(self) -> dict[SpacePath, slice]:
        """Where each part is in a flat encoded observation. Beside an image, a state's are bytes."""
        columns, start = {}, 0
        for part in self.ordered_parts:
            stop = start + part.size * (4 if self.image_shape and not part.is_image else 1)
            columns[part.path], start = slice(start, stop), stop
        return columns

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
        zeros: np.ndarray
        if self.image_shape is None:
            zeros = np.zeros((*batch, self.state_size), np.float32)
        elif not self.state_size:
            zeros = np.zeros((*batch, *self.image_shape), np.uint8)
        else:
            zeros = np.zeros((*batch, 4 * self.state_size + math.prod(self.image_shape)), np.uint8)
        return zeros if self.mask is None else add_mask(zeros, np.ones((*batch, self.mask.size)))

    def encode(self, observation: Any, action_mask: Any = None) -> np.ndarray:
        return self._join([part.encode(observation) for part in self.parts], (), observation, action_mask)

    def encode_rows(self, observations: Any, count: int, action_masks: Any = None) -> np.ndarray:
        """`encode` for `count` observations whose arrays are stacked on a first axis."""
        arrays = [
            _batch_of(part, count).encode(observations).reshape(count, *part.encoded_shape)
            for part in self.parts
        ]
        return self._join(arrays, (count,), observations, action_masks)

    def _join(self, arrays: list[np.ndarray], batch: tuple, observations: Any, masks: Any) -> np.ndarray:
        if self.image_shape and len({x.itemsize for x in arrays}) > 1:  # The states' bytes come first.
            arrays = [x.view(np.uint8).reshape(*batch, -1) for x in sorted(arrays, key=lambda x: -x.itemsize)]
        encoded = arrays[0] if len(arrays) == 1 else np.concatenate(arrays, len(batch))
        if self.mask is None:
            return encoded
        return add_mask(encoded, self.mask.read(observations, masks, math.prod(batch)).reshape(*batch, -1))

    def decode(self, encoded: np.ndarray, latest_frame: bool = False) -> list[Any]:
        """The env's form of each row, without left-out entries. `latest_frame` is for stacked frames."""
        flat = encoded.reshape(len(encoded), -1)
        columns = {part.path: part.decode(flat[:, self.columns[part.path]]) for part in self.parts}
        if latest_frame:
            columns = {path: column[:, -1] for path, column in columns.items()}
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
        return len(self.parts) == len(other.parts) and all(map(Part.has_same_space, self.parts, other.parts))

    def differences(self, other: "ObservationSpec") -> list[str]:
        before = {part.path: part for part in self.parts}
        after = {part.path: part for part in other.parts}
        sentences = []
        for path, part in before.items():
            if path in after:
                sentences += part.differences(after[path])
            else:
                sentences.append(f"{part.name} ({part.reading()}) is gone.")
        sentences += [f"{x.name} ({x.reading()}) is new." for x in other.parts if x.path not in before]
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
