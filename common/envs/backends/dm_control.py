"""A task of the DeepMind Control Suite as a Gymnasium env."""

import contextlib
import importlib
import inspect
import warnings
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from sotarl.common.config import EnvConfig
from sotarl.common.envs.backends.gymnasium import GymnasiumBackend
from sotarl.common.envs.functions import check_kwargs
from sotarl.common.envs.pixels import VIDEO_SIDE, needing_opengl, simplify_scene
from sotarl.common.errors import UserError, did_you_mean, require_extra

NO_LIMIT = 1e10  # How the suite writes an unbounded action.


class ControlBackend(GymnasiumBackend):
    @classmethod
    def accepts(cls, env: Any) -> bool:
        return isinstance(env, ControlEnv)

    @classmethod
    def build(cls, cfg: EnvConfig, count: int, seed: int) -> Any:
        return ControlEnv(cfg)

    def view(self, cleanup: contextlib.ExitStack) -> Callable[[], np.ndarray]:
        import mujoco

        if not self.cfg.from_pixels:
            self.env.start_rendering()
        physics = self.env.env.physics
        side = max(VIDEO_SIDE, self.env.size)
        physics.model.vis.global_.offwidth = physics.model.vis.global_.offheight = side
        with physics.contexts.gl.make_current() as context:
            context.call(mujoco.mjr_resizeOffscreen, side, side, physics.contexts.mujoco.ptr)
        return lambda: physics.render(side, side, self.env.camera)


class ControlEnv(gymnasium.Env):
    def __init__(self, cfg: EnvConfig) -> None:
        require_extra("dm_control", "dm_control", "env.library=dm_control")
        kwargs = dict(cfg.kwargs)
        self.camera = kwargs.pop("camera_id", 0) if cfg.from_pixels else 0
        self.size = cfg.pixel_size
        self.env = _load(cfg, kwargs)
        self.metadata = {"render_modes": [], "render_fps": 1 / self.env.control_timestep()}
        parts = self.env.observation_spec().items()
        self.observation_space = spaces.Dict(
            {name: spaces.Box(-np.inf, np.inf, part.shape, np.float64) for name, part in parts}
        )
        action = self.env.action_spec()
        low = np.where(action.minimum > -NO_LIMIT, action.minimum, -np.inf)
        high = np.where(action.maximum < NO_LIMIT, action.maximum, np.inf)
        self.action_space = spaces.Box(low, high, action.shape, np.float64)
        if cfg.from_pixels:
            self.render_mode = "rgb_array"
            self.start_rendering()

    def start_rendering(self) -> None:
        model = self.env.physics.model
        if self.camera not in range(-1, model.ncam):
            raise UserError(f"env.kwargs.camera_id must be a number from 0 to {model.ncam - 1}.")
        simplify_scene(model)
        model.vis.global_.offwidth = self.size
        model.vis.global_.offheight = self.size
        with needing_opengl():
            # It reads MUJOCO_GL on import, which an earlier job without pixels may have done.
            importlib.reload(importlib.import_module("dm_control._render"))
            self.render()

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        if seed is not None:
            self.env.task.random.seed(seed)
        return self.env.reset().observation, {}

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, dict]:
        step = self.env.step(action)
        terminated = step.last() and step.discount == 0  # The time limit leaves the discount at 1.
        return step.observation, step.reward, terminated, step.last() and not terminated, {}

    def render(self) -> Any:
        return self.env.physics.render(self.size, self.size, self.camera)

    def close(self) -> None:
        self.env.physics.free()


def _load(cfg: EnvConfig, kwargs: dict[str, Any]) -> Any:
    with needing_opengl() if cfg.from_pixels else contextlib.nullcontext(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="glfw")  # It finds no display, and needs none.
        from dm_control import suite

    domains = suite.TASKS_BY_DOMAIN
    if cfg.name not in domains:
        raise UserError(
            f"env.name={cfg.name} is not a DeepMind Control domain.{did_you_mean(cfg.name, domains)} "
            f"Choose from: {', '.join(domains)}."
        )
    if cfg.task not in domains[cfg.name]:
        raise UserError(
            f"{cfg.name} has no env.task={cfg.task}. Choose from: {', '.join(domains[cfg.name])}."
        )
    build = getattr(suite, cfg.name).SUITE[cfg.task]
    known = set(inspect.signature(build).parameters) - {"random"}
    check_kwargs(cfg, known | {"camera_id"} if cfg.from_pixels else known, {})
    return build(random=0, **kwargs)  # A few domains draw their model: every copy must get the same one.
