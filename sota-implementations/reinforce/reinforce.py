"""REINFORCE: Williams, 1992, https://doi.org/10.1007/BF00992696

Departures from the paper: Adam, and batches of a fixed size. There is no critic to bootstrap from,
so an episode that a time limit or the batch's end cuts off is completed with the last batch's mean
return.
"""

import torch
from pydantic import Field, NonNegativeFloat
from tensordict import TensorDict
from torch import Tensor

from sotarl.common.agent import Metrics, OnPolicyAgent
from sotarl.common.config import OnPolicyConfig, Section
from sotarl.common.gae import td1_return_estimate
from sotarl.common.nn.actor_critic import PolicyNetwork, PolicyNetworkConfig
from sotarl.common.nn.optim import Adam
from sotarl.common.spec import Spec


class REINFORCELossConfig(Section):
    normalize_advantage: bool = Field(
        description="true subtracts the batch's mean return and divides by its standard deviation. false "
        "uses the raw returns."
    )
    entropy_coeff: NonNegativeFloat = Field(description="The weight of the entropy bonus.")


class REINFORCEConfig(OnPolicyConfig):
    network: PolicyNetworkConfig
    loss: REINFORCELossConfig


class REINFORCE(OnPolicyAgent):
    config_type = REINFORCEConfig
    fixed_by_pretraining = ("network.log_std_init",)
    mean_return: Tensor
    cfg: REINFORCEConfig

    def __init__(self, cfg: REINFORCEConfig, spec: Spec) -> None:
        super().__init__(cfg, spec)
        self.model = PolicyNetwork(spec, cfg.network)
        self.optim = Adam(self.model.parameters(), cfg.optim)
        self.register_buffer("mean_return", torch.zeros(()))

    def targets(self, rollout: TensorDict) -> dict[str, Tensor]:
        after = rollout["next"]
        bootstrap = self.mean_return.expand_as(after["reward"])
        gamma = self.cfg.optim.gamma
        returns = td1_return_estimate(gamma, bootstrap, after["reward"], after["done"], after["terminated"])
        return {"return": returns}

    def loss(self, batch: TensorDict) -> tuple[Tensor, Metrics]:
        returns = batch["return"]
        advantage = returns
        if self.cfg.loss.normalize_advantage:  # The batch's mean is the baseline.
            mean, std = self.ranks.mean_and_std(returns, correction=0)
            advantage = (returns - mean) / (std + 1e-8)
        policy = self.model.policy(batch["observation"])
        policy_loss = -(policy.log_prob(batch["action"]) * advantage).mean()
        entropy = policy.entropy().mean()
        loss = policy_loss - self.cfg.loss.entropy_coeff * entropy
        return loss, {"actor_loss": policy_loss, "entropy": entropy, "mean_return": returns.mean()}

    def update(self, batch: TensorDict) -> Metrics:
        """The only step on this rollout."""
        loss, metrics = self.loss(batch)
        self.optim.minimize(loss)
        self.mean_return.copy_(self.ranks.mean(metrics["mean_return"]))
        return metrics


if __name__ == "__main__":
    from sotarl import main

    main(REINFORCE, "reinforce")
