"""Moves several arrays between the host and a GPU in one copy, as each copy has a large fixed cost."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

ALIGNMENT = 16  # bytes


class Upload:
    """`tensors` stay at fixed addresses on the device, and have the shapes and dtypes of `examples`."""

    def __init__(self, examples: Mapping[Any, np.ndarray], device: torch.device) -> None:
        self.tensors = {key: torch.tensor(array, device=device) for key, array in examples.items()}
        self.on_cpu = device.type == "cpu"
        if self.on_cpu:
            self.arrays = {key: tensor.numpy() for key, tensor in self.tensors.items()}
            return
        self.spans = {}
        size = 0
        for key, array in examples.items():
            self.spans[key] = slice(size, size + array.nbytes)
            size += array.nbytes + -array.nbytes % ALIGNMENT
        self.host_bytes = torch.zeros(size, dtype=torch.uint8)
        self.device_bytes = torch.zeros(size, dtype=torch.uint8, device=device)
        self.arrays = {key: self._part(self.host_bytes, key).numpy() for key in examples}
        self.arrived = {key: self._part(self.device_bytes, key) for key in examples}

    def _part(self, packed: Tensor, key: Any) -> Tensor:
        tensor = self.tensors[key]
        return packed[self.spans[key]].view(tensor.dtype).view(tensor.shape)

    def send(self, arrays: Mapping[Any, np.ndarray]) -> None:
        """Writes these keys' tensors. Sending only the first keys copies only their bytes."""
        for key, array in arrays.items():
            self.arrays[key][...] = array
        if self.on_cpu:
            return
        size = max(self.spans[key].stop for key in arrays)
        # The host's bytes are not pinned, so CUDA has read them by the time that this returns.
        self.device_bytes[:size].copy_(self.host_bytes[:size], non_blocking=True)
        # Graphs get tensors of their own, as Inductor restricts inputs that share memory.
        for key in arrays:
            self.tensors[key].copy_(self.arrived[key])


class Download:
    """Reads tensors that stay at fixed addresses."""

    def __init__(self, tensors: Mapping[Any, Tensor]) -> None:
        self.tensors = dict(tensors)
        self.on_cpu = all(tensor.is_cpu for tensor in tensors.values())
        self.arrays = {
            key: (tensor if self.on_cpu else torch.empty_like(tensor, device="cpu")).numpy()
            for key, tensor in tensors.items()
        }

    def fetch(self) -> dict[Any, np.ndarray]:
        """New arrays."""
        if self.on_cpu:
            return {key: array.copy() for key, array in self.arrays.items()}
        parts = [tensor.flatten().view(torch.uint8) for tensor in self.tensors.values()]
        packed = torch.cat(parts).cpu().split([len(part) for part in parts])
        return {
            key: part.numpy().view(array.dtype).reshape(array.shape).copy()
            for (key, array), part in zip(self.arrays.items(), packed, strict=True)
        }
