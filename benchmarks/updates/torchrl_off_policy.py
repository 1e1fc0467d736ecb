"""TorchRL's off-policy and offline updates, each with the sizes and settings of one of our agents."""

import itertools
from typing import Any

import torch
from tensordict import TensorDict
from tensordict.nn import NormalParamExtractor
from torch import Tensor, nn
from torchrl import objectives
from torchrl.data import Categorical
from torchrl.modules import Actor, BatchRenorm1d, QValueActor, ValueOperator

from benchmarks.updates import torchrl_parts as parts
from benchmarks.updates.torchrl_on_policy import gaussian_actor
from benchmarks.updates.torchrl_parts import Peer, adam, descend, mlp, sampled, sizes, total, trained


def _critic(agent: Any) -> ValueOperator:
    return ValueOperator(mlp(agent, sum(sizes(agent)), 1), ["observation", "action"])


def _deterministic_actor(agent: Any) -> Actor:
    return Actor(nn.Sequential(mlp(agent, *sizes(agent)), nn.Tanh()))


def _soft_update(agent: Any, loss: Any) -> objectives.SoftUpdate:
    return objectives.SoftUpdate(loss, eps=agent.cfg.optim.target_update_polyak)


def _all_at_once(agent: Any, loss: Any, optimizer: Any = None, targets: Any = None, rows: Any = None) -> Peer:
    """One backward pass and one optimiser for all of a loss's terms."""
    loss.make_value_estimator(gamma=agent.cfg.optim.gamma)
    optimizer = optimizer or adam(agent, trained(loss))
    targets = targets or _soft_update(agent, loss)

    def learn(batch: TensorDict) -> None:
        descend(optimizer, total(loss(batch)))
        targets.step()

    return Peer(sampled(agent, rows), learn)


def dqn(agent: Any) -> Peer:
    choices = agent.spec.action.counts[0]
    rows = parts.transitions(agent, parts.ROWS)
    rows["action"] = torch.randint(choices, rows.shape)
    network = QValueActor(mlp(agent, sizes(agent)[0], choices), spec=Categorical(choices))
    loss = objectives.DQNLoss(network, loss_function="smooth_l1", action_space="categorical")
    interval = agent.cfg.optim.target_update_interval
    targets = objectives.HardUpdate(loss, value_network_update_interval=interval)
    peer = _all_at_once(agent, loss, targets=targets, rows=rows)
    targets.step = torch.compiler.disable(targets.step)  # Its Python counter would recompile every update.
    return peer


def ddpg(agent: Any) -> Peer:
    loss = objectives.DDPGLoss(_deterministic_actor(agent), _critic(agent), delay_actor=True)
    optim = agent.cfg.optim
    groups = [
        {"params": trained(loss.actor_network_params), "lr": optim.lr * optim.actor_lr_ratio},
        {"params": trained(loss.value_network_params), "weight_decay": optim.weight_decay},
    ]
    return _all_at_once(agent, loss, adam(agent, groups))


def sac(agent: Any) -> Peer:
    actor = parts.squashed_actor(agent)
    return _all_at_once(agent, objectives.SACLoss(actor, _critic(agent), loss_function="l2"))


def redq(agent: Any) -> Peer:
    counts = {
        "num_qvalue_nets": agent.cfg.loss.num_critics,
        "sub_sample_len": agent.cfg.loss.num_target_critics,
    }
    actor = parts.squashed_actor(agent)
    return _all_at_once(agent, objectives.REDQLoss(actor, _critic(agent), loss_function="l2", **counts))


def iql(agent: Any) -> Peer:
    value = ValueOperator(mlp(agent, sizes(agent)[0], 1))
    settings = agent.cfg.loss
    loss = objectives.IQLLoss(
        gaussian_actor(agent),
        _critic(agent),
        value,
        loss_function="l2",
        temperature=settings.temperature,
        expectile=settings.expectile,
    )
    return _all_at_once(agent, loss)


def cql(agent: Any) -> Peer:
    settings = agent.cfg.loss
    loss = objectives.CQLLoss(
        parts.squashed_actor(agent),
        _critic(agent),
        loss_function="l2",
        min_q_weight=settings.cql_weight,
        num_random=settings.num_random,
    )
    loss.make_value_estimator(gamma=agent.cfg.optim.gamma)
    optimizer = adam(agent, trained(loss))
    targets = _soft_update(agent, loss)

    def learn(batch: TensorDict) -> None:
        # Term by term, as calling the module would add a cloning loss that ours leaves out.
        critics = loss.q_loss(batch)[0] + loss.cql_loss(batch)[0]
        actor, extras = loss.actor_loss(batch)
        descend(optimizer, critics + actor + loss.alpha_loss(extras)[0])
        targets.step()

    return Peer(sampled(agent), learn)


def td3(agent: Any) -> Peer:
    actor = _deterministic_actor(agent)
    spec = parts.action_spec(agent)
    loss = objectives.TD3Loss(actor, _critic(agent), action_spec=spec, loss_function="l2")
    loss.make_value_estimator(gamma=agent.cfg.optim.gamma)
    critic_optimizer = adam(agent, trained(loss.qvalue_network_params))
    actor_optimizer = adam(agent, trained(loss.actor_network_params))
    targets = _soft_update(agent, loss)

    def learn(batch: TensorDict, delayed: bool) -> None:
        descend(critic_optimizer, loss.value_loss(batch)[0])
        if delayed:
            descend(actor_optimizer, loss.actor_loss(batch)[0])
            targets.step()

    return Peer(sampled(agent), learn)


class _RenormNetwork(nn.Sequential):
    def __init__(self, widths: list[int], warmup: int) -> None:
        layers: list[nn.Module] = []
        for inputs, outputs in itertools.pairwise(widths):
            layers += [nn.ReLU(), BatchRenorm1d(inputs, warmup_steps=warmup), nn.Linear(inputs, outputs)]
        super().__init__(*layers[1:])

    def forward(self, *inputs: Tensor) -> Tensor:
        return super().forward(torch.cat(inputs, -1))


def crossq(agent: Any) -> Peer:
    (observation, action) = sizes(agent)
    network = agent.cfg.network
    policy = _RenormNetwork([observation, *network.hidden_sizes, 2 * action], network.renorm_warmup)
    critic = _RenormNetwork([observation + action, *network.critic_hidden_sizes, 1], network.renorm_warmup)
    actor = parts.stochastic_actor(agent, nn.Sequential(policy, NormalParamExtractor()))
    loss = objectives.CrossQLoss(actor, ValueOperator(critic, ["observation", "action"]), loss_function="l2")
    loss.make_value_estimator(gamma=agent.cfg.optim.gamma)
    critic_optimizer = adam(agent, trained(loss.qvalue_network_params), betas=(0.5, 0.999))
    actor_optimizer = adam(agent, [*trained(loss.actor_network_params), loss.log_alpha], betas=(0.5, 0.999))

    def learn(batch: TensorDict, delayed: bool) -> None:
        descend(critic_optimizer, loss.qvalue_loss(batch)[0])
        if delayed:
            actor_loss, extras = loss.actor_loss(batch)
            descend(actor_optimizer, actor_loss + loss.alpha_loss(extras["log_prob"]))

    return Peer(sampled(agent), learn)
