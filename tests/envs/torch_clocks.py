"""The task of clocks.py, for the libraries that give tensors. Its mask is in the observation."""

import gymnasium
import torch
from clocks import WITH_MASK, Clock
from gymnasium.vector import AutoresetMode, VectorEnv
from tensordict import TensorDict
from torchrl import data
from torchrl.envs import EnvBase, TransformedEnv, VecGymEnvTransform

from sotarl.common.envs.tensor import TensorEnv


class TensorClock(TensorEnv):
    observation_space = WITH_MASK
    action_space = Clock.action_space

    def reset(self, count, device):
        length, tag = torch.rand(2, count, device=device)
        return torch.stack([0 * tag, 2 + (4 * length).floor(), tag], 1)

    def step(self, state, action):
        time, length, tag = state.unbind(1)
        ended = time + 1 == length
        reward = time + 1 - 100 * (action != time % 2)
        info = {"truncated": ended, "time": time + 1}
        return torch.stack([time + 1, length, tag], 1), reward, ended & (length % 2 == 0), info

    def observe(self, state):
        return {"clock": state, "action_mask": torch.arange(2) == state[:, :1] % 2}


RULES = TensorClock()


class Simulator(TensorClock):
    traceable = False

    def __init__(self, obeys_rows=True):
        self.obeys_rows = obeys_rows

    def reset_where(self, state, ended):
        return super().reset_where(state, ended if self.obeys_rows else ended.any().expand_as(ended))


class ResetsInStep:
    """`final` is where its info has the last observations, if anywhere."""

    single_observation_space = WITH_MASK
    single_action_space = Clock.action_space

    def __init__(self, num_envs, final=None):
        self.num_envs = num_envs
        self.final = final

    def reset(self, *, seed=None, options=None):
        self.state = RULES.reset(self.num_envs, "cpu")
        return RULES.observe(self.state), {}

    def step(self, action):
        assert isinstance(action, torch.Tensor)
        last, reward, terminated, info = RULES.step(self.state, action)
        ended = info.pop("truncated")
        self.state = RULES.reset_where(last, ended)
        if self.final and ended.any():
            final = {self.final: RULES.observe(last), f"_{self.final}": ended, "final_info": info}
            info = final | {"_final_info": ended, "time": self.state[:, 0]}
        return RULES.observe(self.state), reward, terminated, ended & ~terminated, info


class LikeIsaacLab(ResetsInStep, gymnasium.Env):
    pass


class WithDevice(LikeIsaacLab):
    device = "cpu"


class LikeManiSkill(ResetsInStep, VectorEnv):
    metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}  # noqa: RUF012


class RLClock(EnvBase):
    """With `resets_in_step`, it is like the simulators behind TorchRL's wrappers of Isaac Lab and mjlab."""

    def __init__(self, rows=None, obeys_rows=True, resets_in_step=False):
        size = [] if rows is None else [rows]
        super().__init__(batch_size=size)
        mask = data.Binary(2, (*size, 2), dtype=torch.bool)
        self.observation_spec = data.Composite(clock=data.Unbounded((*size, 3)), action_mask=mask, shape=size)
        self.action_spec = data.Categorical(2, size)
        self.reward_spec = data.Unbounded((*size, 1))
        self.obeys_rows = obeys_rows
        self.resets_in_step = resets_in_step

    def _shaped(self, values):
        return TensorDict(values, [len(self.state)]).reshape(self.batch_size).clone()

    def _reset(self, tensordict, **kwargs):
        rows = None if tensordict is None else tensordict.get("_reset", None)
        if rows is None or rows.all() or not self.obeys_rows:
            self.state = RULES.reset(self.batch_size.numel(), "cpu")
        elif self.resets_in_step != "blanked":  # There, the transform gives the first observations.
            self.state = RULES.reset_where(self.state, rows.flatten())
        return self._shaped(RULES.observe(self.state))

    def _step(self, tensordict):
        self.state, reward, terminated, info = RULES.step(self.state, tensordict["action"].flatten())
        if self.resets_in_step:
            self.state = RULES.reset_where(self.state, info["truncated"])
        numbers = {
            "reward": reward,
            "terminated": terminated,
            "done": info["truncated"],
            "time": info["time"],
        }
        return self._shaped(RULES.observe(self.state) | {name: x[:, None] for name, x in numbers.items()})

    def _set_seed(self, seed):
        torch.manual_seed(seed)


def behind_torchrl(rows, native):
    """As TorchRL sets up its wrapper of Isaac Lab."""
    inner = RLClock(rows, resets_in_step=True if native else "blanked")
    env = TransformedEnv(inner, VecGymEnvTransform(native_autoreset=native))
    env._torchrl_native_autoreset = native
    return env
