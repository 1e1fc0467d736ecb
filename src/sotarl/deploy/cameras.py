"""An evaluation env, and a way to look at it that does not depend on what the policy sees."""

import contextlib
import importlib
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from sotarl.common.config import EnvConfig
from sotarl.common.envs.backends import library_of
from sotarl.common.envs.backends.dm_control import ControlEnv
from sotarl.common.envs.make import make_envs
from sotarl.common.envs.options import EnvOptions
from sotarl.common.envs.pixels import needing_opengl, simplify_scene
from sotarl.common.envs.seeding import EnvSeeding
from sotarl.common.envs.steps import Envs
from sotarl.common.errors import UserError
from sotarl.common.spec import ObservationSpec

SIDE = 368  # In pixels, where we choose the size.
DEFAULT_FPS = 30
ATARI_FPS = 60
ATARI_FRAME_SKIP = 4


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
    if library_of(type(envs.backend)) == "atari":
        return _observation_camera(cfg, envs, ATARI_FPS / (cfg.frame_skip or ATARI_FRAME_SKIP))
    if library_of(type(envs.backend)) == "mujoco_batch":
        task = envs.backend.env
        return Camera(envs, _batch_view(task.batch, cleanup), 1 / getattr(task, "dt", 1 / DEFAULT_FPS))
    if not envs.backend.copies:
        return _observation_camera(cfg, envs, DEFAULT_FPS)

    env = envs.backend.envs[0]
    simulator = env.unwrapped
    frame_skip = cfg.frame_skip or 1
    fps = (env.metadata.get("render_fps") or DEFAULT_FPS) / frame_skip
    if isinstance(simulator, ControlEnv):
        fps = 1 / (simulator.env.control_timestep() * frame_skip)
        return Camera(envs, _control_view(simulator, cfg), fps)
    if hasattr(simulator, "mujoco_renderer"):
        return Camera(envs, _mujoco_view(simulator, cleanup), fps)
    if "rgb_array" not in env.metadata.get("render_modes", ()):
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


def _control_view(simulator: ControlEnv, cfg: EnvConfig) -> Callable:
    import mujoco

    if not cfg.from_pixels:
        simulator.start_rendering()
    physics = simulator.env.physics
    side = max(SIDE, simulator.size)
    physics.model.vis.global_.offwidth = side
    physics.model.vis.global_.offheight = side
    with physics.contexts.gl.make_current() as context:
        context.call(mujoco.mjr_resizeOffscreen, side, side, physics.contexts.mujoco.ptr)
    return lambda _: physics.render(side, side, simulator.camera)


def _mujoco_view(simulator: Any, cleanup: contextlib.ExitStack) -> Callable:
    """A second renderer: the env's own may be drawing the policy's small images."""
    from gymnasium.envs.mujoco.mujoco_rendering import MujocoRenderer

    own_renderer = simulator.mujoco_renderer
    simplify_scene(simulator.model)
    simulator.reset(seed=0)  # A free camera stays aimed at what the first frame shows.
    renderer: Any = MujocoRenderer(
        simulator.model, simulator.data, own_renderer.default_cam_config, SIDE, SIDE, camera_name="track"
    )
    if simulator.camera_id is not None or simulator.camera_name is not None:
        renderer.camera_id = own_renderer.camera_id
    return _frames_of(renderer, cleanup)


def _batch_view(batch: Any, cleanup: contextlib.ExitStack) -> Callable:
    """The first simulation of a `mujoco.batch.Batch`."""
    import mujoco
    from gymnasium.envs.mujoco.mujoco_rendering import MujocoRenderer

    model, data = batch.get_model(0), batch.get_data(0)
    simplify_scene(model)
    draw = _frames_of(MujocoRenderer(model, data, None, SIDE, SIDE, camera_name="track"), cleanup)

    def frame(observation: np.ndarray) -> Any:
        mujoco.mj_forward(model, batch.get_data(0, data))
        return draw(observation)

    return frame


def _frames_of(renderer: Any, cleanup: contextlib.ExitStack) -> Callable:
    with needing_opengl():
        if backend := os.environ.get("MUJOCO_GL"):
            # If OpenGL is broken, fail here. Gymnasium's viewer would print a second traceback as it closes.
            importlib.import_module(f"mujoco.{backend}").GLContext(1, 1).free()
        renderer.render("rgb_array")

    def frame(_: np.ndarray) -> Any:
        renderer.viewer.make_context_current()
        return renderer.render("rgb_array")

    @cleanup.callback
    def close() -> None:
        renderer.viewer.make_context_current()
        renderer.viewer.con.free()  # Left to the garbage collector, it would free another env's buffers.
        renderer.close()

    return frame
