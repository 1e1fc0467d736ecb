"""Gymnasium's single envs: one copy for each row, stepped in turn.

Another library of single envs subclasses this, and gives each env as a `gymnasium.Env`.
"""

import contextlib
from collections.abc import Callable
from typing import Any, ClassVar

import gymnasium
import numpy as np

from sotarl.common.config import EnvConfig
from sotarl.common.config.limits import check_spaces
from sotarl.common.envs import contract
from sotarl.common.envs.base import Backend
from sotarl.common.envs.frames import SkipFrames, stack_frames
from sotarl.common.envs.functions import call_env_function
from sotarl.common.envs.info import row_of
from sotarl.common.envs.pixels import Pixels, video_view
from sotarl.common.envs.randomness import EnvRandomness
from sotarl.common.envs.registry import make_gym_env, names_function, needs_vector_library, wrap
from sotarl.common.envs.seeding import SpaceGenerators
from sotarl.common.envs.spaces import check_same_spaces, read_spaces
from sotarl.common.errors import UserError
from sotarl.common.imports import resolve


class GymnasiumBackend(Backend):
    needs = None
    env_keys: ClassVar[tuple[str, ...]] = ("wrappers", "frame_skip", "frame_stack", "from_pixels")
    separate_envs: ClassVar[bool] = True
    trusted_resets = True
    replays = "seed"
    draws_globally = False  # It gives each copy its own states.

    def __init__(self, env: Any, cfg: EnvConfig, count: int) -> None:
        super().__init__(env, cfg, count)
        self.cfg = cfg
        self.max_episode_steps = None  # A wrapper applies it, so that the user's wrappers see it.
        self.envs: list[gymnasium.Env] = []
        self.copies: list[list[Any]] = []
        self.space_generators: list[SpaceGenerators] = []
        # None while all of the code is Gymnasium's or ours, which draws from no global generator.
        self.randomness: EnvRandomness | None = None
        self.add(env)
        self.layers = self.copies[0]
        first = self.envs[0]
        if first.spec is not None and not first.has_wrapper_attr("repeats"):
            self.step_limit = first.spec.max_episode_steps
        if fps := first.metadata.get("render_fps"):
            self.fps = fps / (cfg.frame_skip or 1)

    @classmethod
    def accepts(cls, env: Any) -> bool:
        return isinstance(env, gymnasium.Env) and not hasattr(env.unwrapped, "single_action_space")

    @classmethod
    def count_of(cls, env: Any) -> int:
        return 1

    @classmethod
    def build(cls, cfg: EnvConfig, count: int, seed: int) -> Any:
        if not names_function(cfg):
            env = make_gym_env(cfg)
            # The wrapper also tells `add` that this env has our time limit and camera.
            return contract.CheckedEnv(env) if GymnasiumBackend.accepts(env) else env
        env = call_env_function(resolve(cfg.name, "env.name"), cfg.kwargs, cfg.name)
        if isinstance(env, gymnasium.vector.VectorEnv):
            raise needs_vector_library(cfg.name)
        return env

    def as_gymnasium(self, env: Any) -> gymnasium.Env:
        """A subclass wraps its library's env here. The wrapper's `reset` must pass its seed on."""
        return env

    def add(self, env: Any) -> None:
        cfg = self.cfg
        single = self.as_gymnasium(env)
        foreign_layers = [] if isinstance(env, gymnasium.Env) else self.layers_of(env)
        contract.check_has_spaces(single, cfg.name)
        single = self._preprocess(single)
        spec = read_spaces(single.observation_space, single.action_space)
        check_spaces(spec)
        if not self.envs:
            self.spec = spec
            self.observation_space = single.observation_space
            self.action_space = single.action_space
        check_same_spaces(self.spec, spec)
        layers = Backend.layers_of(single)
        is_standard = contract.is_standard(layers + foreign_layers)
        if not is_standard and self.randomness is None:
            self.randomness = EnvRandomness()
        if cfg.stacked_frames > 1:
            self.frame_stack = cfg.stacked_frames
            check_spaces(spec.stacked(self.frame_stack))
            single = stack_frames(single, self.frame_stack, spec.observation)
        self.envs.append(single)
        self.copies.append(layers + foreign_layers)
        self.space_generators.append(SpaceGenerators([] if is_standard else layers))
        self.count = len(self.envs)

    def _preprocess(self, env: gymnasium.Env) -> gymnasium.Env:
        cfg = self.cfg
        if not isinstance(env, contract.CheckedEnv):
            env = contract.CheckedEnv(env)
            if cfg.simulator_step_limit:
                env = gymnasium.wrappers.TimeLimit(env, cfg.simulator_step_limit)
            if cfg.from_pixels and env.render_mode != "rgb_array":
                raise UserError(
                    f"env.from_pixels needs frames, but {cfg.name} has render_mode={env.render_mode!r}. "
                    "Make it with render_mode='rgb_array'."
                )
        # A self-contained policy does its own repeats, around the wrappers. So they see every step here too.
        skips_last = cfg.self_contained and bool(cfg.wrappers)
        repeats = cfg.frame_skip or 1
        if repeats > 1 and not skips_last:
            env = SkipFrames(env, repeats)
        if cfg.from_pixels:
            env = Pixels(env, cfg.pixel_size)
        env = wrap(env, cfg)
        return SkipFrames(env, repeats) if repeats > 1 and skips_last else env

    def reset(self, rows: np.ndarray, seeds: list[int] | None) -> tuple[Any, Any]:
        assert seeds is not None
        seed_of = dict(zip(rows.nonzero()[0].tolist(), seeds, strict=True))

        def reset_one(row: int) -> Any:
            self.space_generators[row].seed(seed_of[row])
            result = self.envs[row].reset(seed=seed_of[row])
            contract.check_reset_result(result)  # The user's wrappers are outside of `CheckedEnv`.
            return result

        results = self.randomness.run(reset_one, seed_of) if self.randomness else map(reset_one, seed_of)
        observations, info = zip(*results, strict=True)
        return list(observations), info

    def step(self, actions: Any, rows: np.ndarray | None = None) -> tuple[Any, Any, Any, Any, Any]:
        chosen: Any = range(self.count) if rows is None else rows.nonzero()[0].tolist()
        if type(actions) is not np.ndarray:
            actions = [row_of(actions, place) for place in range(len(chosen))]
        self.actions = actions if rows is None else dict(zip(chosen, actions, strict=True))
        results = (self.randomness.step if self.randomness else map)(self._step_one, chosen)
        observations, reward, terminated, truncated, info = zip(*results, strict=True)
        return list(observations), reward, terminated, truncated, info

    def _step_one(self, row: int) -> tuple[Any, float, bool, bool, dict]:
        result = self.envs[row].step(self.actions[row])
        try:
            observation, reward, terminated, truncated, info = result
            ends = bool(terminated or truncated)
        except (TypeError, ValueError, RuntimeError):
            contract.check_step_result(result)
            raise
        if ends and (type(terminated), type(truncated)) != (bool, bool):
            # A reward that is swapped with a flag may be 0 in the first step.
            contract.check_step_result(result)
        if not isinstance(reward, float):
            reward = contract.read_reward(reward)
        return observation, reward, bool(terminated), bool(truncated), info

    def offers(self, attribute: str) -> bool:
        return self.envs[0].has_wrapper_attr(attribute)

    def action_masks(self, rows: list[int]) -> list[Any] | None:
        if not self.offers("action_masks"):
            return None
        return [self.envs[row].get_wrapper_attr("action_masks")() for row in rows]

    def view(self, cleanup: contextlib.ExitStack) -> Callable[[], np.ndarray] | None:
        simulator: Any = self.envs[0].unwrapped
        if not (own := getattr(simulator, "mujoco_renderer", None)):
            return None
        simulator.reset(seed=0)  # A free camera stays aimed at what the first frame shows.
        camera = {"camera_name": "track"}
        if simulator.camera_id is not None or simulator.camera_name is not None:
            camera = {"camera_id": own.camera_id}
        camera["default_cam_config"] = own.default_cam_config
        return video_view(own.model, own.data, cleanup, **camera).draw

    def close(self) -> None:
        with contextlib.ExitStack() as closing:
            for env in self.envs:  # If one fails to close, the others still do.
                closing.callback(env.close)
