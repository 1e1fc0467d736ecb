"""What an agent's networks are made of, and whether they follow the `network` keys."""

from collections.abc import Iterator
from typing import Any

from torch import nn

from sotarl.common.config import NetworkConfig
from sotarl.common.errors import UserError, counted
from sotarl.common.nn.encoder_base import Encoder
from sotarl.common.nn.encoders import EncodeSome
from sotarl.common.nn.initialization import adjustable_modules, mlp_hidden_layers
from sotarl.common.nn.layers import LayerNorm
from sotarl.common.nn.recurrent import Memory


def describe_networks(agent: nn.Module) -> str:
    """As in "Networks: actor (cnn encoder, 1,200 parameters), critics (cnn encoder, 2,400 parameters)"."""
    descriptions = []
    for name, network in _trained_networks(agent):
        encoders = [_describe_encoder(encoder) for encoder in _encoders(network)]
        size = sum(parameter.numel() for parameter in network.parameters())
        memories = [module.kind for module in network.modules() if isinstance(module, Memory)]
        details = ", ".join([*encoders, *memories, counted(size, "parameter")])
        descriptions.append(f"{name} ({details})")
    return f"Networks: {', '.join(descriptions) or 'none'}."


def _trained_networks(module: nn.Module, prefix: str = "") -> Iterator[tuple[str, nn.Module]]:
    """Targets take no gradients, and a temperature is a single number, so neither is among these."""
    for name, child in module.named_children():
        is_trained = any(weight.requires_grad and weight.dim() > 0 for weight in child.parameters())
        encoder_count = sum(isinstance(part, Encoder) for part in _encoders(child))
        if is_trained and encoder_count > 1:
            yield from _trained_networks(child, f"{prefix}{name}.")
        elif is_trained:
            yield f"{prefix}{name}", child


def _encoders(network: nn.Module) -> list[Any]:
    modules = list(network.modules())
    inner = [module.encoder for module in modules if isinstance(module, EncodeSome)]
    return [module for module in modules if getattr(module, "encoder_name", None) and module not in inner]


def _describe_encoder(encoder: Any) -> str:
    if not isinstance(encoder, EncodeSome):
        return f"{encoder.encoder_name} encoder"
    entries = [".".join(map(str, part.path)) for part in encoder.spec.parts if part.is_read]
    return f"{encoder.encoder_name} encoder of {' + '.join(entries)}"


def check_network_keys(agent: nn.Module, cfg: NetworkConfig) -> None:
    """Refuses a key that the agent's networks do not follow, as can happen in a user's own script."""
    name = type(agent).__name__
    has_encoder = any(isinstance(module, Encoder) for module in agent.modules())
    if cfg.encoder != "auto" and not has_encoder:
        raise UserError(
            f"{name} builds its networks without network.encoder. Leave that key out, or build them with "
            "Network or make_encoder from sotarl.common.nn.networks."
        )
    if getattr(cfg, "recurrent", None) and not any(isinstance(module, Memory) for module in agent.modules()):
        raise UserError(
            f"{name} builds its networks without network.recurrent. Leave that key out, or inherit from "
            "ActorCriticAgent and call build_model, as ppo.py does."
        )
    has_norm = any(isinstance(module, LayerNorm | nn.LayerNorm) for module in adjustable_modules(agent))
    has_plain_mlp = any(layer.norm is None for layer in mlp_hidden_layers(agent))
    if cfg.layer_norm and (has_plain_mlp or not has_norm):
        raise UserError(
            f"network.layer_norm=true, but {name} has no hidden layers, or builds some without layer norm. "
            "Leave that key out. In your own script, use Network or add_layer_norm from "
            "sotarl.common.nn.networks."
        )
