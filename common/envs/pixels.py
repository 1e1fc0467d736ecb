"""Frames from an env's renderer, with or without a display."""

import contextlib
import importlib
import os
import sys
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np
from PIL import Image

from sotarl.common.errors import UserError

VIDEO_SIDE = 368  # In pixels, where we choose the size.


class Pixels(gymnasium.ObservationWrapper):
    """Replaces each observation with the rendered frame, as uint8 [size, size, 3]."""

    def __init__(self, env: gymnasium.Env, size: int) -> None:
        super().__init__(env)
        self.size = size
        self.observation_space = gymnasium.spaces.Box(0, 255, (size, size, 3), np.uint8)
        for variable in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER"):  # Or pygame looks for a screen and speakers.
            os.environ.setdefault(variable, "dummy")
        self.view = None
        if renderer := getattr(env.unwrapped, "mujoco_renderer", None):
            env.unwrapped.reset(seed=0)  # A free camera stays aimed at what the first frame shows.
            self.view = MujocoView(renderer)

    def observation(self, observation: Any) -> np.ndarray:
        try:
            frame = self.render()
        except gymnasium.error.DependencyNotInstalled as error:
            raise UserError(f"env.from_pixels needs a package that is missing. {error}") from None
        if not isinstance(frame, np.ndarray) or frame.dtype != np.uint8 or frame.shape[2:] != (3,):
            raise UserError("env.from_pixels needs the env's render() to return uint8 [height, width, 3].")
        return np.asarray(Image.fromarray(frame).resize((self.size, self.size), Image.Resampling.BOX))

    def render(self) -> Any:
        if self.view:
            self.view.activate()
        return self.env.render()

    def close(self) -> None:
        if self.view:
            self.view.free()
        super().close()


class MujocoView:
    """Lets several of Gymnasium's MuJoCo renderers draw in one process."""

    def __init__(self, renderer: Any) -> None:
        self.renderer = renderer
        simplify_scene(renderer.model)
        with needing_opengl():
            if backend := os.environ.get("MUJOCO_GL"):  # Gymnasium's viewer fails with a second traceback.
                importlib.import_module(f"mujoco.{backend}").GLContext(1, 1).free()
            renderer.render("rgb_array")

    def activate(self) -> None:
        self.renderer.viewer.make_context_current()  # Gymnasium draws into whichever was made last.

    def draw(self) -> np.ndarray:
        self.activate()
        return self.renderer.render("rgb_array")

    def free(self) -> None:
        self.activate()
        self.renderer.viewer.con.free()  # Left to the garbage collector, it would free another env's buffers.


def video_view(model: Any, data: Any, cleanup: contextlib.ExitStack, **camera: Any) -> MujocoView:
    """A renderer for videos. An env's own may be drawing the policy's small images."""
    from gymnasium.envs.mujoco.mujoco_rendering import MujocoRenderer

    view = MujocoView(MujocoRenderer(model, data, width=VIDEO_SIDE, height=VIDEO_SIDE, **camera))
    cleanup.callback(view.renderer.close)
    cleanup.callback(view.free)
    return view


def simplify_scene(model: Any) -> None:
    """Shadows, reflections and anti-aliasing take most of a software renderer's time."""
    model.vis.quality.shadowsize = 0
    model.vis.quality.offsamples = 0
    model.mat_reflectance[:] = 0


@contextlib.contextmanager
def needing_opengl() -> Iterator[None]:
    if sys.platform == "linux":
        os.environ.setdefault("MUJOCO_GL", "egl")
    try:
        yield
    except Exception as error:  # Each OpenGL binding fails in its own way.
        raise UserError(
            f"MuJoCo cannot render with MUJOCO_GL={os.environ.get('MUJOCO_GL')} ({error!r}). On Debian or "
            "Ubuntu, run: apt install libegl1 libegl-mesa0 libgl1 libgl1-mesa-dri, and leave MUJOCO_GL unset."
        ) from None
