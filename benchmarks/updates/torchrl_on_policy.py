"""TorchRL's on-policy updates, each with the sizes and settings of one of our agents."""

from typing import Any

import torch
from tensordict import TensorDict
from tensordict.nn import AddStateIndependentNormalScale
from torch import Tensor, nn
from torchrl import objectives
from torchrl.modules import IndependentNormal, ProbabilisticActor, ValueOperator
from torchrl.objectives.value import GAE
from torchrl.objectives.value.functional import reward2go

from benchmarks.updates import torchrl_parts as parts
from benchmarks.updates.torchrl_parts import Peer, adam, descend, mlp, sizes, total, trained


def gaussian_actor(agent: Any) -> ProbabilisticActor:
    observation, action = sizes(agent)
    network = nn.Sequential(mlp(agent, observation, action), AddStateIndependentNormalScale(action))
    return parts.stochastic_actor(agent, network, IndependentNormal, return_log_prob=True)


def _rollout(agent: Any) -> TensorDict:
    envs = agent.cfg.collector.env_per_collector
    frames = agent.cfg.collector.frames_per_batch
    return parts.transitions(agent, envs, frames // envs)


def _actor_critic(agent: Any, loss_type: type, **options: Any) -> tuple[Any, GAE]:
    settings = agent.cfg.loss
    critic = ValueOperator(mlp(agent, sizes(agent)[0], 1))
    loss = loss_type(
        gaussian_actor(agent),
        critic,
        entropy_coeff=settings.entropy_coeff,
        critic_coeff=settings.critic_coeff,
        loss_critic_type="l2",
        functional=False,  # Swapping the parameters in and out only takes time.
        **options,
    )
    # On a few steps, its loop and two plain calls of the critic beat the vectorised forms.
    options = {"vectorized": False, "deactivate_vmap": True}
    return loss, GAE(gamma=agent.cfg.optim.gamma, lmbda=settings.gae_lambda, value_network=critic, **options)


def a2c(agent: Any) -> Peer:
    (loss, advantages) = _actor_critic(agent, objectives.A2CLoss)
    rollout = _rollout(agent)
    optim = agent.cfg.optim
    optimizer = torch.optim.RMSprop(trained(loss), optim.lr, eps=1e-5, foreach=True)

    def learn(batch: TensorDict) -> None:
        with torch.no_grad():
            batch = advantages(batch).reshape(-1)
        descend(optimizer, total(loss(batch)), optim.max_grad_norm)

    return Peer(lambda: [(rollout.copy(),)], learn)


def ppo(agent: Any) -> Peer:
    loss, advantages = _actor_critic(agent, objectives.ClipPPOLoss, normalize_advantage=True)
    optimizer = adam(agent, trained(loss), eps=1e-5)
    optim = agent.cfg.optim
    with torch.no_grad():
        rows = advantages(loss.actor_network(_rollout(agent))).reshape(-1).exclude("next", "loc", "scale")
    order = torch.randperm(len(rows)).view(-1, optim.batch_size)

    def learn(batch: TensorDict) -> None:
        descend(optimizer, total(loss(batch)), optim.max_grad_norm)

    return Peer(lambda: ((rows[minibatch],) for minibatch in order), learn)


class _Constant(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.value = nn.Parameter(torch.zeros(1))

    def forward(self, observation: Tensor) -> Tensor:
        return self.value.expand(len(observation), 1)


def reinforce(agent: Any) -> Peer:
    loss = objectives.ReinforceLoss(gaussian_actor(agent), ValueOperator(_Constant()), functional=False)
    optimizer = adam(agent, trained(loss))
    rollout = _rollout(agent)
    gamma = agent.cfg.optim.gamma

    def learn(batch: TensorDict) -> None:
        batch["value_target"] = returns = reward2go(batch["next", "reward"], batch["next", "done"], gamma)
        batch["advantage"] = (returns - returns.mean()) / returns.std()
        descend(optimizer, total(loss(batch.reshape(-1))))

    return Peer(lambda: [(rollout.copy(),)], learn)
