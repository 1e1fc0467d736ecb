"""An agent whose actions tell what its copy in a worker knew."""

import torch

from sotarl.algos.sac.sac import SACConfig
from sotarl.common.agent import OffPolicyAgent


class Echo(OffPolicyAgent):
    config_type = SACConfig
    action_kinds = ("continuous",)

    def __init__(self, cfg, spec):
        super().__init__(cfg, spec)
        self.updates = torch.nn.Parameter(torch.zeros(()), requires_grad=False)
        self.register_buffer("actions_taken", torch.zeros(()))

    @staticmethod
    def report(updates, observed, actions_taken):
        """Three counts below 256, exactly, in one float32 below 1."""
        return updates / 2**8 + observed / 2**16 + actions_taken / 2**24

    def act(self, observation):
        return torch.zeros(len(observation), 1)

    def explore(self, observation):
        self.actions_taken += 1
        observed = self.normalizer.states.count.float()
        return self.act(observation) + self.report(self.updates, observed, self.actions_taken)

    def update(self, batch):
        self.updates += 1
        return {"count": self.updates}
