"""A policy as tensor code alone, from raw observations to env-ready actions."""

import contextlib
import re
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sotarl.common.agent import Agent
from sotarl.common.spec import ActionSpec, Part

DTYPES = {"values": torch.float32, "categories": torch.int64}


class Standalone(nn.Module):
    """The batched counterpart of `ObservationSpec.encode`, `Agent.step` and `ActionSpec.decode`."""

    def __init__(self, agent: Agent) -> None:
        super().__init__()
        # Not a submodule, so that an export holds only the tensors that acting reads.
        self.recur = agent.recur
        self.normalize = agent.normalizer.from_parts
        self.spec = agent.spec
        self.parts = name_parts(agent.spec.observation.parts)
        blank = torch.from_numpy(self.spec.observation.zeros(1))
        carry = agent.first_carry(1)
        # A carry that only exploring changes, such as DDPG's noise, comes back as it is.
        self.recurrent = agent.step(blank, torch.zeros(1, 1), carry)[1] is not carry
        self.carry_size = agent.carry_size

    def blank_inputs(self, count: int) -> dict[str, Tensor]:
        inputs = {
            name: torch.zeros(count, *part.shape, dtype=DTYPES.get(part.kind, torch.uint8))
            for name, part in self.parts.items()
        }
        memory = {"reward": torch.zeros(count), "state": torch.zeros(count, self.carry_size)}
        return inputs | (memory if self.recurrent else {})

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        encoded = [(part.is_image, _encode(part, inputs[name])) for name, part in self.parts.items()]
        states = [value for is_image, value in encoded if not is_image]
        images = [value for is_image, value in encoded if is_image]
        observation = self.normalize(*(torch.cat(parts, 1) if parts else None for parts in (states, images)))
        if self.recurrent:
            action, state = self.recur(observation, inputs["reward"].unsqueeze(1), inputs["state"], False)
            return {"action": _decode(self.spec.action, action), "next_state": state}
        count = observation.shape[0]
        action, _ = self.recur(observation, torch.zeros(count, 1), torch.zeros(count, self.carry_size), False)
        return {"action": _decode(self.spec.action, action)}


def name_parts(parts: tuple[Part, ...]) -> dict[str, Part]:
    """`observation["arm"][0]` is the input `observation_arm_0`."""
    named: dict[str, Part] = {}
    for part in parts:
        name = re.sub(r"\W", "_", "_".join(map(str, ("observation", *part.path))), flags=re.ASCII)
        while name in named:
            name += "_"
        named[name] = part
    return named


def _encode(part: Part, value: Tensor) -> Tensor:
    if part.is_image:
        channels_first = value.movedim(-1, -3) if part.kind == "image_hwc" else value
        return channels_first.reshape(-1, *part.encoded_shape)
    rows = value.reshape(-1, int(np.prod(part.shape)))
    if part.kind == "values":
        return rows
    columns = [column for column, count in enumerate(part.counts) for _ in range(count)]
    choices = [start + i for start, count in zip(part.starts, part.counts, strict=True) for i in range(count)]
    return (rows.index_select(1, torch.tensor(columns)) == torch.tensor(choices)).float()


def _decode(spec: ActionSpec, action: Tensor) -> Tensor:
    dtype = getattr(torch, spec.dtype)
    if spec.kind == "continuous":
        working = torch.promote_types(dtype, torch.float32)
        centre, scale, low, high = (torch.tensor(values.tolist(), dtype=working) for values in spec.affine)
        action = (centre + scale * action.to(working)).maximum(low).minimum(high)
    else:
        action = action + torch.tensor([int(low) for low in spec.low])
    return action.to(dtype).reshape(-1, *spec.shape)


def trace(policy: Standalone, agent: Agent) -> torch.export.ExportedProgram:
    inputs = policy.blank_inputs(3)
    batch = torch.export.Dim("batch")
    shapes = ({name: {0: batch} for name in inputs},)
    with _symbolic_len(agent):
        return torch.export.export(policy, (inputs,), dynamic_shapes=shapes, strict=False)


@contextlib.contextmanager
def _symbolic_len(agent: Agent) -> Iterator[None]:
    """Python's `len` returns a plain int, which would fix the batch size wherever an algorithm calls it."""

    def length(value: Any) -> Any:
        return value.shape[0] if isinstance(value, Tensor) else len(value)

    names = {kind.__module__ for module in agent.modules() for kind in type(module).__mro__}
    scopes = [vars(sys.modules[name]) for name in names if name.startswith("sotarl")]
    for scope in scopes:
        scope["len"] = length
    try:
        yield
    finally:
        for scope in scopes:
            del scope["len"]
