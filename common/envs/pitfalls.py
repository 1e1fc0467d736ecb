"""Notices about envs that run, but would train worse than their authors expect."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sotarl.common.config import EnvConfig
from sotarl.common.envs.contract import is_envbase
from sotarl.common.envs.notices import Notices
from sotarl.common.spec import Spec

# Where normalising wrappers keep their running statistics, and the key that does the same job.
STATISTICS = {"obs_rms": "env.normalize_observation", "return_rms": "env.normalize_reward"}
# An "image" with no value above this is taken to hold codes, such as a board's pieces.
LARGEST_CODE = 31
# How many of the first observations, in which something shows, must all be that dark.
DARK_OBSERVATIONS = 8


class Pitfalls:
    def __init__(self, cfg: EnvConfig, spec: Spec, notices: Notices) -> None:
        self.spec = spec
        self.notices = notices
        self.obeys_mask = cfg.action_mask
        observation = spec.observation
        pixels_are_normalized = cfg.normalize_observation and not observation.state_size
        # Whether `inspect_observations` still has something to find out.
        self.watching = observation.image_shape is not None and not (cfg.from_pixels or pixels_are_normalized)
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
        if not images.any():
            return
        first_channel = 0
        for part in self.spec.observation.parts:
            if part.is_image:
                channels = images[:, first_channel : first_channel + part.grid_shape[0]]
                self.brightest[part.name] = max(self.brightest[part.name], int(channels.max()))
                first_channel += part.grid_shape[0]
        dark = [name for name, value in self.brightest.items() if 0 < value <= LARGEST_CODE]
        self.dark_observations += 1
        self.watching = bool(dark) and self.dark_observations < DARK_OBSERVATIONS
        if dark and not self.watching:
            self._tell_of_codes(dark[0])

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
