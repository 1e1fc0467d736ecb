"""EnvPool's envs, which step on threads in C++."""

import collections
import importlib
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from sotarl.common.config import EnvConfig
from sotarl.common.envs.base import EnvOptions, EnvSeeding
from sotarl.common.envs.coding import decode_rows
from sotarl.common.envs.instances import Instance
from sotarl.common.envs.vector.envs import VectorEnvs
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
# A resume that would repeat more resets than this, or keep more actions, restarts the episodes.
MOST_RESETS = 200_000
MOST_ACTION_VALUES = 2**22


def is_pool(env: Any) -> bool:
    return any(kind.__module__.startswith("envpool.") for kind in type(env).__mro__)


def make_pool(cfg: EnvConfig, count: int, seed: int) -> Any:
    require_extra("envpool", "envpool", "env.library=envpool")
    envpool = importlib.import_module("envpool")
    if cfg.name not in envpool.list_all_envs():
        raise UserError(
            f"EnvPool has no env '{cfg.name}'.{did_you_mean(cfg.name, envpool.list_all_envs())} "
            "envpool.list_all_envs() names them all."
        )
    known = envpool.make_spec(cfg.name).config._fields
    for name in cfg.kwargs:
        if name in KEYS_FOR_ARGUMENTS:
            raise UserError(f"Set {KEYS_FOR_ARGUMENTS[name]} instead of env.kwargs.{name}.")
        if name not in (*known, "from_pixels", "render_width", "render_height", "render_camera_id"):
            raise UserError(
                f"EnvPool's {cfg.name} takes no argument '{name}'.{did_you_mean(name, known)} Remove "
                f"env.kwargs.{name}."
            )
    kwargs = {"num_threads": min(count, usable_cores())} | cfg.kwargs
    if cfg.max_episode_steps:
        kwargs["max_episode_steps"] = cfg.max_episode_steps
    # From one seed, EnvPool would count upwards.
    seeds = np.random.default_rng(seed).integers(2**31, size=count)
    pool = envpool.make_gymnasium(cfg.name, num_envs=count, seed=seeds, **kwargs)
    with warnings.catch_warnings(action="ignore"):  # About the dtype of its bounds, which a user cannot fix.
        _ = pool.observation_space, pool.action_space  # It keeps them.
    return pool


class PoolEnvs(VectorEnvs):
    """A pool takes its seed only as it is built. `rebuild(seed)` makes another, if it was given by name."""

    def __init__(
        self,
        instance: Instance,
        cfg: EnvConfig,
        seeding: EnvSeeding,
        options: EnvOptions,
        rebuild: Callable[[int], Any] | None,
    ) -> None:
        config = instance.env.config
        if config["batch_size"] != config["num_envs"] or config["max_num_players"] != 1:
            raise UserError(
                "A pool must step all of its envs together, with one player in each. Build it without "
                "batch_size and max_num_players."
            )
        self.rebuild = rebuild
        # The seed of a pool that has not been used yet.
        self.unused_seed: int | None = seeding.episode_seed(0, 0)
        super().__init__(instance, cfg, seeding, options)
        if rebuild is None:
            options.notices.show(
                "EnvPool takes its seed as it is built, so the run's seed does not reach this pool, and each "
                "evaluation has other starts. To avoid that, give its id with env.library=envpool."
            )

    def _can_reset_rows(self) -> bool:
        return True

    def _generators_in_reach(self) -> frozenset[str]:
        return frozenset()

    def _new_history(self) -> "PoolHistory":
        return PoolHistory(self)

    @property
    def step_limit(self) -> int | None:
        return self.env.config["max_episode_steps"]

    def _reset_with_seed(self, seed: int) -> Any:
        if self.rebuild is not None and seed != self.unused_seed:
            self.env = self.rebuild(seed)
            self.instance.replace(self.env)
        self.unused_seed = None
        return self.env.reset()

    def _reset_rows(self, rows: np.ndarray) -> np.ndarray:
        self.history.resets += rows
        indices = rows.nonzero()[0]
        return self.spec.observation.encode_rows(self.env.reset(indices)[0], len(indices))


class PoolHistory:
    """Each env of a pool has its own random stream. If only resets draw from it, the running episode
    follows from how many came before, and from its actions.
    """

    def __init__(self, envs: PoolEnvs) -> None:
        self.envs = envs
        # Games draw as they step, and are slow to reset.
        self.is_possible = envs.rebuild is not None and envs.spec.observation.image_shape is None
        steps = min(envs.step_limit or 0, MOST_ACTION_VALUES // (envs.count * envs.spec.action.size))
        self.actions: collections.deque[np.ndarray] = collections.deque(maxlen=steps * self.is_possible)

    def clear(self) -> None:
        self.resets = np.zeros(self.envs.count, int)
        self.actions.clear()

    def record(self, actions: np.ndarray) -> None:
        self.actions.append(actions.copy())

    def state_dict(self) -> dict[str, Any]:
        import torch  # Not at the top: a worker with single envs never imports it.

        longest = self.envs.lengths.max()
        if not self.is_possible or longest > len(self.actions) or self.resets.sum() > MOST_RESETS:
            return {}
        actions = np.array(self.actions)[len(self.actions) - longest :]
        return {"resets": self.resets.tolist(), "actions": torch.from_numpy(actions)}

    def replay(self, saved: dict[str, Any]) -> np.ndarray | None:
        if not self.is_possible or "resets" not in saved:
            return None
        envs = self.envs
        observation = envs.reset(saved["first_episode"])
        resets = np.array(saved["resets"])
        for done in range(resets.max()):
            observation[resets > done] = envs._reset_rows(resets > done)
        envs.steps = saved["steps"]
        envs.lengths = np.array(saved["lengths"])
        self.actions.extend(saved["actions"].numpy(force=True))
        for step, actions in enumerate(self.actions):
            rows = np.flatnonzero(envs.lengths >= len(self.actions) - step)
            after, reward, *_ = envs.env.step(decode_rows(envs.spec.action, actions[rows]), rows)
            observation[rows] = envs.spec.observation.encode_rows(after, len(rows))
            envs.scores[rows] += reward
        return observation
