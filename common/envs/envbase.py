"""TorchRL's `EnvBase` envs: a single one as a Gymnasium env, and a batched one as it is."""

from typing import Any

import gymnasium
import numpy as np
import torch
from torchrl.envs import EnvBase

from sotarl.common.config import EnvConfig
from sotarl.common.config.limits import check_spaces
from sotarl.common.envs import envbase_specs as specs
from sotarl.common.envs.base import EnvOptions, Envs, EnvSeeding, EnvStep, Episode
from sotarl.common.envs.info import read_episode_info, read_extras, wanted_info
from sotarl.common.envs.instances import Instance, envbase_layers
from sotarl.common.envs.masks import with_mask_in_observation
from sotarl.common.envs.own_state import OwnState
from sotarl.common.envs.pitfalls import Pitfalls
from sotarl.common.envs.randomness import PrivateRandomness
from sotarl.common.envs.spaces import read_action_space, read_spaces


class SingleEnvBase(gymnasium.Env):
    """Its `info` holds the entries of the step's "next" that `options` asks for."""

    def __init__(self, env: EnvBase, options: EnvOptions) -> None:
        self.env = env
        self.info_names = wanted_info(options)
        self.observation_space = specs.observation_space(env)
        self.action_spec = env.full_action_spec[env.action_key]
        self.action_space = specs.action_space(env.full_action_spec_unbatched[env.action_key])

    @torch.no_grad()
    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        if seed is not None:
            self.env.set_seed(seed)
        self.current = self.env.reset()
        return specs.to_observation(self.current, self.observation_space), {}

    @torch.no_grad()
    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        self.current[self.env.action_key] = specs.to_action(self.action_spec, action)
        stepped = self.env.step(self.current)
        after = stepped["next"]
        self.current = self.env.step_mdp(stepped)
        terminated = bool(after["terminated"])
        done = bool(after["done"])
        observation = specs.to_observation(after, self.observation_space)
        reward = float(after[self.env.reward_key])
        (info,) = specs.to_infos(after, self.info_names, 1)
        return observation, reward, terminated, done and not terminated, info


class BatchedEnvBase(Envs):
    """Each row of the batch is one env. The rows share a random stream, so episodes are not replayed."""

    def __init__(self, instance: Instance, cfg: EnvConfig, seeding: EnvSeeding, options: EnvOptions) -> None:
        env = instance.env
        self.instance = instance
        self.env = env
        self.options = options
        self.info_names = wanted_info(options)
        self.own_state = OwnState(envbase_layers(env), options.notices)
        self.seeding = seeding
        self.count = env.batch_size.numel()
        self.randomness = PrivateRandomness()
        self.max_episode_steps = cfg.max_episode_steps
        self.observation_space = specs.observation_space(env)
        one_action = specs.action_space(env.full_action_spec_unbatched[env.action_key])
        self.spec = with_mask_in_observation(
            read_spaces(self.observation_space, one_action), cfg.action_mask
        ).read_as(options.spec)
        check_spaces(self.spec)
        self.pitfalls = Pitfalls(cfg, self.spec, options.notices)
        self.pitfalls.inspect_env([env])
        self.action_spec = env.full_action_spec[env.action_key]
        self.all_actions = read_action_space(specs.action_space(self.action_spec))

    @torch.no_grad()
    def reset(self, first_episode: int = 0, seeding: EnvSeeding | None = None) -> np.ndarray:
        self.seeding = seeding or self.seeding
        self.longest = min(self.max_episode_steps or np.inf, self.seeding.step_limit or np.inf)
        seed = self.seeding.episode_seed(0, first_episode)
        with self.randomness.active(seed):
            self.env.set_seed(seed)
            self.current = self.env.reset()
        self.scores = np.zeros(self.count)
        self.lengths = np.zeros(self.count, int)
        observation = self._encode(self.current)
        self.pitfalls.inspect_observations(observation)
        return observation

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
        next_observation = self._encode(after)
        observation = next_observation
        ended = np.flatnonzero(done)
        infos = (
            specs.to_infos(after, self.info_names, self.count) if len(ended) or self.options.extras else []
        )
        episodes = [self._episode(int(row), infos[row]) for row in ended]
        if episodes:
            self.scores[ended] = 0
            self.lengths[ended] = 0
            self.current["done"] = torch.tensor(done).to(after["done"]).view_as(after["done"])
            with self.randomness.active():
                self.current = self.env.maybe_reset(self.current)
            observation = self._encode(self.current)
        self.pitfalls.inspect_observations(observation)
        reward = reward.astype(np.float32)
        extras = read_extras(infos, self.options.extras)
        return EnvStep(next_observation, reward, terminated, done, observation, episodes, extras)

    def _episode(self, row: int, info: dict[str, Any]) -> Episode:
        numbers = read_episode_info(info, self.options.info_keys)
        return Episode(row, float(self.scores[row]), int(self.lengths[row]), numbers)

    def state_dict(self) -> dict[str, Any]:
        return self.state_between_episodes()

    def state_between_episodes(self) -> dict[str, Any]:
        own = self.own_state.save()
        return {"own_state": own} if own else {}

    def restore(self, state: dict[str, Any]) -> np.ndarray | None:
        self.own_state.load(state.get("own_state"))
        return None

    def close(self) -> None:
        self.instance.close()

    def _encode(self, values: Any) -> np.ndarray:
        rows = specs.to_observation(values, self.observation_space, (self.count,))
        return self.spec.observation.encode_rows(rows, self.count)
