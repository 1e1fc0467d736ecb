"""Notices about envs that run, but would train worse than their authors expect."""

from typing import Any

import gymnasium
import numpy as np

from sotarl.common.config import EnvConfig
from sotarl.common.envs.base import Backend
from sotarl.common.envs.notices import Notices
from sotarl.common.envs.randomness import PrivateRandomness, torch_modes
from sotarl.common.envs.seeding import has_unseeded_np_random
from sotarl.common.errors import UserError
from sotarl.common.spec import Spec

# An "image" with no value above this is taken to hold codes, such as a board's pieces.
LARGEST_CODE = 31
# How many of the first observations, in which something shows, must all be that dark.
DARK_OBSERVATIONS = 8
# How many of the first observations must be all black.
BLACK_OBSERVATIONS = 32


def inspect_default_dtype(randomness: PrivateRandomness, notices: Notices) -> None:
    """`randomness` was active as the env was imported or built."""
    own, ours = randomness.torch_modes, torch_modes()
    if own and ours and own[1] != ours[1]:
        notices.show(
            f"The env sets torch's default dtype to {own[1]}, but it is stepped with {ours[1]}. Give dtype= "
            "to each of its tensors that needs another."
        )


def inspect_constructor(randomness: PrivateRandomness, seed: int, notices: Notices) -> None:
    """`randomness` was active with `seed` as the env was built."""
    if randomness.has_drawn_since(seed):
        notices.show(
            "The env's constructor uses a global random generator, which each copy gets with another seed. "
            "What it draws, such as a maze, then differs between training and evaluation. For one task, draw "
            "from a generator with a fixed seed, such as np.random.default_rng(0)."
        )


def all_layers(backend: Backend) -> list[Any]:
    """With those of the envs inside a `SyncVectorEnv`."""
    innermost = backend.layers[-1]
    envs = innermost.envs if isinstance(innermost, gymnasium.vector.SyncVectorEnv) else []
    return [*backend.layers, *(layer for env in envs for layer in Backend.layers_of(env))]


def check_mask_is_for_these_actions(backend: Backend) -> None:
    """For a mask that was found, and not asked for. It may be that of the env inside a wrapper."""
    for layer in all_layers(backend):
        if isinstance(layer, gymnasium.ActionWrapper | gymnasium.vector.VectorActionWrapper):
            raise UserError(
                f"The env offers an action mask, but {type(layer).__name__} changes its actions. Set "
                "env.action_mask=true if the mask is for the agent's actions, or false to ignore it."
            )


def inspect_statistics(backend: Backend, notices: Notices, may_refuse: bool) -> None:
    """Running statistics inside an env are neither in checkpoints and policies nor in the evaluation envs."""
    problem = "keeps running statistics inside each env, which evaluation envs and saved policies lack"
    if backend.offers("return_rms"):
        notices.show(
            f"Warning: a wrapper such as NormalizeReward {problem}, so the reported returns are not the "
            "task's. Remove it, and set env.normalize_reward=true."
        )
    # Statistics that have been frozen are the same in every copy.
    owners = [layer for layer in all_layers(backend) if "obs_rms" in getattr(layer, "__dict__", ())]
    frozen = bool(owners) and not any(getattr(layer, "update_running_mean", True) for layer in owners)
    if backend.offers("obs_rms") and not frozen:
        text = (
            f"A wrapper such as NormalizeObservation or VecNorm {problem}, so the policy would act on other "
            "inputs there. Remove it, and set env.normalize_observation=true."
        )
        if may_refuse:
            raise UserError(text)
        notices.show(text)


def inspect_seeding(backend: Backend, notices: Notices) -> None:
    if backend.copies and any(map(has_unseeded_np_random, backend.layers)):
        notices.show(
            "The env uses self.np_random, but its reset() does not seed it, so runs will not repeat. "
            "Start reset() with super().reset(seed=seed)."
        )


class DarkImages:
    """Watches the first images for values that are not pixels from 0 to 255."""

    def __init__(self, cfg: EnvConfig, spec: Spec, notices: Notices) -> None:
        self.notices = notices
        observation = spec.observation
        pixels_are_normalized = cfg.normalize_observation and not observation.state_size
        # Whether `inspect` still has something to find out.
        self.watching = observation.image_shape is not None and not (cfg.from_pixels or pixels_are_normalized)
        self.observations = self.dark_observations = 0
        self.columns = {x.name: observation.columns[x.path] for x in observation.parts if x.is_image}
        self.brightest = dict.fromkeys(self.columns, 0)

    def inspect(self, encoded: np.ndarray) -> None:
        if not self.watching:
            return
        now = {name: int(encoded.reshape(len(encoded), -1)[:, x].max()) for name, x in self.columns.items()}
        self.brightest = {name: max(value, now[name]) for name, value in self.brightest.items()}
        dark = [name for name, value in self.brightest.items() if 0 < value <= LARGEST_CODE]
        black = [name for name, value in self.brightest.items() if value == 0]
        self.observations += 1
        self.dark_observations += any(now.values())
        if dark and self.dark_observations == DARK_OBSERVATIONS:
            self.notices.show(
                f"{dark[0]} is read as an image and divided by 255, but its first values are all below "
                f"{LARGEST_CODE + 1}. If they are codes, that leaves them close to 0. Give its Box the true "
                "high, or set env.wrappers=[sotarl.common.envs.codes.CodesAsValues]. Then "
                "network.encoder=cnn reads it as a grid."
            )
        if black and self.observations == BLACK_OBSERVATIONS:
            self.notices.show(
                f"{black[0]} is all black in its first {BLACK_OBSERVATIONS} steps. If its pixels are floats "
                "from 0 to 1, multiply them by 255 before the cast to uint8."
            )
        may_hold_codes = bool(dark or black) and self.dark_observations < DARK_OBSERVATIONS
        self.watching = may_hold_codes or (bool(black) and self.observations < BLACK_OBSERVATIONS)
