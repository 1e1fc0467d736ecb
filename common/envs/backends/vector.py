"""Gymnasium's `VectorEnv`, in any autoreset mode, with arrays or with tensors."""

import itertools
import sys
import weakref
from collections.abc import Mapping
from numbers import Integral
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from sotarl.common.config import EnvConfig
from sotarl.common.envs.backends.gymnasium import GymnasiumBackend
from sotarl.common.envs.base import Backend
from sotarl.common.envs.contract import STEP_RESULT, check_has_spaces, is_standard
from sotarl.common.envs.info import FINAL_KEYS, as_array, row_info
from sotarl.common.envs.registry import explaining_make, names_function
from sotarl.common.envs.spaces import ARRAY_SPACES, leaf_spaces
from sotarl.common.errors import UserError
from sotarl.common.spec.masks import MASK_KEY
from sotarl.common.spec.paths import map_leaves, nest, value_at

DECLARE_MODE = "Set its metadata['autoreset_mode'] to the gymnasium.vector.AutoresetMode that it follows."
# Without shared memory, an AsyncVectorEnv still resets these rows in its next step, even after a reset().
_pending_resets: "weakref.WeakKeyDictionary[Any, np.ndarray]" = weakref.WeakKeyDictionary()


class VectorBackend(Backend):
    """A row that ends is reset at once, if the env can reset rows alone.

    If it cannot, the row spends the next step on its reset. A row that we cut short cannot even do that.
    It is idle until the other rows' episodes end, and then all are reset.
    """

    needs = None
    key_advice = "name a function that wraps the vector env, or set env.library=gymnasium"

    def __init__(self, env: Any, cfg: EnvConfig, count: int) -> None:
        super().__init__(env, cfg, count)
        self.inner = self.layers[-1]
        described = env if isinstance(env, VectorEnv) else self.inner
        check_has_spaces(described, cfg.name, "single_")
        _check_single_spaces(self.layers)
        self.observation_space = described.single_observation_space
        self.action_space = described.single_action_space
        self.step_limit = getattr(env.spec, "kwargs", {}).get("max_episode_steps")
        self.mode = self.autoreset_mode()
        is_async = isinstance(self.inner, AsyncVectorEnv)
        self.keeps_resets = is_async and not self.inner.shared_memory and self.mode is AutoresetMode.NEXT_STEP
        # Other envs, and some wrappers, take `reset_mask` and yet reset every row.
        is_known = type(env) is AsyncVectorEnv and not self.keeps_resets
        self.resets_rows = is_known or self.mode is AutoresetMode.DISABLED
        self.trusted_resets = is_known or not self.resets_rows
        self.may_idle = self.keeps_resets or (not self.resets_rows and self.count > 1)
        self.draws_globally = not is_standard(self.layers)
        # The rows whose next step is a reset, and those that wait for a reset of all. None stands for no row.
        self.resetting: np.ndarray | None = None
        self.waiting: np.ndarray | None = None
        # Where the env's tensors are, if it gives tensors.
        self.tensor_device: Any = None
        self.has_mask_method = self.offers("action_masks")

    @classmethod
    def accepts(cls, env: Any) -> bool:
        return isinstance(env, VectorEnv) and type(env) is not SyncVectorEnv and not is_batch_with_device(env)

    @classmethod
    def count_of(cls, env: Any) -> int:
        count = getattr(env if isinstance(env, VectorEnv) else env.unwrapped, "num_envs", None)
        if not isinstance(count, Integral) or count < 1:
            raise UserError("The vector env has no num_envs. Set self.num_envs to its number of envs.")
        return int(count)

    @classmethod
    def build(cls, cfg: EnvConfig, count: int, seed: int) -> Any:
        if names_function(cfg):
            return super().build(cfg, count, seed)
        name = cfg.name.rpartition(":")[2]
        specs = [x for x in gymnasium.registry.values() if name in (x.id, x.id.rpartition("-v")[0])]
        # A name without a version stands for the latest.
        spec = max(specs, key=lambda spec: spec.version or 0, default=None)
        is_asked_for = cfg.kwargs.keys() & {"num_envs", "vectorization_mode", "vector_kwargs"}
        if spec and (is_asked_for or (spec.vector_entry_point and (count > 1 or spec.entry_point is None))):
            return _make_by_id(cfg, spec, count)
        return GymnasiumBackend.build(cfg, count, seed)  # `make_vec` would only step plain envs in turn.

    def autoreset_mode(self) -> AutoresetMode:
        declared = self.env.metadata.get("autoreset_mode")
        if declared is None:
            self.notices = (
                f"The vector env names no autoreset mode, so NEXT_STEP is assumed. {DECLARE_MODE}",
            )
        try:
            return AutoresetMode(declared or AutoresetMode.NEXT_STEP)
        except ValueError:
            raise UserError(f"The vector env's autoreset mode is {declared!r}. {DECLARE_MODE}") from None

    def reset(self, rows: np.ndarray, seeds: list[int] | None) -> tuple[Any, Any]:
        self.shows_last = False
        if seeds is not None:
            return self._reset_all(seeds[0])
        cut = rows & ~self.ended
        if self.resets_rows:
            if self.mode is not AutoresetMode.SAME_STEP:
                return self.env.reset(options={"reset_mask": rows.copy()})
            if cut.any():
                # This gives all of the observations, but only those rows' info.
                observations, info = self.env.reset(options={"reset_mask": cut.copy()})
                sources = [info if is_cut else self.latest[1] for is_cut in cut]
                return observations, [row_info(x, row, self.info_keys) for row, x in enumerate(sources)]
        elif self.waiting is not None or np.count_nonzero(cut):
            self.idle = self.waiting = rows if self.waiting is None else rows | self.waiting
            if self.waiting.all():
                return self._reset_all(None)
            self.notices = (
                "This vector env cannot reset one of its envs alone, so one that reaches "
                "env.max_episode_steps waits for the others, which wastes steps. Give the env its own time "
                "limit, or use AutoresetMode.DISABLED.",
            )
        elif self.mode is AutoresetMode.NEXT_STEP:
            self.idle = self.resetting = rows
            if np.count_nonzero(rows) == self.count:  # No row needs an action for this step.
                self.step(self.actions)
        return self.latest

    def _reset_all(self, seed: int | None) -> tuple[Any, Any]:
        result = self.env.reset(seed=seed)
        if not isinstance(result, tuple) or len(result) != 2 or not isinstance(result[1], Mapping | list):
            raise UserError(
                f"The vector env's reset() returned {result!r:.60}. Make it return (observations, info)."
            )
        first = value_at(result[0], next(leaf_spaces(self.observation_space))[0])
        self.tensor_device = first.device if hasattr(first, "requires_grad") else None
        self.waiting = None
        pending = _pending_resets.get(self.inner) if self.keeps_resets else None
        self.idle = self.resetting = pending if pending is not None and pending.any() else None
        return result

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, Any]:
        self.actions = actions
        if (device := self.tensor_device) is not None:  # The env has then imported torch.
            actions = map_leaves(lambda x: sys.modules["torch"].as_tensor(x, device=device), actions)
        result = self.env.step(actions)
        if not isinstance(result, tuple | list) or len(result) != 5:
            raise UserError(f"The vector env's step() returned {result!r:.60}. Make it return {STEP_RESULT}.")
        observations, reward, terminated, truncated, info = result
        self.latest = observations, info
        self.ended = (as_array(terminated, bool) | as_array(truncated, bool)).reshape(-1)
        if self.keeps_resets:
            _pending_resets[self.inner] = self.ended
        if self.resetting is not None:
            self._check_was_reset(self.resetting, reward)
            self.idle, self.resetting = self.waiting, None
        self.lost = None
        self.shows_last = self.mode is AutoresetMode.SAME_STEP and bool(np.count_nonzero(self.ended))
        if self.shows_last:
            observations, info = self._last_of_episodes(observations, info)
        elif type(info) is not list and "final_obs" in info and self.ended.any():
            raise self._wrong_mode("its info has 'final_obs', as under SAME_STEP")
        return observations, reward, terminated, truncated, info

    def _check_was_reset(self, rows: np.ndarray, reward: Any) -> None:
        if np.count_nonzero(self.ended & rows):
            raise self._wrong_mode("an episode ended in the step that should have reset it")
        # Where the mode is declared, a wrapper may well add to that step's reward.
        if "autoreset_mode" not in self.env.metadata and as_array(reward)[rows].any():
            raise self._wrong_mode("the step after an episode's end gave a reward")

    def _wrong_mode(self, finding: str) -> UserError:
        return UserError(f"The vector env is read as {self.mode.name}, but {finding}. {DECLARE_MODE}")

    def _last_of_episodes(self, observations: Any, info: Any) -> tuple[Any, Any]:
        """Under SAME_STEP, the rows that ended show their next episode."""
        paths = [path for path, leaf in leaf_spaces(self.observation_space) if isinstance(leaf, ARRAY_SPACES)]
        last = {path: as_array(value_at(observations, path)) for path in paths}
        infos = [row_info(info, row, self.info_keys) for row in range(self.count)]
        for row in self.ended.nonzero()[0].tolist():
            final = row_info(info, row, (*FINAL_KEYS, "final_info"))
            observation = next((final[key] for key in FINAL_KEYS if final.get(key) is not None), None)
            if observation is None:
                self.lose_last_observation(row)
            else:
                for path, array in last.items():
                    array[row] = as_array(value_at(observation, path))
            infos[row].pop(MASK_KEY, None)  # It is the next episode's.
            if "final_info" in final:  # Without it, the step's own is read.
                last_info = final["final_info"]
                infos[row] = {key: x for key, x in last_info.items() if last_info.get(f"_{key}", True)}
        return nest(last), infos

    def lose_last_observation(self, row: int) -> None:
        raise UserError(
            "The vector env resets in the same step, but info['final_obs'] lacks the observation that the "
            "episode ended on, which learning needs. Return it there."
        )

    def offers(self, attribute: str) -> bool:
        has_envs = isinstance(self.inner, SyncVectorEnv | AsyncVectorEnv)
        return super().offers(attribute) or (has_envs and any(self.inner.call("has_wrapper_attr", attribute)))

    def action_masks(self, rows: list[int]) -> list[Any] | None:
        if not self.has_mask_method:
            return None
        if owners := [layer for layer in self.layers if hasattr(layer, "action_masks")]:
            masks = owners[0].action_masks()
        elif isinstance(self.inner, SyncVectorEnv):  # Envs that have terminated need not be asked.
            masks = {row: self.inner.envs[row].get_wrapper_attr("action_masks")() for row in rows}
        else:
            masks = self.inner.call("action_masks")
        # The mask of a row that has just reset itself does not go with the last observation.
        return [None if self.shows_last and self.ended[row] else masks[row] for row in rows]

    def state_dict(self) -> dict[str, Any] | None:
        """With what the env's own `state_dict` gives, which is saved beside it."""
        if not hasattr(self.inner, "state_dict") and not is_standard([self.inner]):
            return None
        arrays = [
            {name: value for name, value in vars(layer).items() if isinstance(value, np.ndarray)}
            for layer in self._gymnasiums_layers()
        ]
        rows = {"resetting": self.resetting, "waiting": self.waiting}
        return {"arrays": arrays, "generator": self.env.np_random.bit_generator.state, **rows}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for layer, arrays in zip(self._gymnasiums_layers(), state["arrays"], strict=False):
            vars(layer).update(arrays)
        self.env.np_random.bit_generator.state = state["generator"]
        self.resetting, self.waiting = state["resetting"], state["waiting"]
        self.idle = self.resetting if self.waiting is None else self.waiting

    def _gymnasiums_layers(self) -> list[Any]:
        """They keep their state in arrays."""
        return [layer for layer in self.layers if type(layer).__module__.startswith("gymnasium.")]


