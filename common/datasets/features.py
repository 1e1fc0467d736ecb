"""Chooses among the named features of a robot's recording, and gives them to `build_dataset`."""

import itertools
import math
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from sotarl.common.datasets.build import build_dataset
from sotarl.common.datasets.columns import Column, nested_key, side_by_side
from sotarl.common.datasets.dataset import Dataset
from sotarl.common.datasets.episodes import terminal_column
from sotarl.common.datasets.keys import named
from sotarl.common.datasets.request import Request
from sotarl.common.errors import UserError
from sotarl.common.spec.paths import SpacePath

# The field that each key of `replay_buffer.columns` chooses.
FIELDS = {"observation": "observations", "action": "actions", "reward": "rewards", "terminated": "terminals"}
# LeRobot's names for the entries of its own envs' observations.
ALIASES = {"agent_pos": "state", "pixels": "image"}
# The most that a frame's longer side has by default. The usual encoder gives 480x640 some 270,000 features.
USUAL_SIDE = 128


class Features:
    def __init__(
        self, shapes: dict[str, Any], cameras: Collection[str], usual: dict[str, list[str]], request: Request
    ) -> None:
        """`usual` has the features of each of `FIELDS`, where the user names none. Cameras are [H, W, 3]."""
        self.shapes = shapes
        self.cameras = cameras
        self.request = request
        # For each key that `build_dataset` takes, the features that stand side by side in it.
        self.chosen: dict[str, list[str]] = {}
        # Any other array is a depth map, and too large to be taken for a state.
        states = [name for name, shape in shapes.items() if len(shape) < 3 and math.prod(shape[1:]) < 64]
        usual["observation"] = [name for name in usual["observation"] if name in cameras or name in states]
        for key, field in FIELDS.items():
            names = named(request.columns, key, list(shapes), "features") or usual[key]
            if not names and key != "terminated" and (key != "reward" or request.needs_rewards):
                raise UserError(
                    f"it has no {key}. It has: {', '.join(shapes)}. Name one with "
                    f"replay_buffer.columns.{key}=NAME.{' With no rewards, use bc.' * (key == 'reward')}"
                )
            if names:
                self.chosen |= {nested_key(field, path): x for path, x in self._by_path(key, names).items()}
        self.names = list(dict.fromkeys(itertools.chain(*self.chosen.values())))
        request.notes.append(f"Features used: {', '.join(self.names)}.")
        request.note_unread([name for name in shapes if name not in self.names])

    def _by_path(self, key: str, names: list[str]) -> dict[SpacePath, list[str]]:
        """With no spec, features keep their names. Otherwise each entry of the space finds its feature."""
        space = getattr(self.request.spec, key, None)
        if space is None and (key == "observation" or (key == "action" and len(names) > 1)):
            return {(name,): [name] for name in names}
        if space is None or not space.parts:
            return {(): names}
        found: dict[SpacePath, list[str]] = {}
        is_named = bool(getattr(self.request.columns, key))
        for part in space.parts:
            is_image = getattr(part, "is_image", False)
            alike = [name for name in names if (name in self.cameras) == is_image]
            fitting = _called(part.path, names if is_image else alike)
            is_joined = is_named and not part.path and not is_image
            if not fitting and (is_named or not part.path):
                whole = [name for name in alike if math.prod(self.shapes[name]) == math.prod(part.shape)]
                fitting = alike if is_joined else whole or alike
            if not fitting or (len(fitting) > 1 and not is_joined) or fitting in found.values():
                raise UserError(
                    f"{part.name} has shape {part.shape}, and no one feature of {', '.join(names)} stands "
                    f"for it. Choose with replay_buffer.columns.{key}, or give the env the dataset's names."
                )
            found[part.path] = fitting
        return found

    def build(
        self, lengths: np.ndarray, sources: list[Path], read: Callable, read_next: Callable | None = None
    ) -> Dataset:
        """`read` gives a feature's Column, or a camera's RGB frames. `sources[0]` names it in the cache."""
        columns = {}
        for key, names in self.chosen.items():
            columns[key] = self._column(key, names, read, int(lengths.sum()))
            if read_next and key.startswith("observations"):
                columns[f"next_{key}"] = self._column(key, names, read_next, int(lengths.sum()))
        ends = columns.get("terminals")
        ended = ends.flags()[np.cumsum(lengths) - 1] if ends else np.zeros(len(lengths), bool)
        columns["terminals"] = terminal_column(ends.key if ends else "", ended, lengths, self.request)
        return build_dataset(columns, self.request, lengths=lengths, sources=sources)

    def _column(self, key: str, names: list[str], read: Callable, steps: int) -> Column:
        cameras = [name for name in names if name in self.cameras]
        if not cameras:
            return replace(side_by_side([read(name) for name in names]), key=", ".join(names))
        if not key.startswith("observations"):
            raise UserError(f"'{cameras[0]}' is a camera, so it can only be an observation.")
        (name,) = cameras
        parts = self.request.spec.observation.parts if self.request.spec else ()
        part = next((x for x in parts if x.is_image and nested_key("observations", x.path) == key), None)
        # The networks take all cameras at one size.
        smallest = min((self.shapes[x][:2] for x in self.names if x in self.cameras), key=math.prod)
        scale = (self.request.image_size or min(USUAL_SIDE, max(smallest))) / max(smallest)
        height, width = part.grid_shape[1:] if part else (round(side * scale) for side in smallest)
        if (height, width) != self.shapes[name][:2]:
            self.request.notes.append(
                f"Resized '{name}' to {height}x{width}. Give the policy its frames so too, as by Pillow's "
                f"image.resize(({width}, {height}), Image.Resampling.BOX)."
            )
        frames = (_resized(frame, height, width) for frame in read(name))
        axes = (2, 0, 1) if part and not part.channels_last else (0, 1, 2)

        def next_frames(start: int, stop: int) -> np.ndarray:
            """Observations are read once, and in order."""
            return np.stack([frame.transpose(axes) for frame in itertools.islice(frames, stop - start)])

        return Column(name, (steps, *((height, width, 3)[x] for x in axes)), np.dtype(np.uint8), next_frames)


def _called(path: SpacePath, names: list[str]) -> list[str]:
    """The features whose names are, or else end as, that of a space's entry."""
    own = "/".join(map(str, path))
    last = own.rpartition("/")[2]
    endings = (f".{last}", f".{ALIASES.get(last, last)}")
    return [own] if own in names else [name for name in names if f".{name}".endswith(endings)]


def _resized(frame: np.ndarray, height: int, width: int) -> np.ndarray:
    if frame.shape[:2] == (height, width):
        return frame
    return np.asarray(Image.fromarray(frame).resize((width, height), Image.Resampling.BOX))
