"""Resumes a vector env from a recent copy of its state, and the actions since.

Its rows share one random stream, so an episode cannot be replayed from a seed. Playing the actions again
also shows whether the copy was whole.
"""

import collections
import contextlib
from typing import TYPE_CHECKING, Any

import numpy as np

from sotarl.common.envs.contract import layers
from sotarl.common.envs.own_state import from_plain, to_plain
from sotarl.common.envs.vector.contract import WrongModeError

if TYPE_CHECKING:
    from sotarl.common.envs.vector.envs import VectorEnvs

# The steps between two copies. A large batch has fewer, to keep its checkpoints small.
MOST_STEPS = 256
FEWEST_STEPS = 8
MOST_ACTION_VALUES = 2**20
# What `VectorEnvs` knows of the running episodes.
PROGRESS = ("steps", "scores", "lengths", "resetting", "waiting")


class Snapshots:
    def __init__(self, envs: "VectorEnvs") -> None:
        self.envs = envs
        simulator = envs.env.unwrapped
        self.is_possible = simulator in envs.own_state.layers or _is_from(simulator, "gymnasium.envs.")
        # Gymnasium's own envs and wrappers keep their state in arrays.
        self.standard_layers = [layer for layer in layers(envs.env) if _is_from(layer, "gymnasium.")]
        steps = MOST_ACTION_VALUES // (envs.count * envs.spec.action.size)
        self.interval = min(max(steps, FEWEST_STEPS), MOST_STEPS)
        # Each is a copy and the actions after it. With two, a replay is never too short to show anything.
        self.stretches: collections.deque[tuple[dict, list[np.ndarray]]] = collections.deque(maxlen=2)

    def clear(self) -> None:
        self.stretches.clear()

    def record(self, actions: np.ndarray) -> None:
        if not self.is_possible:
            return
        envs = self.envs
        if envs.steps % self.interval == 0:
            # A seed stands for the states of the env's global generators.
            with envs.randomness.active(envs.seeding.episode_seed(envs.first_episode + 1, envs.steps)):
                self.stretches.append((self._copy(), []))
        self.stretches[-1][1].append(actions.copy())

    def _copy(self) -> dict[str, Any]:
        envs = self.envs
        arrays = [
            {name: value for name, value in vars(layer).items() if isinstance(value, np.ndarray)}
            for layer in self.standard_layers
        ]
        return {
            "own_state": envs.own_state.save(),
            "arrays": to_plain(arrays),
            "generator": to_plain(envs.env.np_random.bit_generator.state),
            "progress": to_plain({name: getattr(envs, name) for name in PROGRESS}),
        }

    def state_dict(self) -> dict[str, Any]:
        import torch  # Not at the top: a worker with single envs never imports it.

        if not self.stretches:
            return {}
        actions = np.array([step for _, steps in self.stretches for step in steps])
        return {"snapshot": self.stretches[0][0], "actions": torch.from_numpy(actions)}

    def replay(self, saved: dict[str, Any]) -> np.ndarray | None:
        if not self.is_possible or "snapshot" not in saved:
            return None
        envs = self.envs
        snapshot = saved["snapshot"]
        envs.own_state.load(snapshot["own_state"])
        for layer, arrays in zip(self.standard_layers, from_plain(snapshot["arrays"]), strict=False):
            vars(layer).update(arrays)
        envs.env.np_random.bit_generator.state = from_plain(snapshot["generator"])
        vars(envs).update(from_plain(snapshot["progress"]))
        # If the copy was not whole, the env may not reset the rows that it had ended.
        with contextlib.suppress(WrongModeError):
            for actions in saved["actions"].numpy(force=True):
                observation = envs.step(actions).observation
            return observation
        return None


def _is_from(layer: Any, package: str) -> bool:
    return type(layer).__module__.startswith(package)
