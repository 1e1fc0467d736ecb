"""TorchRL's updates on sequences, each with the sizes and settings of one of our agents."""

import copy
from typing import Any

import torch
from tensordict import TensorDict
from tensordict.nn import InteractionType, NormalParamExtractor, TensorDictModule, TensorDictSequential
from torch import Tensor, nn
from torchrl import modules, objectives
from torchrl.data import Composite, Unbounded
from torchrl.envs import DreamerEnv

from benchmarks.updates import torchrl_parts as parts
from benchmarks.updates.torchrl_parts import ROWS, Peer, adam, descend, mlp, sampled, sizes, total, trained

LATENT = ["state", "belief"]
NEXT_LATENT = [("next", "state"), ("next", "belief")]


class _ActionPredictor(nn.Module):
    def __init__(self, transformer: nn.Module) -> None:
        super().__init__()
        self.transformer = transformer

    def forward(self, timestep: Tensor, visible: Tensor, *inputs: Tensor) -> Tensor:
        return self.transformer(list(inputs), timestep, visible, train=True).tanh()


def dt(agent: Any) -> Peer:
    optim = agent.cfg.optim
    steps = agent.cfg.network.context
    rows = parts.transitions(agent, ROWS, steps).exclude("next")
    rows["return_to_go"] = torch.rand(ROWS, steps, 1)
    rows["timestep"] = torch.arange(steps).repeat(ROWS, 1)
    rows["visible"] = torch.ones(ROWS, steps, dtype=torch.bool)
    keys = ["timestep", "visible", "return_to_go", "observation", "action"]
    loss = objectives.DTLoss(TensorDictModule(_ActionPredictor(copy.deepcopy(agent.actor)), keys, ["action"]))
    optimizer = torch.optim.AdamW(trained(loss), optim.lr, weight_decay=optim.weight_decay, fused=True)

    def learn(batch: TensorDict) -> None:
        descend(optimizer, total(loss(batch)), optim.max_grad_norm)

    return Peer(sampled(agent, rows), learn)


def _world(agent: Any) -> tuple[modules.WorldModelWrapper, DreamerEnv]:
    """The world model as it learns from sequences, and as an env to imagine in."""
    (observation, action) = sizes(agent)
    network = agent.cfg.network
    belief = network.deterministic_size
    state = network.latent_size
    hidden = network.head_hidden_sizes
    prior = modules.RSSMPrior(parts.action_spec(agent), belief, belief, state, action_dim=action)
    posterior = modules.RSSMPosterior(belief, state, rnn_hidden_dim=belief, obs_embed_dim=hidden[-1])
    encoder = nn.Sequential(mlp(agent, observation, hidden[-1], hidden[:-1]), nn.SiLU())
    decoder = mlp(agent, state + belief, observation, hidden)
    reward = mlp(agent, state + belief, 1, hidden)

    def after(*names: str) -> list[tuple[str, str]]:
        return [("next", name) for name in names]

    rollout = modules.RSSMRollout(
        TensorDictModule(
            prior, [*LATENT, "action"], [*after("prior_mean", "prior_std"), "_", *after("belief")]
        ),
        TensorDictModule(
            posterior, after("belief", "encoded"), after("posterior_mean", "posterior_std", "state")
        ),
    )
    observing = TensorDictSequential(
        TensorDictModule(encoder, after("observation"), after("encoded")),
        rollout,
        TensorDictModule(decoder, NEXT_LATENT, after("reco_pixels")),
    )
    imagining = modules.WorldModelWrapper(
        TensorDictModule(prior, [*LATENT, "action"], ["_", "_", *LATENT]),
        TensorDictModule(reward, LATENT, ["reward"]),
    )
    env = DreamerEnv(imagining, (state,), (belief,), device=agent.device)
    latent = Composite(state=Unbounded(state), belief=Unbounded(belief))
    env.observation_spec = latent
    env.state_spec = latent.clone()
    env.action_spec = parts.action_spec(agent)
    env.reward_spec = Unbounded(1)
    return modules.WorldModelWrapper(observing, TensorDictModule(reward, NEXT_LATENT, after("reward"))), env


def dreamer(agent: Any) -> Peer:
    optim = agent.cfg.optim
    network = agent.cfg.network
    settings = agent.cfg.loss
    (world_model, env) = _world(agent)
    size = network.latent_size + network.deterministic_size
    policy = mlp(agent, size, 2 * agent.spec.action.size)
    policy.append(NormalParamExtractor())
    actor = modules.ProbabilisticActor(
        TensorDictModule(policy, LATENT, ["loc", "scale"]),
        in_keys=["loc", "scale"],
        distribution_class=modules.TanhNormal,
        default_interaction_type=InteractionType.RANDOM,
    )
    critic = TensorDictModule(mlp(agent, size, 1, network.critic_hidden_sizes), LATENT, ["state_value"])
    model_loss = objectives.DreamerModelLoss(
        world_model, lambda_kl=settings.kl_coeff, free_nats=settings.free_nats, global_average=True
    )
    model_loss.set_keys(pixels="observation")
    actor_loss = objectives.DreamerActorLoss(actor, critic, env, imagination_horizon=settings.horizon)
    actor_loss.make_value_estimator(gamma=optim.gamma, lmbda=settings.lmbda)
    critic_loss = objectives.DreamerValueLoss(critic, gamma=optim.gamma)
    model_optimizer = adam(agent, trained(world_model))
    actor_optimizer = adam(agent, trained(actor), lr=optim.lr * optim.actor_lr_ratio)
    critic_optimizer = adam(agent, trained(critic), lr=optim.lr * optim.critic_lr_ratio)
    rows = parts.transitions(agent, ROWS, optim.sequence_length).exclude("observation")
    rows["state"] = torch.zeros(*rows.shape, network.latent_size)
    rows["belief"] = torch.zeros(*rows.shape, network.deterministic_size)

    def learn(batch: TensorDict) -> None:
        losses, observed = model_loss(batch)
        descend(model_optimizer, total(losses), optim.max_grad_norm)
        losses, imagined = actor_loss(observed.reshape(-1))
        descend(actor_optimizer, total(losses), optim.max_grad_norm)
        descend(critic_optimizer, total(critic_loss(imagined)[0]), optim.max_grad_norm)

    return Peer(sampled(agent, rows), learn)
