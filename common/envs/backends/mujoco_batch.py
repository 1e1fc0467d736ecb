"""A task on many simulations in one `mujoco.batch.Batch`. examples/quadruped.py is one."""

import contextlib
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from sotarl.common.config import EnvConfig
from sotarl.common.envs.base import Backend
from sotarl.common.envs.contract import check_has_spaces
from sotarl.common.envs.pixels import video_view
from sotarl.common.errors import UserError


class MujocoBatchBackend(Backend):
    """The task has a `batch`, both spaces of one env, and perhaps `max_episode_steps`. Its methods are
    `reset(rows, random)`, `step(actions, random)` and `observe(random)`, where `random` is a NumPy generator.
    """

    needs = "a task with a mujoco.batch.Batch as its `batch`, and with reset, step and observe"
    key_advice = "do that work in the task's step or observe"

    def __init__(self, env: Any, cfg: EnvConfig, count: int) -> None:
        super().__init__(env, cfg, count)
        check_has_spaces(env, cfg.name)
        self.observation_space = env.observation_space
        self.action_space = env.action_space
        own_limit = getattr(env, "max_episode_steps", None)
        self.step_limit = self.max_episode_steps = cfg.max_episode_steps or own_limit
        self.fps = 1 / env.dt if hasattr(env, "dt") else None

    @classmethod
    def accepts(cls, env: Any) -> bool:
        module = sys.modules.get("mujoco.batch")  # The task has imported it.
        has_batch = module is not None and isinstance(getattr(env, "batch", None), module.Batch)
        return has_batch and all(hasattr(env, name) for name in ("reset", "step", "observe"))

    @classmethod
    def count_of(cls, env: Any) -> int:
        return env.batch.nsim

    def reset(self, rows: np.ndarray, seeds: list[int] | None) -> tuple[Any, Any]:
        if seeds is not None:
            self.random = np.random.default_rng(seeds[0])
        self.env.reset(rows.copy(), self.random)
        return self.env.observe(self.random), {}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, Any]:
        time, failures = self.env.batch.time.copy(), self._failures()
        result = self.env.step(actions, self.random)
        if not isinstance(result, tuple) or len(result) != 3:
            raise UserError(f"The task's step() gave {result!r:.60}. Return (reward, terminated, info).")
        reward, terminated, info = result
        # MuJoCo puts an unstable simulation back at its start, which must not look like a transition.
        failed = (self.env.batch.time < time) | (self._failures() > failures)
        if failed.any():
            self.notices = ("An unstable simulation counts as terminated. Try a smaller timestep.",)
            reward, terminated = np.where(failed, 0, reward), np.where(failed, True, terminated)
        return self.env.observe(self.random), reward, terminated, np.zeros(self.count, bool), info

    def _failures(self) -> np.ndarray:
        """They show a failure on an episode's first step, where the time does not."""
        kinds = sys.modules["mujoco"].mjtWarning
        return self.env.batch.warning[:, int(kinds.mjWARN_BADQPOS) : int(kinds.mjWARN_BADCTRL), 1].sum(1)

    def view(self, cleanup: contextlib.ExitStack) -> Callable[[], np.ndarray]:
        model, data = self.env.batch.get_model(0), self.env.batch.get_data(0)
        view = video_view(model, data, cleanup, camera_name="track")

        def draw() -> np.ndarray:
            sys.modules["mujoco"].mj_forward(model, self.env.batch.get_data(0, data))
            return view.draw()

        return draw

    def state_dict(self) -> dict[str, Any]:
        """The simulations, the model's fields that differ between them, and the task's own arrays."""
        batch = self.env.batch
        fields = {name: batch.expanded(name) for name in sorted(sys.modules["mujoco.batch"].MODEL_FIELDS)}
        arrays = {name: x for name, x in vars(self.env).items() if isinstance(x, np.ndarray)}
        return {
            "state": batch.state,
            "fields": {name: x for name, x in fields.items() if x is not None},
            "arrays": {name: x for name, x in arrays.items() if x.flags.writeable},
            "generator": self.random.bit_generator.state,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        batch = self.env.batch
        for name, values in state["fields"].items():
            batch.expand(name)[...] = values
        for name, values in state["arrays"].items():
            # In place, as it may be a view of the batch.
            vars(self.env).setdefault(name, values)[...] = values
        batch.state[...] = state["state"]
        self.random.bit_generator.state = state["generator"]
