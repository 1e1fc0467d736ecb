"""Observations from an env's renderer, with or without a display."""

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


class Pixels(gymnasium.ObservationWrapper):
    """Replaces each observation with the rendered frame, as uint8 [size, size, 3]."""

    def __init__(self, env: gymnasium.Env, size: int) -> None:
        super().__init__(env)
        self.size = size
        self.observation_space = gymnasium.spaces.Box(0, 255, (size, size, 3), np.uint8)
        for variable in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER"):  # Or pygame looks for a screen and speakers.
            os.environ.setdefault(variable, "dummy")

    def observation(self, observation: Any) -> np.ndarray:
        try:
            frame: Any = self.env.render()
        except gymnasium.error.DependencyNotInstalled as error:
            raise UserError(f"env.from_pixels needs a package that is missing. {error}") from None
        if not isinstance(frame, np.ndarray) or frame.dtype != np.uint8 or frame.shape[2:] != (3,):
            raise UserError("env.from_pixels needs the env's render() to return uint8 [height, width, 3].")
        return np.asarray(Image.fromarray(frame).resize((self.size, self.size), Image.Resampling.BOX))


class MujocoRendering(gymnasium.Wrapper):
    """Lets several of Gymnasium's MuJoCo envs render in one process."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        simulator: Any = env.unwrapped
        simplify_scene(simulator.model)
        env.reset(seed=0)  # A free camera stays aimed at what the first frame shows.
        with needing_opengl():
            if backend := os.environ.get("MUJOCO_GL"):  # Gymnasium's viewer fails with a second traceback.
                importlib.import_module(f"mujoco.{backend}").GLContext(1, 1).free()
            simulator.render()
        self.viewer = simulator.mujoco_renderer.viewer

    def render(self) -> Any:
        self.viewer.make_context_current()  # Gymnasium draws into whichever was made last.
        return self.env.render()

    def close(self) -> None:
        self.viewer.make_context_current()
        self.viewer.con.free()  # Left to the garbage collector, it would free another env's buffers.
        super().close()


def rendering_itself(env: gymnasium.Env, name: str) -> gymnasium.Env:
    """For an env that we did not make by its id, and so could not ask for frames."""
    if env.render_mode != "rgb_array":
        raise UserError(
            f"env.from_pixels needs frames, but {name} has render_mode={env.render_mode!r}. "
            "Make it with render_mode='rgb_array'."
        )
    return MujocoRendering(env) if hasattr(env.unwrapped, "mujoco_renderer") else env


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
