"""An ensemble of critics with layer norm, run one at a time from its weights alone."""

import torch
from torch.nn import functional


def plain_critics(critics, observation, action, activation, norm_first=False):
    """Each critic's Q. Layer norm follows the activation, or with `norm_first` comes before it."""
    *body, head = critics.layers
    values = []
    for member in range(len(head.weight)):
        x = torch.cat([observation, action], 1)
        for layer in body:
            weight, bias, gain, shift = (parameter[member] for parameter in layer.parameters())
            x = x @ weight + bias
            x = x if norm_first else activation(x)
            x = functional.layer_norm(x, x.shape[1:], gain[0], shift[0])
            x = activation(x) if norm_first else x
        values.append(x @ head.weight[member] + head.bias[member])
    return values
