"""An evaluation env, and a way to look at it that does not depend on what the policy sees."""

import contextlib
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from sotarl.common.config import EnvConfig
from sotarl.common.envs.make import make_envs
from sotarl.common.envs.options import EnvOptions
from sotarl.common.envs.seeding import EnvSeeding
from sotarl.common.envs.steps import Envs
from sotarl.common.errors import UserError
from sotarl.common.spec import ObservationSpec

DEFAULT_FPS = 30


class Camera(NamedTuple):
    envs: Envs
    # From the first env's encoded observation to a uint8 [height, width, 3] frame.
    frame: Callable[[np.ndarray], Any]
    fps: float


def open_camera(
    cfg: EnvConfig, seeding: EnvSeeding, options: EnvOptions, cleanup: contextlib.ExitStack
) -> Camera:
    for variable in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER"):  # Or pygame looks for a screen and speakers.
        if variable not in os.environ:
            os.environ[variable] = "dummy"
            cleanup.callback(os.environ.pop, variable, None)
    open_envs = cleanup.enter_context(contextlib.ExitStack())

    def reopen(kwargs: dict[str, Any]) -> Any:
        open_envs.close()  # Some envs can exist only once.
        envs = make_envs(cfg.model_copy(update={"kwargs": kwargs}), 1, seeding, options)
        open_envs.callback(envs.close)
        return envs

    # render_mode=human would open a window.
    kwargs = {key: value for key, value in cfg.kwargs.items() if key != "render_mode"}
    envs = reopen(kwargs)
    backend = envs.backend
    fps = backend.fps or DEFAULT_FPS / (cfg.frame_skip or 1)
    if draw := backend.view(cleanup):
        return Camera(envs, lambda _: draw(), fps)
    env = backend.envs[0] if backend.copies else None
    if env is None or "rgb_array" not in env.metadata.get("render_modes", ()):
        return _observation_camera(cfg, envs, fps)
    if env.render_mode != "rgb_array":
        try:
            envs = reopen(kwargs | {"render_mode": "rgb_array"})
        except UserError as error:
            raise UserError(
                f"A video needs {cfg.name} to be made with render_mode='rgb_array'. Let its function or "
                f"class take a render_mode argument. ({error})"
            ) from None
        env = envs.backend.envs[0]
    return Camera(envs, lambda _: env.render(), fps)


def newest_frames(spec: ObservationSpec, images: np.ndarray) -> np.ndarray:
    """[steps, C, H, W] to RGB [steps, H, W, 3]. Of several frames or images, it takes the last."""
    channels_in_frame = images.shape[1] // spec.frame_stack
    in_colour = channels_in_frame % 3 == 0
    rgb = images[:, -3:] if in_colour else images[:, -1:].repeat(3, axis=1)
    return np.moveaxis(rgb, 1, -1)


def _observation_camera(cfg: EnvConfig, envs: Envs, fps: float) -> Camera:
    spec = envs.spec.observation
    if spec.image_shape is None:
        raise UserError(
            f"{cfg.name} does not render, and its observations hold no image. A Gymnasium env needs "
            "'rgb_array' in metadata['render_modes'], a render_mode argument and render()."
        )

    def frame(observation: np.ndarray) -> np.ndarray:
        return newest_frames(spec, spec.images(observation[None]))[0]

    return Camera(envs, frame, fps)
