"""Flow matching (Lipman et al., 2023, https://arxiv.org/abs/2210.02747), on straight paths from noise.

A `Network` gives the velocity. Beside an observation's features, it reads a point on the path and the time.
"""

import torch
from torch import Tensor

from sotarl.common.nn.networks import Network


def flow_matching_loss(flow: Network, features: Tensor, target: Tensor) -> Tensor:
    noise = torch.randn_like(target)
    time = torch.rand(len(target), 1, device=target.device)
    point = (1 - time) * noise + time * target
    velocity = flow.from_features(features, torch.cat([point, time], -1))
    return (velocity - (target - noise)).square().mean()


def follow_flow(flow: Network, features: Tensor, noise: Tensor, steps: int) -> Tensor:
    """Where that many Euler steps take the noise."""
    point = noise
    for step in range(steps):
        time = torch.full_like(point[:, :1], step / steps)
        point = point + flow.from_features(features, torch.cat([point, time], -1)) / steps
    return point
