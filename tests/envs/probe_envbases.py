"""Tiny TorchRL envs."""

import torch
from tensordict import TensorDict
from torchrl import data
from torchrl.envs import EnvBase, GymEnv, SerialEnv, StepCounter, TransformedEnv

ACTIONS = {
    "bounded": lambda: data.Bounded(0, 10, (1,)),
    "categorical": lambda: data.Categorical(3),
    "one_hot": lambda: data.OneHot(3),
    "multi": lambda: data.MultiCategorical([2, 3]),
    "multi_one_hot": lambda: data.MultiOneHot([2, 3]),
}


class Noisy(EnvBase):
    """Row i ends after i + 2 steps. It seeds and draws from torch's global generator, as many do."""

    def __init__(self, rows=None, action="bounded"):
        size = [] if rows is None else [rows]
        super().__init__(batch_size=size)
        one = data.Unbounded((*size, 1))
        self.observation_spec = data.Composite(count=one, noise=one.clone(), shape=size)
        self.action_spec = ACTIONS[action]().expand(*size, *ACTIONS[action]().shape)
        self.reward_spec = one.clone()
        self.lengths = 2 + torch.arange(rows or 1).reshape(*size, 1)

    def _observe(self, count):
        return TensorDict(count=count, noise=torch.rand_like(count), batch_size=self.batch_size)

    def _reset(self, tensordict, **kwargs):
        return self._observe(torch.zeros(*self.batch_size, 1))

    def _step(self, tensordict):
        self.last_action = tensordict["action"]
        self.action_spec.assert_is_in(self.last_action)
        after = self._observe(tensordict["count"] + 1)
        return after.update(
            {"reward": torch.ones_like(after["count"]), "terminated": after["count"] >= self.lengths}
        )

    def _set_seed(self, seed):
        torch.manual_seed(seed)


def limited_pendulums(rows):
    return TransformedEnv(SerialEnv(rows, lambda: GymEnv("Pendulum-v1")), StepCounter(5))
