"""`ObservationSpec.encode` and `ActionSpec.decode`, for batches of tensors on one device."""

from typing import Any

import torch
from torch import Tensor

from sotarl.common.spec import ActionSpec, ObservationSpec, Part
from sotarl.common.spec.paths import nest, value_at


class ObservationEncoder:
    def __init__(self, spec: ObservationSpec, device: torch.device) -> None:
        self.parts = spec.parts
        self.mask_parts = spec.mask.parts if spec.mask else ()
        self.device = device
        # Where the mask has the action's parts in another order: the column of each flag.
        order = spec.mask and spec.mask.observed_columns
        self.mask_columns = torch.tensor(order).to(device) if order else None
        # For each column of a one-hot code: which of the part's values it reads, and the choice that sets it.
        self.one_hot_columns = {}
        for part in self.parts:
            if part.kind == "categories":
                ranges = enumerate(zip(part.starts, part.counts, strict=True))
                columns = [
                    (index, start + offset) for index, (start, count) in ranges for offset in range(count)
                ]
                self.one_hot_columns[part.path] = torch.tensor(columns).to(device)

    def __call__(self, observation: Any) -> Tensor:
        """A new tensor, which shares no memory with the env's."""
        encoded = self._encode_parts(observation)
        if not self.mask_parts:
            return encoded
        flags = [value_at(observation, part.path).to(self.device).flatten(1) != 0 for part in self.mask_parts]
        if self.mask_columns is not None:
            flags = [torch.cat(flags, 1).index_select(1, self.mask_columns)]
        return torch.cat([encoded.flatten(1), *(part.to(encoded.dtype) for part in flags)], 1)

    def _encode_parts(self, observation: Any) -> Tensor:
        encoded = [
            self._encode(part, value_at(observation, part.path).to(self.device)) for part in self.parts
        ]
        states = [part for part in encoded if part.dtype == torch.float32]
        images = [part for part in encoded if part.dtype == torch.uint8]
        if not states or not images:
            return torch.cat(encoded, 1)
        return torch.cat([torch.cat(states, 1).view(torch.uint8), *(image.flatten(1) for image in images)], 1)

    def _encode(self, part: Part, value: Tensor) -> Tensor:
        if part.is_image:
            if part.channels_last:
                value = value.movedim(-1, -3)
            return value.reshape(-1, *part.encoded_shape).to(torch.uint8)
        value = value.reshape(len(value), -1)
        if part.kind == "categories":
            sources, choices = self.one_hot_columns[part.path].unbind(1)
            value = value.index_select(1, sources) == choices
        return value.float()


class ActionDecoder:
    def __init__(self, spec: ActionSpec, device: torch.device) -> None:
        self.spec = spec
        dtype = torch.float32 if spec.continuous_size else torch.int64
        self.centre, self.scale, self.low, self.high = (
            torch.tensor(values).to(device, dtype) for values in spec.affine
        )

    def __call__(self, action: Tensor) -> Any:
        spec = self.spec
        if spec.continuous_size:
            values = (self.centre + self.scale * action).clamp(self.low, self.high)
        else:
            values = self.low + action
        if not spec.parts:
            return values.reshape(-1, *spec.shape)
        leaves = {}
        for part, piece in zip(spec.parts, values.split([part.size for part in spec.parts], 1), strict=True):
            leaves[part.path] = (piece if part.is_continuous else piece.long()).reshape(-1, *part.shape)
        return nest(leaves)
