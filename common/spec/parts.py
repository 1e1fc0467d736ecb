"""One array of an observation: how it is checked and encoded."""

import math
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from pydantic import BaseModel

from sotarl.common.errors import UserError, counted
from sotarl.common.spec.paths import SpacePath, listed, path_name, value_at

if TYPE_CHECKING:
    import gymnasium


class Part(BaseModel, frozen=True):
    """One array of an observation. `path` leads to it through Dict and Tuple spaces."""

    path: SpacePath = ()
    kind: Literal["values", "categories", "image_hwc", "image_chw"]
    shape: tuple[int, ...]
    counts: tuple[int, ...] = ()
    starts: tuple[int, ...] = ()
    # A stored spec may lack the fields below, and so may a dataset's.
    dtype: str | None = None
    # One number for the whole array, or one for each value. Empty if unknown.
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()
    multi_binary: bool = False
    # For values with two or more axes: where the channels are, if a network reads them as a grid.
    grid: Literal["hwc", "chw"] | None = None
    # Whether a network that is built on this spec reads it, and whether one on the spec's `for_critic` does.
    is_read: bool = True
    is_read_by_critic: bool = True

    @property
    def name(self) -> str:
        return path_name("observation", self.path)

    @property
    def is_image(self) -> bool:
        return self.kind.startswith("image")

    @property
    def channels_last(self) -> bool:
        return self.kind == "image_hwc" or self.grid == "hwc"

    @property
    def grid_shape(self) -> tuple[int, int, int]:
        """[C, H, W] of an image or a grid. Stacked frames count as channels."""
        height, width = self.shape[-3:-1] if self.channels_last else self.shape[-2:]
        return math.prod(self.shape) // (height * width), height, width

    @property
    def encoded_shape(self) -> tuple[int, ...]:
        if self.is_image:
            return self.grid_shape
        if self.kind == "categories":
            return (sum(self.counts),)
        return (math.prod(self.shape),)

    @property
    def size(self) -> int:
        """Of its encoded values."""
        return math.prod(self.encoded_shape)

    def repeated(self, times: int) -> "Part":
        """The part with a new first axis."""
        grown = {
            "shape": (times, *self.shape),
            "counts": self.counts * times,
            "starts": self.starts * times,
            "low": self.low * times if len(self.low) > 1 else self.low,
            "high": self.high * times if len(self.high) > 1 else self.high,
        }
        return self.model_copy(update=grown)

    def find(self, observation: Any) -> np.ndarray:
        """This part's array in an observation. One that does not fit the space is refused."""
        try:
            observation = value_at(observation, self.path)
            if hasattr(observation, "requires_grad"):  # A tensor, perhaps with a gradient or on a GPU.
                observation = observation.numpy(force=True)
            value = np.asarray(observation)
        except (LookupError, TypeError):
            raise self._misfit("is missing, but its space has it") from None
        except ValueError:
            raise self._misfit(f"is not one array, but its space says {self.shape}") from None
        if value.shape != self.shape:
            if isinstance(observation, dict) or observation is None:
                raise self._misfit(f"is {observation!r:.60}, but its space says an array of {self.shape}")
            raise self._misfit(f"has shape {value.shape}, but its space says {self.shape}")
        return value

    def encode(self, observation: Any) -> np.ndarray:
        value = self.find(observation)
        try:
            if self.is_image:
                return self._channels_first(value)
            is_whole = self.kind == "categories" or self.dtype == "uint8"
            if is_whole and value.dtype.kind == "f" and (value % 1 != 0).any():
                dtype = self.dtype or "int64"
                raise self._misfit(f"holds floats, but its space says whole numbers ({dtype})")
            return value.astype(np.float32).ravel() if self.kind == "values" else self._one_hot(value)
        except UserError:
            raise
        except (TypeError, ValueError):
            raise self._misfit(f"is {value.tolist()!r:.60}, but its space says numbers") from None

    def decode(self, encoded: np.ndarray) -> np.ndarray:
        """The inverse of `encode`, for rows [count, values]. A float64 keeps only float32's digits."""
        shape = (len(encoded), *self.shape)
        if encoded.itemsize == 1 and not self.is_image:  # Beside an image, they are bytes.
            encoded = np.ascontiguousarray(encoded).view(np.float32)
        if self.kind == "categories":
            codes = np.split(encoded, np.cumsum(self.counts)[:-1], 1)
            encoded = np.stack([code.argmax(1) for code in codes], 1) + self.starts
        elif self.kind == "image_hwc":
            encoded = np.moveaxis(encoded.reshape(*shape[:-3], shape[-1], *shape[-3:-1]), -3, -1)
        return encoded.astype(self.dtype or encoded.dtype, order="C").reshape(shape)

    def _one_hot(self, value: np.ndarray) -> np.ndarray:
        if not self.shape and 0 <= (choice := int(value) - self.starts[0]) < self.counts[0]:
            encoded = np.zeros(self.counts[0], np.float32)  # One Discrete value is common, and is quicker so.
            encoded[choice] = 1
            return encoded
        index = value.reshape(-1).astype(np.int64) - self.starts
        counts = np.array(self.counts)
        if ((index < 0) | (index >= counts)).any():
            raise UserError(f"{self.name} is {value}, outside its space. Fix the env's observation_space.")
        encoded = np.zeros(counts.sum(), np.float32)
        encoded[counts.cumsum() - counts + index] = 1
        return encoded

    def _channels_first(self, image: np.ndarray) -> np.ndarray:
        if image.dtype != np.uint8:  # It is accepted only if it holds pixels from 0 to 255.
            lowest, highest = image.min(), image.max()
            scaled_to_one = image.dtype.kind == "f" and 0 < highest <= 1
            if scaled_to_one or lowest < 0 or highest > 255 or (image % 1 != 0).any():
                raise UserError(
                    f"{self.name} holds {image.dtype} values from {lowest:.3g} to {highest:.3g}, but its "
                    "space says uint8 pixels from 0 to 255. Give uint8 pixels, or make it a Box of floats."
                )
        if self.kind == "image_hwc":
            image = np.moveaxis(image, -1, -3)
        return image.astype(np.uint8, order="C").reshape(self.encoded_shape)

    def _misfit(self, problem: str) -> UserError:
        return UserError(
            f"{self.name} {problem}. Give one observation that fits the env's observation_space."
        )

    def space(self) -> "gymnasium.Space":
        from gymnasium import spaces  # Not at the top: a saved policy then loads sooner.

        if self.kind == "categories":
            if not self.shape:
                return spaces.Discrete(self.counts[0], start=self.starts[0])
            counts = np.reshape(self.counts, self.shape)
            return spaces.MultiDiscrete(counts, start=np.reshape(self.starts, self.shape))
        if self.multi_binary:
            return spaces.MultiBinary(self.shape[0] if len(self.shape) == 1 else self.shape)
        if self.is_image:
            return spaces.Box(self._bound(self.low, 0, "uint8"), 255, self.shape, np.uint8)
        dtype: Any = self.dtype if self.dtype and self.low else "float32"
        low = self._bound(self.low, -np.inf, dtype)
        high = self._bound(self.high, np.inf, dtype)
        return spaces.Box(low, high, self.shape, dtype)

    def _bound(self, numbers: tuple[float, ...], unknown: float, dtype: str) -> np.ndarray:
        values: list[float] = list(numbers or [unknown])
        if np.issubdtype(dtype, np.integer):  # As a float, the largest int64 is rounded up.
            values = [min(int(value), np.iinfo(dtype).max) for value in values]
        return np.resize(np.array(values, dtype), self.shape)

    def reading(self) -> str:
        """What the agent takes this part to be."""
        if self.is_image:
            channels, height, width = self.grid_shape
            return f"an image, {counted(channels, 'channel')} of {height}x{width}"
        if self.kind == "categories":
            return f"{counted(len(self.counts), 'category code')} with {listed(self.counts)} choices, one-hot"
        values = counted(math.prod(self.shape), "value")
        if len(self.shape) < 2:
            return values
        return f"{values}, flattened from {'x'.join(map(str, self.shape))}"

    def describe(self, hints: bool = True) -> str:
        """A game's board needs no hint, as self_play has layers of its own for it."""
        line = f"{self.name}: {self.reading()}"
        if self.grid is None or not hints:
            return line
        channels, height, width = self.grid_shape
        return (
            f"{line} (network.encoder=cnn reads them as {counted(channels, 'channel')} of {height}x{width})"
        )

    def has_same_space(self, other: "Part") -> bool:
        """Whether one env could have given both, whichever axis each takes for the channels."""
        if self.dtype and other.dtype and self.dtype != other.dtype:
            return False
        mine = (self.path, self.shape, self.counts, self.starts, self.is_image)
        return mine == (other.path, other.shape, other.counts, other.starts, other.is_image)

    def differences(self, other: "Part") -> list[str]:
        """Bounds and dtypes are left out, because they do not change the encoding."""
        if self.shape != other.shape:
            return [f"{self.name} had shape {self.shape}, and now has shape {other.shape}."]
        if self.kind != other.kind or self.counts != other.counts:
            return [f"{self.name} was {self.reading()}, and is now {other.reading()}."]
        if self.starts != other.starts:
            return [f"{self.name} counted from {listed(self.starts)}, and now from {listed(other.starts)}."]
        return []


class BlankPart(Part, frozen=True):
    """Stands for a part that acting does not need. It is all zeros, whatever the observation holds."""

    def encode(self, observation: Any) -> np.ndarray:
        return np.zeros(self.encoded_shape, np.uint8 if self.is_image else np.float32)