class SyncBackend(GymnasiumBackend):
    """A SyncVectorEnv only steps its envs in turn. Stepped by us, each episode has a seed, and so resumes."""

    separate_envs = False  # One function makes them all.

    def __init__(self, env: SyncVectorEnv, cfg: EnvConfig, count: int) -> None:
        super().__init__(env.envs[0], cfg, count)
        for other in env.envs[1:]:
            self.add(other)

    @classmethod
    def accepts(cls, env: Any) -> bool:
        return type(env) is SyncVectorEnv

    @classmethod
    def count_of(cls, env: Any) -> int:
        return getattr(env, "num_envs", 1)


def is_batch_with_device(env: Any) -> bool:
    """Whether it is a `gymnasium.Env` that steps a batch of tensors, or a wrapper of one."""
    inner = env.unwrapped if isinstance(env, gymnasium.Env | VectorEnv) else None
    if not isinstance(inner, gymnasium.Env) or not hasattr(inner, "single_action_space"):
        return False
    other_modes = (AutoresetMode.NEXT_STEP, AutoresetMode.DISABLED, "NextStep", "Disabled")
    return hasattr(inner, "device") and inner.metadata.get("autoreset_mode") not in other_modes


def _make_by_id(cfg: EnvConfig, spec: Any, count: int) -> VectorEnv:
    if "num_envs" in cfg.kwargs:
        raise UserError("Set collector.env_per_collector instead of env.kwargs.num_envs.")
    kwargs = dict(cfg.kwargs)
    # If none is registered, the env may not take one, and its episodes are cut for it.
    if cfg.simulator_step_limit and (spec.max_episode_steps or spec.vector_entry_point is None):
        kwargs["max_episode_steps"] = cfg.simulator_step_limit
    with explaining_make(cfg, spec.id):
        try:
            return gymnasium.make_vec(spec.id, count, **kwargs)
        except (ValueError, gymnasium.error.Error) as error:
            if "vectoriz" in str(error) or "vector_kwargs" in str(error):
                raise UserError(f"env.kwargs does not fit {cfg.name}. (Gymnasium: {error})") from None
            raise


def _check_single_spaces(layers: list[Any]) -> None:
    for wrapper, inner in itertools.pairwise(layers):
        for space in ("observation_space", "action_space"):
            single = f"single_{space}"
            is_changed = getattr(wrapper, space, None) != getattr(inner, space, None)
            if is_changed and getattr(wrapper, single, None) == getattr(inner, single, None):
                raise UserError(
                    f"{type(wrapper).__name__} changes the {space}, but not the {single}, which the agent "
                    f"goes by. Give it the {single} too."
                )
