"""Notices about envs that run, but would train worse than their authors expect."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sotarl.common.config import EnvConfig
from sotarl.common.envs.contract import is_envbase
from sotarl.common.envs.notices import Notices
from sotarl.common.envs.own_generators import has_unseeded_np_random
from sotarl.common.envs.randomness import PrivateRandomness, torch_modes
from sotarl.common.spec import Spec

# Where normalising wrappers keep their running statistics, and the key that does the same job.
STATISTICS = {"obs_rms": "env.normalize_observation", "return_rms": "env.normalize_reward"}
# An "image" with no value above this is taken to hold codes, such as a board's pieces.
LARGEST_CODE = 31
# How many of the first observations, in which something shows, must all be that dark.
DARK_OBSERVATIONS = 8
# How many of the first observations must be all black.
BLACK_OBSERVATIONS = 32


def inspect_default_dtype(randomness: PrivateRandomness, notices: Notices) -> None:
    """`randomness` was active as the env was imported or built."""
    own = randomness.torch_modes
    ours = torch_modes()
    if own and ours and own.default_dtype != ours.default_dtype:
        notices.show(
            f"The env sets torch's default dtype to {own.default_dtype}, but it is stepped with "
            f"{ours.default_dtype}. Give dtype= to each of its tensors that needs another."
        )


def inspect_constructor(randomness: PrivateRandomness, seed: int, notices: Notices) -> None:
    """`randomness` was active with `seed` as the env was built."""
    if randomness.has_drawn_since(seed):
        notices.show(
            "The env's constructor uses a global random generator, which each copy gets with another seed. "
            "What it draws, such as a maze, then differs between training and evaluation. For one task, draw "
            "from a generator with a fixed seed, such as np.random.default_rng(0)."
        )


class Pitfalls:
    def __init__(self, cfg: EnvConfig, spec: Spec, notices: Notices) -> None:
        self.spec = spec
        self.notices = notices
        self.obeys_mask = cfg.action_mask
        observation = spec.observation
        pixels_are_normalized = cfg.normalize_observation and not observation.state_size
        # Whether `inspect_observations` still has something to find out.
        self.watching = observation.image_shape is not None and not (cfg.from_pixels or pixels_are_normalized)
        self.observations = 0
        self.dark_observations = 0
        self.brightest = {part.name: 0 for part in observation.parts if part.is_image}

    def inspect_env(self, layers: list[Any]) -> None:
        for layer in layers:
            for attribute, key in STATISTICS.items():
                if attribute in vars(layer):
                    self._warn_of_statistics(type(layer).__name__, f"{key}=true")
            if is_envbase(layer):
                self._inspect_transforms(layer)
            elif hasattr(layer, "action_masks"):
                self._tell_of_mask("action_masks()")
        for part in self.spec.observation.parts:
            if part.path[-1:] == ("action_mask",):
                self._tell_of_mask(part.name)

    def _inspect_transforms(self, env: Any) -> None:
        for module in env.modules():
            if type(module).__name__.startswith("VecNorm"):
                keys = " or ".join(f"{key}=true" for key in STATISTICS.values())
                self._warn_of_statistics(type(module).__name__, keys)

    def inspect_info(self, info: Mapping[str, Any]) -> None:
        if "action_mask" in info:
            self._tell_of_mask("info['action_mask']")

    def inspect_observations(self, encoded: np.ndarray) -> None:
        if not self.watching:
            return
        images = self.spec.observation.images(encoded)
        first_channel = 0
        for part in self.spec.observation.parts:
            if part.is_image:
                channels = images[:, first_channel : first_channel + part.grid_shape[0]]
                self.brightest[part.name] = max(self.brightest[part.name], int(channels.max()))
                first_channel += part.grid_shape[0]
        dark = [name for name, value in self.brightest.items() if 0 < value <= LARGEST_CODE]
        black = [name for name, value in self.brightest.items() if value == 0]
        self.observations += 1
        self.dark_observations += bool(images.any())
        if dark and self.dark_observations == DARK_OBSERVATIONS:
            self._tell_of_codes(dark[0])
        if black and self.observations == BLACK_OBSERVATIONS:
            self.notices.show(
                f"{black[0]} is all black in its first {BLACK_OBSERVATIONS} steps. If its pixels are floats "
                "from 0 to 1, multiply them by 255 before the cast to uint8."
            )
        may_hold_codes = bool(dark or black) and self.dark_observations < DARK_OBSERVATIONS
        self.watching = may_hold_codes or (bool(black) and self.observations < BLACK_OBSERVATIONS)

    def inspect_seeding(self, env: Any) -> None:
        if has_unseeded_np_random(env.unwrapped):
            self.notices.show(
                "The env uses self.np_random, but its reset() does not seed it, so runs will not repeat. "
                "Start reset() with super().reset(seed=seed)."
            )

    def _warn_of_statistics(self, wrapper: str, keys: str) -> None:
        self.notices.show(
            f"Warning: {wrapper} keeps running statistics inside each env. Evaluation envs start with their "
            f"own, and checkpoints and saved policies have none, so scores will be wrong. Remove it, and set "
            f"{keys}."
        )

    def _tell_of_mask(self, where: str) -> None:
        if not self.obeys_mask:
            self.notices.show(
                f"The env offers an action mask in {where}. Set env.action_mask=true to obey it. Until then "
                "the agent also chooses illegal actions."
            )

    def _tell_of_codes(self, name: str) -> None:
        self.notices.show(
            f"{name} is read as an image and divided by 255, but its first values are all below "
            f"{LARGEST_CODE + 1}. If they are codes, that leaves them close to 0. Give its Box the true "
            "high, or set env.wrappers=[sotarl.common.envs.codes.CodesAsValues]. Then network.encoder=cnn "
            "reads it as a grid."
        )
