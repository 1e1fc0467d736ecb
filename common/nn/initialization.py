"""Ways to give a network its first weights, and new ones."""

import math
from collections.abc import Iterator

from torch import nn

from sotarl.common.nn.layers import MLP, Linear


def adjustable_modules(network: nn.Module) -> Iterator[nn.Module]:
    """`network.modules()`, without those that set `keeps_own_layers`, such as a user's encoder."""
    if getattr(network, "keeps_own_layers", False):
        return
    yield network
    for child in network.children():
        yield from adjustable_modules(child)


def glorot_init(network: nn.Module) -> None:
    """TensorFlow's default initialisation."""
    for module in adjustable_modules(network):
        if isinstance(module, Linear | nn.Conv2d | nn.ConvTranspose2d):
            nn.init.xavier_uniform_(module.weight)
            nn.init.zeros_(module.bias)  # type: ignore[arg-type]


def orthogonal_init(network: nn.Module) -> None:
    """The initialisation of OpenAI's baselines, with the gain that suits ReLU."""
    for module in adjustable_modules(network):
        if isinstance(module, Linear | nn.Conv2d):
            nn.init.orthogonal_(module.weight, math.sqrt(2))
            nn.init.zeros_(module.bias)  # type: ignore[arg-type]


def mlp_hidden_layers(network: nn.Module) -> list[Linear]:
    """The hidden layers of every `MLP` in `network`."""
    mlps = [module for module in adjustable_modules(network) if isinstance(module, MLP)]
    return [layer for mlp in mlps for layer in mlp.hidden if isinstance(layer, Linear)]


def add_layer_norm(network: nn.Module) -> None:
    """Gives layer norm to the hidden layers of every `MLP` in `network`."""
    for layer in mlp_hidden_layers(network):
        layer.add_layer_norm()


def reinitialize(module: nn.Module) -> None:
    """Gives new weights, in place, to each layer that has `reset_parameters`. Frozen layers keep theirs."""
    for child in module.children():
        reinitialize(child)
    is_frozen = any(not parameter.requires_grad for parameter in module.parameters())
    reset_parameters = getattr(module, "reset_parameters", None)
    if reset_parameters is not None and not is_frozen:
        reset_parameters()
