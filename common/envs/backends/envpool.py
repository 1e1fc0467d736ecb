"""EnvPool's envs, which step on threads in C++."""

import importlib
import warnings
from typing import Any

import numpy as np

from sotarl.common.config import EnvConfig
from sotarl.common.envs.base import Backend
from sotarl.common.envs.functions import check_kwargs
from sotarl.common.envs.spaces import read_observation_space
from sotarl.common.envs.workers import usable_cores
from sotarl.common.errors import UserError, did_you_mean, require_extra

# EnvPool's arguments that other keys set.
KEYS_FOR_ARGUMENTS = {
    "num_envs": "collector.env_per_collector",
    "batch_size": "collector.env_per_collector",
    "seed": "seed",
    "env_seed": "seed",
    "max_episode_steps": "env.max_episode_steps",
}
RENDERING_ARGUMENTS = ("from_pixels", "render_width", "render_height", "render_camera_id")


class EnvPoolBackend(Backend):
    """A pool takes its seed only as it is built. So one that was given by name is built for each new seed.

    Until the first reset, a pool of one env stands for it.
    """

    key_advice = "use EnvPool's own arguments in env.kwargs"
    draws_globally = False
    trusted_resets = True

    def __init__(self, env: Any, cfg: EnvConfig, count: int) -> None:
        super().__init__(env, cfg, count)
        if env.config["batch_size"] != env.config["num_envs"] or env.config["max_num_players"] != 1:
            raise UserError(
                "A pool must step all of its envs together, with one player in each. Build it without "
                "batch_size and max_num_players."
            )
        self.cfg = cfg
        self.observation_space = env.single_observation_space
        self.action_space = env.single_action_space
        self.step_limit = env.config["max_episode_steps"]
        self.is_named = cfg.library == "envpool" and ":" not in cfg.name
        if self.is_named:
            self.count = count
            # Each env has its own random stream. Games also draw from it as they step, and are slow to reset.
            if read_observation_space(self.observation_space).image_shape is None:
                self.replays = "count"
        else:
            self.notices = (
                "EnvPool takes its seed as it is built, so the run's seed does not reach this pool, and each "
                "evaluation has other starts. To avoid that, give its id with env.library=envpool.",
            )

    @classmethod
    def accepts(cls, env: Any) -> bool:
        return any(kind.__module__.startswith("envpool.") for kind in type(env).__mro__)

    @classmethod
    def build(cls, cfg: EnvConfig, count: int, seed: int) -> Any:
        return super().build(cfg, count, seed) if ":" in cfg.name else _make_pool(cfg, 1, seed)

    def reset(self, rows: np.ndarray, seeds: list[int] | None) -> tuple[Any, Any]:
        if seeds is None:
            return self.env.reset(rows.nonzero()[0])
        if self.is_named:
            self.env.close()
            self.env = _make_pool(self.cfg, self.count, seeds[0])
        return self.env.reset()

    def step(self, actions: Any, rows: np.ndarray | None = None) -> tuple[Any, Any, Any, Any, Any]:
        return self.env.step(actions) if rows is None else self.env.step(actions, rows.nonzero()[0])


def _make_pool(cfg: EnvConfig, count: int, seed: int) -> Any:
    require_extra("envpool", "envpool", "env.library=envpool")
    envpool = importlib.import_module("envpool")
    if cfg.name not in envpool.list_all_envs():
        raise UserError(
            f"EnvPool has no env '{cfg.name}'.{did_you_mean(cfg.name, envpool.list_all_envs())} "
            "envpool.list_all_envs() names them all."
        )
    known = {*envpool.make_spec(cfg.name).config._fields, *RENDERING_ARGUMENTS} - set(KEYS_FOR_ARGUMENTS)
    check_kwargs(cfg, known, KEYS_FOR_ARGUMENTS)
    kwargs = {"num_threads": min(count, usable_cores())} | cfg.kwargs
    if cfg.max_episode_steps:
        kwargs["max_episode_steps"] = cfg.max_episode_steps
    # From one seed, EnvPool would count upwards.
    seeds = np.random.default_rng(seed).integers(2**31, size=count)
    pool = envpool.make_gymnasium(cfg.name, num_envs=count, seed=seeds, **kwargs)
    with warnings.catch_warnings(action="ignore"):  # About the dtype of its bounds, which a user cannot fix.
        _ = pool.observation_space, pool.action_space  # It keeps them.
    return pool
