"""Dreamer's convolutions, from an image to features and back. At 64 x 64 they are the paper's."""

import itertools
import math
from collections.abc import Sequence

from torch import Tensor, nn

from sotarl.common.errors import UserError
from sotarl.common.nn.convolutions import count_features, run_stack
from sotarl.common.nn.layers import Linear


class ImageEncoder(nn.Module):
    """Each layer halves the image."""

    encoder_name = "cnn"

    def __init__(self, shape: Sequence[int], channels: Sequence[int]) -> None:
        super().__init__()
        smallest = 3 * 2 ** len(channels) - 2
        if min(shape[1:]) < smallest:
            raise UserError(
                f"{len(channels)} convolutions need an image of at least {smallest} x {smallest}, but it is "
                f"{shape[1]} x {shape[2]}. Shorten network.conv_channels, or raise env.image_size."
            )
        self.layers = nn.Sequential()
        for inputs, outputs in itertools.pairwise([shape[0], *channels]):
            self.layers.extend([nn.Conv2d(inputs, outputs, 4, 2), nn.ReLU()])
        self.size = count_features(self.layers, shape)

    def forward(self, images: Tensor) -> Tensor:
        return run_stack(self.layers, images)


class ImageDecoder(nn.Module):
    """Each layer doubles the image, with a kernel of 5 or 6, whichever gives the size wanted."""

    def __init__(self, inputs: int, shape: Sequence[int], channels: Sequence[int]) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        # The layers are added from the last to the first, as each size follows from the one after it.
        size = list(shape[1:])
        widths = [shape[0], *channels[:-1], 4 * channels[-1]]
        for outputs, width in itertools.pairwise(widths):
            height_kernel, width_kernel = (min(6 - side % 2, side) for side in size)
            size = [(size[0] - height_kernel) // 2 + 1, (size[1] - width_kernel) // 2 + 1]
            if self.layers:
                self.layers.insert(0, nn.ReLU())
            self.layers.insert(0, nn.ConvTranspose2d(width, outputs, (height_kernel, width_kernel), 2))
        self.seed_shape = (*size, widths[-1])
        self.seed = Linear(inputs, math.prod(self.seed_shape))

    def forward(self, features: Tensor) -> Tensor:
        smallest_image = self.seed(features).unflatten(1, self.seed_shape).movedim(-1, 1)
        return self.layers(smallest_image)
