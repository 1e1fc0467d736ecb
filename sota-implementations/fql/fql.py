"""Flow Q-Learning: Park et al., 2025, https://arxiv.org/abs/2502.02538

A flow clones the data's actions, with all of their modes. The actor turns noise into an action in one
step. It maximises Q, and stays near the action that the flow makes of the same noise.

Departures from the paper: the layers start from PyTorch's default initialisation, and there is a
deterministic action, the policy's mode. The paper always samples, as `sample=True` does here.
"""

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from tensordict import TensorDict
from torch import Tensor

from sotarl.common.agent import Metrics, OffPolicyAgent
from sotarl.common.config import ActorOptim, OfflineConfig, OfflinePolyakOptim, Section
from sotarl.common.nn.critics import CriticNormConfig, make_critics
from sotarl.common.nn.flow import flow_matching_loss, follow_flow
from sotarl.common.nn.modes import densest, spread_out_noise
from sotarl.common.nn.networks import Network, frozen_copy, polyak_update
from sotarl.common.nn.optim import Adam, actor_settings
from sotarl.common.spec import Spec

MODE_CANDIDATES = 32


class FQLOptim(OfflinePolyakOptim, ActorOptim):
    pass


class FQLLossConfig(Section):
    cloning_weight: NonNegativeFloat = Field(
        description="Alpha: the weight, in the actor's loss, of the mean squared distance to the flow's "
        "action. Higher stays nearer to the data."
    )
    normalize_q: bool = Field(
        description="Divides Q in the actor's loss by its mean size, so that loss.cloning_weight does not "
        "depend on the scale of the rewards."
    )
    flow_steps: PositiveInt = Field(le=100, description="The Euler steps from noise to the flow's action.")


class FQLConfig(OfflineConfig):
    optim: FQLOptim
    network: CriticNormConfig
    loss: FQLLossConfig

    update_cost = 2


class FQL(OffPolicyAgent):
    config_type = FQLConfig
    action_kinds = ("continuous",)
    policy_modules = ("actor", "fixed_noise")
    cfg: FQLConfig
    fixed_noise: Tensor

    def __init__(self, cfg: FQLConfig, spec: Spec) -> None:
        super().__init__(cfg, spec)
        size = spec.action.size
        self.actor = Network(spec.observation, size, cfg.network, action_size=size)
        # A velocity, from a point on the way to an action and the time.
        self.flow = Network(spec.observation, size, cfg.network, action_size=size + 1)
        self.critics = make_critics(spec, cfg.network, 2, norm_after_activation=True)
        self.target_critics = frozen_copy(self.critics)
        self.actor_optim = Adam(self.actor.parameters(), actor_settings(cfg.optim))
        self.flow_optim = Adam(self.flow.parameters(), cfg.optim)
        self.critic_optim = Adam(self.critics.parameters(), cfg.optim)
        self.register_buffer("fixed_noise", spread_out_noise(MODE_CANDIDATES, size))

    def noise(self, count: int) -> Tensor:
        return torch.randn(count, self.spec.action.size, device=self.device)

    def explore(self, observation: Tensor) -> Tensor:
        return self.actor(observation, self.noise(len(observation))).clamp(-1, 1)

    def act(self, observation: Tensor) -> Tensor:
        """The most likely of several actions. A noise of 0 would give one between two modes."""
        features = self.actor.encoder(observation).unsqueeze(1).expand(-1, MODE_CANDIDATES, -1)
        return densest(self.actor.from_features(features, self.fixed_noise).clamp(-1, 1))

    @torch.no_grad()
    def flow_action(self, observation: Tensor, noise: Tensor) -> Tensor:
        features = self.flow.encoder(observation)
        return follow_flow(self.flow, features, noise, self.cfg.loss.flow_steps).clamp(-1, 1)

    def critic_loss(self, batch: TensorDict) -> tuple[Tensor, Metrics]:
        with torch.no_grad():
            next_observation = batch["next", "observation"]
            next_value = self.target_critics(next_observation, self.explore(next_observation)).mean(0)
            target = batch["next", "reward"] + batch["discount"] * next_value
        q = self.critics(batch["observation"], batch["action"])
        error = q - target
        batch["td_error"] = error.detach().abs().amax(0).squeeze(-1)
        loss = (batch["weight"] * error.square()).mean()
        return loss, {"q_loss": loss, "q_value": q.mean()}

    def flow_loss(self, batch: TensorDict) -> tuple[Tensor, Metrics]:
        loss = flow_matching_loss(self.flow, self.flow.encoder(batch["observation"]), batch["action"])
        return loss, {"flow_loss": loss}

    def actor_loss(self, batch: TensorDict) -> tuple[Tensor, Metrics]:
        noise = self.noise(len(batch))
        action = self.actor(batch["observation"], noise)
        cloning_loss = (action - self.flow_action(batch["observation"], noise)).square().mean()
        q = self.critics(batch["observation"], action.clamp(-1, 1)).mean(0)
        q_size = self.ranks.mean(q.detach().abs().mean()) if self.cfg.loss.normalize_q else 1
        loss = self.cfg.loss.cloning_weight * cloning_loss - q.mean() / q_size
        return loss, {"actor_loss": loss, "cloning_loss": cloning_loss}

    def update(self, batch: TensorDict) -> Metrics:
        """Every loss sees the same weights. The actor steps first, as its gradient passes the critics."""
        critic_loss, critic_metrics = self.critic_loss(batch)
        flow_loss, flow_metrics = self.flow_loss(batch)
        actor_loss, actor_metrics = self.actor_loss(batch)
        self.actor_optim.minimize(actor_loss)
        self.flow_optim.minimize(flow_loss)
        self.critic_optim.minimize(critic_loss)
        polyak_update(self.target_critics, self.critics, self.cfg.optim.target_update_polyak)
        return critic_metrics | flow_metrics | actor_metrics


if __name__ == "__main__":
    from sotarl import main

    main(FQL, "fql")
