"""A policy as tensor code alone, from raw observations to env-ready actions."""

import contextlib
import inspect
import math
import re
from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from sotarl.common.acting import has_memory
from sotarl.common.agent import Agent
from sotarl.common.compile.trace import memory_of
from sotarl.common.spec import ActionPart, ActionSpec, Part
from sotarl.common.spec.masks import MASK_KEY

Arrays = dict[str, np.ndarray]
AnyPart = TypeVar("AnyPart", bound=Part | ActionPart)
DTYPES = {"values": torch.float32, "categories": torch.int64}


class Standalone(nn.Module):
    """The batched counterpart of `ObservationSpec.encode`, `Agent.step` and `ActionSpec.decode`."""

    def __init__(self, agent: Agent) -> None:
        super().__init__()
        # The agent is not a submodule, so that an export holds only the tensors that acting reads.
        self.recur = agent.recur
        self.normalize = agent.normalizer.from_parts
        self.spec = agent.spec
        self.parts = name_parts(agent.spec.observation.acting_parts)
        self.action_parts: dict[str, ActionPart] = name_parts(agent.spec.action.parts, "action")
        self.mask = agent.spec.observation.mask
        # A mask inside the observation is read from there.
        self.takes_mask = self.mask is not None and not self.mask.parts
        self.recurrent = has_memory(agent)
        self.carry_size = agent.carry_size

    def blank_inputs(self, count: int) -> dict[str, Tensor]:
        inputs = {
            name: torch.zeros(count, *part.shape, dtype=DTYPES.get(part.kind, torch.uint8))
            for name, part in self.parts.items()
        }
        if self.mask is not None and self.takes_mask:
            inputs[MASK_KEY] = torch.ones(count, self.mask.size, dtype=torch.bool)
        if self.recurrent:
            inputs["reward"] = torch.zeros(count)
            inputs["state"] = torch.zeros(count, self.carry_size)
        return inputs

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        given = {part.path: _encode(part, inputs[name]) for name, part in self.parts.items()}
        count = next(iter(given.values())).shape[0]
        encoded = [
            (part, given[part.path] if part.path in given else _blank(part, count))
            for part in self.spec.observation.parts
        ]
        state = _join([values for part, values in encoded if not part.is_image])
        images = _join([values for part, values in encoded if part.is_image])
        observation = self.normalize(state, images, self.legal_actions(inputs))
        if self.recurrent:
            action, carry = self.recur(observation, inputs["reward"].unsqueeze(1), inputs["state"], False)
            return self._action_outputs(action) | {"next_state": carry}
        action, _ = self.recur(observation, torch.zeros(count, 1), torch.zeros(count, self.carry_size), False)
        return self._action_outputs(action)

    def legal_actions(self, inputs: dict[str, Tensor]) -> Tensor | None:
        if (mask := self.mask) is None:
            return None
        if self.takes_mask:
            return inputs[MASK_KEY][:, mask.columns] if mask.own_order else inputs[MASK_KEY]
        names = {part.path: name for name, part in self.parts.items()}
        # The last of any stacked frames.
        latest = [inputs[names[part.path]].flatten(1)[:, -math.prod(part.shape) :] for part in mask.parts]
        flags = torch.cat(latest, 1) != 0
        return flags[:, mask.observed_columns] if mask.own_order else flags

    def _action_outputs(self, action: Tensor) -> dict[str, Tensor]:
        """A Dict or Tuple action has one output for each of its arrays."""
        values = _decode(self.spec.action, action)
        if not self.action_parts:
            return {"action": values}
        sizes = [part.size for part in self.action_parts.values()]
        columns = dict(zip(self.action_parts, values.split(sizes, 1), strict=True))
        return {
            name: columns[name].to(getattr(torch, part.dtype)).reshape(-1, *part.shape)
            for name, part in self.action_parts.items()
        }


def name_parts(parts: tuple[AnyPart, ...], root: str = "observation") -> dict[str, AnyPart]:
    """`observation["arm"][0]` is the input `observation_arm_0`."""
    named: dict[str, AnyPart] = {}
    for part in parts:
        joined = "_".join(str(key) for key in (root, *part.path))
        name = re.sub(r"\W", "_", joined, flags=re.ASCII)
        while name in named:
            name += "_"
        named[name] = part
    return named


def _join(parts: list[Tensor]) -> Tensor | None:
    return torch.cat(parts, 1) if parts else None


def _blank(part: Part, count: int) -> Tensor:
    """In place of a part that the actor does not read."""
    return torch.zeros(count, *part.encoded_shape, dtype=torch.uint8 if part.is_image else torch.float32)


def _encode(part: Part, value: Tensor) -> Tensor:
    if part.is_image:
        channels_first = value.movedim(-1, -3) if part.kind == "image_hwc" else value
        return channels_first.reshape(-1, *part.encoded_shape)
    rows = value.reshape(-1, math.prod(part.shape))
    if part.kind == "values":
        return rows
    # Each column of the one-hot codes compares one of the values with one of its choices.
    columns: list[int] = []
    choices: list[int] = []
    for column, (start, count) in enumerate(zip(part.starts, part.counts, strict=True)):
        columns += [column] * count
        choices += range(start, start + count)
    return (rows.index_select(1, torch.tensor(columns)) == torch.tensor(choices)).float()


def _decode(spec: ActionSpec, action: Tensor) -> Tensor:
    dtype = getattr(torch, spec.dtype)
    if spec.continuous_size:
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
        program = torch.export.export(policy, (inputs,), dynamic_shapes=shapes, strict=False)
    _keep_each_weight_once(program)
    return program


def _keep_each_weight_once(program: torch.export.ExportedProgram) -> None:
    """torch makes a constant for each use of a weight, and a flow uses its own at every Euler step."""
    specs = program.graph_signature.input_specs
    first_uses: dict[tuple, torch.fx.Node] = {}
    for node, spec in list(zip(program.graph.find_nodes(op="placeholder"), specs, strict=True)):
        weight = program.constants.get(spec.target or "")
        if not isinstance(weight, Tensor):
            continue
        first = first_uses.setdefault(memory_of(weight), node)
        if first is not node:
            node.replace_all_uses_with(first)
            program.graph.erase_node(node)
            specs.remove(spec)
            del program.constants[spec.target or ""]
    program.graph_module.recompile()


@contextlib.contextmanager
def _symbolic_len(agent: Agent) -> Iterator[None]:
    """Python's `len` returns a plain int, which would fix the batch size wherever a network calls it."""

    def length(value: Any) -> Any:
        return value.shape[0] if isinstance(value, Tensor) else len(value)

    with contextlib.ExitStack() as restore:
        for scope in _global_scopes(agent):
            if "len" not in scope:
                scope["len"] = length
                restore.callback(scope.pop, "len")
        yield


def _global_scopes(agent: Agent) -> Iterator[dict[str, Any]]:
    """The globals of the files and notebooks that define the agent's modules, apart from torch's own."""
    classes = {base for module in agent.modules() for base in type(module).__mro__}
    for module_class in classes:
        if module_class.__module__.partition(".")[0] == "torch":
            continue
        for member in vars(module_class).values():
            if inspect.isfunction(member):
                yield inspect.unwrap(member).__globals__
