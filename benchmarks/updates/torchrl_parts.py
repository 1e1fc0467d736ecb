"""What TorchRL's updates share: networks of an agent's sizes, random data, and the optimiser's step."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from tensordict import TensorDict
from tensordict.nn import InteractionType, NormalParamExtractor, TensorDictModule
from torch import Tensor, nn
from torchrl.data import Bounded, LazyTensorStorage, ReplayBuffer
from torchrl.modules import MLP, ProbabilisticActor, TanhNormal

ROWS = 2_000
ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "silu": nn.SiLU}


class Peer(NamedTuple):
    """`batches` gives the arguments of `learn` for each update of one period. `learn` may be compiled."""

    batches: Callable[[], Iterable[tuple]]
    learn: Callable[..., None]


def sizes(agent: Any) -> tuple[int, int]:
    return agent.spec.observation.state_size, agent.spec.action.size


def mlp(agent: Any, inputs: int, outputs: int, hidden: list[int] | None = None) -> MLP:
    network = agent.cfg.network
    cells = network.hidden_sizes if hidden is None else hidden
    return MLP(inputs, outputs, num_cells=cells, activation_class=ACTIVATIONS[network.activation])


def action_spec(agent: Any) -> Bounded:
    return Bounded(-1, 1, (agent.spec.action.size,), device=agent.device)


def stochastic_actor(
    agent: Any, network: nn.Module, distribution: type = TanhNormal, **options: Any
) -> ProbabilisticActor:
    return ProbabilisticActor(
        TensorDictModule(network, ["observation"], ["loc", "scale"]),
        in_keys=["loc", "scale"],
        spec=action_spec(agent),
        distribution_class=distribution,
        default_interaction_type=InteractionType.RANDOM,
        **options,
    )


def squashed_actor(agent: Any) -> ProbabilisticActor:
    observation, action = sizes(agent)
    return stochastic_actor(agent, nn.Sequential(mlp(agent, observation, 2 * action), NormalParamExtractor()))


def transitions(agent: Any, *shape: int) -> TensorDict:
    observation, action = sizes(agent)
    never = torch.zeros(*shape, 1, dtype=torch.bool)
    after = {"observation": torch.randn(*shape, observation), "reward": torch.randn(*shape, 1)}
    rows = {"observation": torch.randn(*shape, observation), "action": 2 * torch.rand(*shape, action) - 1}
    return TensorDict(rows | {"next": after | {"done": never, "terminated": never.clone()}}, shape)


def sampled(agent: Any, rows: TensorDict | None = None) -> Callable[[], Iterable[tuple]]:
    """Draws one period's batches. Where the agent delays its actor, each comes with whether that is due."""
    rows = transitions(agent, ROWS) if rows is None else rows
    storage = LazyTensorStorage(len(rows), device=agent.device)
    buffer = ReplayBuffer(storage=storage, batch_size=agent.cfg.optim.batch_size)
    buffer.extend(rows)
    if agent.delay in (None, 1):
        return lambda: [(buffer.sample(),)]
    return lambda: ((buffer.sample(), number == agent.delay) for number in range(1, agent.delay + 1))


def trained(*modules: nn.Module) -> list[nn.Parameter]:
    return [p for p in itertools.chain(*(module.parameters() for module in modules)) if p.requires_grad]


def adam(agent: Any, parameters: Iterable[Any], **options: Any) -> torch.optim.Adam:
    """The fused form, which is PyTorch's fastest."""
    return torch.optim.Adam(parameters, **{"lr": agent.cfg.optim.lr} | options, fused=True)


def total(losses: TensorDict) -> Tensor:
    return sum(value.sum() for name, value in losses.items() if name.startswith("loss"))


def descend(optimizer: torch.optim.Optimizer, loss: Tensor, max_grad_norm: float | None = None) -> None:
    loss.backward()
    if max_grad_norm:
        nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], max_grad_norm, foreach=True)
    optimizer.step()
    optimizer.zero_grad()
