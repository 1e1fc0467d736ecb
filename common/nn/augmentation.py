"""Random changes to a batch of images, which keep a network from memorising them."""

import torch
from torch import Tensor


def random_shift(images: Tensor, most: int) -> Tensor:
    """Moves each of [B, C, H, W] by up to `most` pixels along both axes. The edges repeat into the gap."""
    count, _, height, width = images.shape
    device = images.device
    down, right = (torch.rand(2, count, 1, 1, device=device) * (2 * most + 1)).long() - most
    rows = (torch.arange(height, device=device)[:, None] - down).clamp(0, height - 1)
    columns = (torch.arange(width, device=device) - right).clamp(0, width - 1)
    pixels = images.to(torch.float32, memory_format=torch.channels_last).movedim(1, -1)
    return pixels[torch.arange(count, device=device)[:, None, None], rows, columns].movedim(-1, 1)
