"""An evaluation env, and a way to look at it that does not depend on what the policy sees."""

import contextlib
import importlib
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from sotarl.common.config import Config
from sotarl.common.envs.atari import AtariEnvs
from sotarl.common.envs.base import Envs, EnvSeeding
from sotarl.common.envs.control import ControlEnv
from sotarl.common.envs.inline import InlineEnvs
from sotarl.common.envs.make import make_envs
from sotarl.common.envs.pixels import needing_opengl, simplify_scene
from sotarl.common.errors import UserError
from sotarl.common.spec import ObservationSpec

SIDE = 368
USUAL_FPS = 30
ATARI_FPS = 60


class Camera(NamedTuple):
    envs: Envs
    # From the first env's encoded observation to a uint8 [height, width, 3] frame.
    shoot: Callable[[np.ndarray], Any]
    fps: float


def open_camera(cfg: Config, cleanup: contextlib.ExitStack) -> Camera:
    for variable in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER"):  # Or pygame looks for a screen and speakers.
        os.environ.setdefault(variable, "dummy")
    seeding = EnvSeeding(cfg.seed, evaluation=True, step_limit=cfg.logger.max_test_steps)

    def make(kwargs: dict[str, Any]) -> tuple[Envs, Any]:
        envs = make_envs(cfg.env.model_copy(update={"kwargs": kwargs}), 1, seeding)
        cleanup.callback(envs.close)
        return envs, envs.runners[0].env if isinstance(envs, InlineEnvs) else None

    kwargs = {key: value for key, value in cfg.env.kwargs.items() if key != "render_mode"}
    (envs, env) = make(kwargs)
    skip = cfg.env.frame_skip or 1
    if isinstance(envs, AtariEnvs):
        return _through_observations(cfg, envs, ATARI_FPS / (cfg.env.frame_skip or 4))
    if env is None:
        return _through_observations(cfg, envs, USUAL_FPS)
    simulator = env.unwrapped
    fps = (env.metadata.get("render_fps") or USUAL_FPS) / skip
    if isinstance(simulator, ControlEnv):
        fps = 1 / (simulator.env.control_timestep() * skip)
        return Camera(envs, _control_view(simulator, cfg), fps)
    if hasattr(simulator, "mujoco_renderer"):
        return Camera(envs, _mujoco_view(simulator, cleanup), fps)
    if "rgb_array" not in env.metadata.get("render_modes", ()):
        return _through_observations(cfg, envs, fps)
    if env.render_mode != "rgb_array":
        envs, env = make(kwargs | {"render_mode": "rgb_array"})
    return Camera(envs, lambda _: env.render(), fps)


def newest_frames(spec: ObservationSpec, images: np.ndarray) -> np.ndarray:
    """[steps, C, H, W] to RGB [steps, H, W, 3]. Of several frames or images, the last."""
    in_colour = images.shape[1] // spec.frame_stack % 3 == 0
    return np.moveaxis(images[:, -3:] if in_colour else images[:, -1:].repeat(3, 1), 1, -1)


def _through_observations(cfg: Config, envs: Envs, fps: float) -> Camera:
    spec = envs.spec.observation
    if spec.image_shape is None:
        raise UserError(
            f"{cfg.env.name} does not render, and its observations hold no image. A Gymnasium env needs "
            "'rgb_array' in metadata['render_modes'], a render_mode argument and render()."
        )
    return Camera(envs, lambda observation: newest_frames(spec, spec.images(observation[None]))[0], fps)


def _control_view(simulator: ControlEnv, cfg: Config) -> Callable:
    import mujoco

    if not cfg.env.from_pixels:
        simulator.start_rendering()
    physics = simulator.env.physics
    side = max(SIDE, simulator.size)
    physics.model.vis.global_.offwidth = physics.model.vis.global_.offheight = side
    with physics.contexts.gl.make_current() as context:
        context.call(mujoco.mjr_resizeOffscreen, side, side, physics.contexts.mujoco.ptr)
    return lambda _: physics.render(side, side, simulator.camera)


def _mujoco_view(simulator: Any, cleanup: contextlib.ExitStack) -> Callable:
    """A second renderer: the env's own may be drawing the policy's small images."""
    from gymnasium.envs.mujoco.mujoco_rendering import MujocoRenderer

    own = simulator.mujoco_renderer
    simplify_scene(simulator.model)
    simulator.reset(seed=0)  # A free camera stays aimed at what the first frame shows.
    renderer: Any = MujocoRenderer(
        simulator.model, simulator.data, own.default_cam_config, SIDE, SIDE, camera_name="track"
    )
    if simulator.camera_id is not None or simulator.camera_name is not None:
        renderer.camera_id = own.camera_id
    with needing_opengl():
        if backend := os.environ.get("MUJOCO_GL"):  # Gymnasium's viewer fails with a second traceback.
            importlib.import_module(f"mujoco.{backend}").GLContext(1, 1).free()
        renderer.render("rgb_array")

    def shoot(_: np.ndarray) -> Any:
        renderer.viewer.make_context_current()
        return renderer.render("rgb_array")

    @cleanup.callback
    def close() -> None:
        renderer.viewer.make_context_current()
        renderer.viewer.con.free()  # Left to the garbage collector, it would free another env's buffers.
        renderer.close()

    return shoot
