"""A batched TorchRL env as a tensor env, so that its steps stay on its device."""

from typing import Any

import torch
from gymnasium import Space, spaces
from tensordict import TensorDictBase
from torch import Tensor

from sotarl.common.envs import envbase_specs as specs
from sotarl.common.envs.envbase import BatchedEnvBase
from sotarl.common.envs.info import wanted_info
from sotarl.common.envs.tensor.envs import TensorEnvs
from sotarl.common.envs.tensor.protocol import TensorEnv


class TorchRLSimulator(TensorEnv):
    """Its state is the TensorDict to step from."""

    traceable = False

    def __init__(self, env: Any, info_names: tuple[str, ...]) -> None:
        self.env = env
        self.count = env.batch_size.numel()
        self.info_names = info_names
        self.observation_space = specs.observation_space(env)
        self.action_space = specs.action_space(env.full_action_spec_unbatched[env.action_key])

    def reset(self, count: int, device: torch.device) -> TensorDictBase:
        self.env.set_seed(torch.initial_seed())  # `TensorEnvs` has just set it, for these episodes.
        return self.env.reset()

    def step(self, state: TensorDictBase, action: Tensor) -> tuple:
        env = self.env
        state[env.action_key] = specs.to_action(env.full_action_spec[env.action_key], action)
        stepped = env.step(state)
        after = stepped["next"]
        info = {"truncated": after["done"].reshape(self.count)}
        for name in self.info_names:
            if isinstance(value := after.get(name, None), Tensor):
                info[name] = value.reshape(self.count, -1)
        reward = after[env.reward_key].reshape(self.count)
        return env.step_mdp(stepped), reward, after["terminated"].reshape(self.count), info

    def observe(self, state: TensorDictBase) -> Any:
        return self._rows(state, self.observation_space)

    def _rows(self, values: Any, space: Space) -> Any:
        if isinstance(space, spaces.Dict):
            return {name: self._rows(values[name], part) for name, part in space.items()}
        return values.reshape(self.count, *space.shape or ())

    def reset_where(self, state: TensorDictBase, ended: Tensor) -> TensorDictBase:
        state["done"] = ended.to(state["done"], copy=True).view_as(state["done"])
        return self.env.maybe_reset(state)


def from_torchrl(envs: BatchedEnvBase) -> TensorEnvs:
    """`envs` still owns the env, and closes it."""
    simulator = TorchRLSimulator(envs.env, wanted_info(envs.options))
    tensor_envs = TensorEnvs(
        simulator,
        envs.count,
        envs.seeding,
        envs.options,
        envs.max_episode_steps,
        action_mask=envs.spec.observation.mask is not None,
    )
    tensor_envs.own_state = envs.own_state
    return tensor_envs
