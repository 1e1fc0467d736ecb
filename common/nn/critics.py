"""Ensembles of critics: layer norm in the critics alone, and random subsets of the members."""

import torch
from pydantic import Field
from torch import Tensor, nn

from sotarl.common.config import NetworkConfig
from sotarl.common.nn.layers import LayerNorm, Linear, Members
from sotarl.common.nn.networks import Network
from sotarl.common.spec import Spec


class CriticNormConfig(NetworkConfig):
    critic_layer_norm: bool = Field(
        description="Layer norm in the critics' hidden layers, even with network.layer_norm=false."
    )


def make_critics(spec: Spec, cfg: CriticNormConfig, count: int, *, norm_after_activation: bool) -> Network:
    """`count` critics of a continuous action."""
    network_type = Network
    if cfg.critic_layer_norm and norm_after_activation:
        network_type = _NormAfterActivation
    elif cfg.critic_layer_norm:
        cfg = cfg.model_copy(update={"layer_norm": True})
    return network_type(spec.observation.for_critic, 1, cfg, action_size=spec.action.size, ensemble=count)


def random_members(total: int, count: int, device: torch.device) -> Tensor:
    """The indices of `count` different members of an ensemble."""
    return torch.rand(total, device=device).argsort()[:count]


class _NormAfterActivation(Network):
    """The action joins at the first layer."""

    def build_body_layer(self, inputs: int, outputs: int) -> nn.Module:
        linear = Linear(inputs, outputs, self.ensemble)
        return nn.ModuleDict({"linear": linear, "norm": LayerNorm(linear.bias.shape)})

    def from_features(self, x: Tensor, action: Tensor | None = None, members: Members = None) -> Tensor:
        if action is not None:
            x = torch.cat([x, action], -1)
        *body, head = self.layers
        for layer in body:
            x = layer.norm(self.activation(layer.linear(x, members)), members)
        return head(x, members)
