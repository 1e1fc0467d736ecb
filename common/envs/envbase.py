"""TorchRL's `EnvBase` envs: a single one as a Gymnasium env, and a batched one as it is."""

import inspect
from typing import Any

import gymnasium
import numpy as np
import torch
from torchrl.envs import EnvBase

from sotarl.common.config import EnvConfig
from sotarl.common.envs import envbase_specs as specs
from sotarl.common.envs.base import Envs, EnvSeeding, EnvStep, Episode
from sotarl.common.envs.randomness import PrivateRandomness
from sotarl.common.envs.spaces import read_action_space, read_spaces
from sotarl.common.errors import UserError
from sotarl.common.imports import resolve


def make_envbase(cfg: EnvConfig) -> EnvBase:
    factory = resolve(cfg.name, "env.name")
    if not callable(factory):
        raise UserError(f"env.name={cfg.name} must be an EnvBase class, or a function that returns an env.")
    try:
        if isinstance(factory, type):  # EnvBase's metaclass hides the signature.
            inspect.signature(factory.__init__).bind(None, **cfg.kwargs)  # type: ignore[misc]
        else:
            inspect.signature(factory).bind(**cfg.kwargs)
    except TypeError as error:
        raise UserError(f"env.kwargs does not fit {cfg.name}: {error}.") from None
    with PrivateRandomness().active(seed=0):  # What the constructor draws is the same in every copy.
        env = factory(**cfg.kwargs)
    if not isinstance(env, EnvBase):
        raise UserError(
            f"env.name={cfg.name} gave a {type(env).__name__}, but env.library=torchrl needs an EnvBase."
        )
    specs.check_single_agent(env)
    return env


class SingleEnvBase(gymnasium.Env):
    def __init__(self, env: EnvBase) -> None:
        self.env = env
        self.randomness = PrivateRandomness()
        self.observation_space = specs.observation_space(env)
        self.action_spec = env.full_action_spec[env.action_key]
        self.action_space = specs.action_space(env.full_action_spec_unbatched[env.action_key])

    @torch.no_grad()
    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        with self.randomness.active(seed):
            if seed is not None:
                self.env.set_seed(seed)
            self.current = self.env.reset()
        return specs.to_observation(self.current, self.observation_space), {}

    @torch.no_grad()
    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        self.current[self.env.action_key] = specs.to_action(self.action_spec, action)
        with self.randomness.active():
            stepped = self.env.step(self.current)
        after = stepped["next"]
        self.current = self.env.step_mdp(stepped)
        terminated = bool(after["terminated"])
        done = bool(after["done"])
        observation = specs.to_observation(after, self.observation_space)
        return observation, float(after[self.env.reward_key]), terminated, done and not terminated, {}

    def close(self) -> None:
        self.env.close(raise_if_closed=False)


class BatchedEnvBase(Envs):
    """Each row of the batch is one env. The rows share a random stream, so episodes are not replayed."""

    def __init__(self, env: EnvBase, cfg: EnvConfig, seeding: EnvSeeding) -> None:
        self.env = env
        self.seeding = seeding
        self.count = env.batch_size.numel()
        self.randomness = PrivateRandomness()
        self.longest = min(cfg.max_episode_steps or np.inf, seeding.step_limit or np.inf)
        self.observation_space = specs.observation_space(env)
        one_action = specs.action_space(env.full_action_spec_unbatched[env.action_key])
        self.spec = read_spaces(self.observation_space, one_action)
        self.action_spec = env.full_action_spec[env.action_key]
        self.all_actions = read_action_space(specs.action_space(self.action_spec))

    @torch.no_grad()
    def reset(self, first_episode: int = 0) -> np.ndarray:
        seed = self.seeding.episode_seed(0, first_episode)
        with self.randomness.active(seed):
            self.env.set_seed(seed)
            self.current = self.env.reset()
        self.scores = np.zeros(self.count)
        self.lengths = np.zeros(self.count, int)
        return self._encode(self.current)

    @torch.no_grad()
    def step(self, actions: np.ndarray) -> EnvStep:
        action = self.all_actions.decode(actions.reshape(-1))
        self.current[self.env.action_key] = specs.to_action(self.action_spec, action)
        with self.randomness.active():
            stepped = self.env.step(self.current)
        after = stepped["next"]
        self.current = self.env.step_mdp(stepped)
        reward, terminated, done = (
            after[key].numpy(force=True).reshape(self.count, 1).copy()
            for key in (self.env.reward_key, "terminated", "done")
        )
        self.scores += reward[:, 0]
        self.lengths += 1
        done |= terminated | (self.lengths >= self.longest)[:, None]
        observation = next_observation = self._encode(after)
        ended = np.flatnonzero(done)
        episodes = [Episode(int(row), float(self.scores[row]), int(self.lengths[row])) for row in ended]
        if episodes:
            self.scores[ended] = 0
            self.lengths[ended] = 0
            self.current["done"] = torch.tensor(done).to(after["done"]).view_as(after["done"])
            with self.randomness.active():
                self.current = self.env.maybe_reset(self.current)
            observation = self._encode(self.current)
        return EnvStep(next_observation, reward.astype(np.float32), terminated, done, observation, episodes)

    def close(self) -> None:
        self.env.close(raise_if_closed=False)

    def _encode(self, values: Any) -> np.ndarray:
        rows = specs.to_observation(values, self.observation_space, (self.count,))
        return self.spec.observation.encode_rows(rows, self.count)
