"""XQC: Palenicek et al., 2025, https://github.com/danielpalenicek/xqc

SAC with categorical critics, batch norm, and weights that are projected to unit norm after each step.
Departures: the same as in flashsac.py. The bounds on the policy's standard deviation, and the batch that
normalises the actor, are also FlashSAC's.
"""

import torch
from tensordict import TensorDict
from torch import Tensor

from sotarl.algos.flashsac.flashsac import FlashSACLossConfig, HeldNoiseAgent
from sotarl.algos.sac.sac import SACConfig
from sotarl.common.agent import Metrics
from sotarl.common.config import ActorCriticNetworkConfig
from sotarl.common.nn.distributional import Atoms
from sotarl.common.nn.networks import frozen_copy, polyak_update
from sotarl.common.nn.optim import Adam, actor_settings
from sotarl.common.nn.projection import project_weights
from sotarl.common.nn.residual import BatchNormNetwork
from sotarl.common.spec import Spec

BATCH_NORM_EPS = 1e-3


class XQCConfig(SACConfig):
    network: ActorCriticNetworkConfig
    loss: FlashSACLossConfig


class XQC(HeldNoiseAgent):
    """A network, with its encoder, is in eval mode unless a call says `train=True`."""

    config_type = XQCConfig
    fixed_by_pretraining = ("loss.alpha_init", "loss.return_bound")
    cfg: XQCConfig

    def __init__(self, cfg: XQCConfig, spec: Spec) -> None:
        super().__init__(cfg, spec)
        size = spec.action.size
        atoms = cfg.loss.num_atoms
        self.actor = BatchNormNetwork(spec.observation, 2 * size, cfg.network, eps=BATCH_NORM_EPS)
        self.critics = BatchNormNetwork(
            spec.observation.for_critic,
            atoms,
            cfg.network.for_critics(),
            eps=BATCH_NORM_EPS,
            action_size=size,
            ensemble=2,
        )
        project_weights(self.actor)
        project_weights(self.critics)
        self.target_critics = frozen_copy(self.critics)
        self.atoms = Atoms(atoms, cfg.loss.return_bound)
        self.actor_optim = Adam(self.actor.parameters(), actor_settings(cfg.optim))
        self.critic_optim = Adam(self.critics.parameters(), cfg.optim)
        self.delay = cfg.loss.policy_delay

    def default_target_entropy(self) -> float:
        return -self.spec.action.size / 2

    @torch.no_grad()
    def target_distribution(self, batch: TensorDict, next_logits: Tensor, next_log_prob: Tensor) -> Tensor:
        """The whole distribution of the target critic with the lower mean, after one Bellman step."""
        lower = self.atoms.with_lower_mean(*next_logits.softmax(-1))
        soft_values = self.atoms.values - self.alpha * next_log_prob
        return self.atoms.project(batch["next", "reward"] + batch["discount"] * soft_values, lower)

    def critic_loss(self, batch: TensorDict) -> tuple[Tensor, Metrics]:
        with torch.no_grad():
            next_action, next_log_prob = self.policy(batch["next", "observation"]).sample()
        # One batch, so that both halves are normalised by the statistics of their mixture.
        observations = torch.cat([batch["observation"], batch["next", "observation"]])
        actions = torch.cat([batch["action"], next_action])
        _, next_features = self.target_critics.features(observations, actions, train=True).chunk(2, -2)
        target = self.target_distribution(batch, self.target_critics.head(next_features), next_log_prob)
        features, _ = self.critics.features(observations, actions, train=True).chunk(2, -2)
        log_probs = self.critics.head(features).log_softmax(-1)
        loss = -(batch["weight"] * (target * log_probs).sum(-1, keepdim=True)).mean()
        q = self.atoms.mean(log_probs.detach().exp())
        batch["td_error"] = (q - self.atoms.mean(target)).abs().amax(0).squeeze(-1)
        return loss, {"q_loss": loss, "q_value": q.mean()}

    def logged_q(self, observation: Tensor, action: Tensor) -> Tensor:
        return self.atoms.mean(self.critics(observation, action).softmax(-1)).mean(0)

    def actor_loss(self, batch: TensorDict) -> tuple[Tensor, Metrics]:
        observations = torch.cat([batch["observation"], batch["next", "observation"]])
        features, _ = self.actor.features(observations, train=True).chunk(2)
        action, log_prob = self.distribution(self.actor.head(features)).sample()
        q = self.atoms.mean(self.critics(batch["observation"], action).softmax(-1)).amin(0)
        loss = (self.alpha * log_prob - q).mean()
        return loss, {"actor_loss": loss, "entropy": -log_prob.mean()}

    def update(self, batch: TensorDict) -> Metrics:
        loss, metrics = self.critic_loss(batch)
        self.critic_optim.minimize(loss)
        project_weights(self.critics)
        polyak_update(self.target_critics, self.critics, self.cfg.optim.target_update_polyak)
        return metrics

    def delayed_update(self, batch: TensorDict) -> Metrics:
        loss, metrics = self.actor_loss(batch)
        self.actor_optim.minimize(loss)
        project_weights(self.actor)
        metrics["alpha"] = self.alpha
        self.update_alpha(metrics["entropy"])
        return metrics


if __name__ == "__main__":
    from sotarl import main

    main(XQC, "xqc")
