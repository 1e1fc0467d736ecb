"""A policy on vectors as one C99 file, and a way to run that file."""

import ctypes
import os
import re
import shutil
import subprocess
import tempfile
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from sotarl.common.agent import Agent
from sotarl.common.errors import UserError
from sotarl.common.nn.transformer import StepTransformer
from sotarl.common.spec.masks import MASK_KEY
from sotarl.deploy.c_graph import CWriter, not_in_c, trace_for_c
from sotarl.deploy.program import Arrays, Standalone

NUMPY_TYPES: dict[str, Any] = {"float": np.float32, "int": np.intc, "unsigned char": np.uint8}
# Above this, a float32 skips some whole numbers.
LARGEST_WHOLE_NUMBER = 2**24

TEMPLATE = """\
/* A policy from sotarl, in C99. It needs only math.h (link with -lm), and allocates nothing.

   Include this file, or compile it and copy the declaration below. At each step, call

       {function}({names});

{arguments}

   Give raw observations: the normalisation and the action's scaling are inside. Arrays are flat, with the
   last axis changing fastest. It returns 0. It returns 1, and writes nothing, if an input or a result is not
   finite, a category is outside its space, or the mask leaves no legal action. -ffast-math breaks that check.

   The constants take {flash:,} bytes, and a call about {stack:,} bytes of stack. It keeps nothing between
   calls, so threads may share it. Its name comes from the file's, and -D{function}=NAME changes it.

   {metadata}
*/
#include <math.h>

{defines}{signature};

{signature}
{{
{body}
}}
"""


class Argument(NamedTuple):
    """An array that the C function takes."""

    # Among the inputs or outputs of `Standalone`.
    key: str
    role: str
    example: Tensor

    @property
    def name(self) -> str:
        return "action_mask_out" if (self.key, self.role) == (MASK_KEY, "out") else self.key

    @property
    def kind(self) -> str:
        if self.example.dtype == torch.bool and self.role == "in":
            return "unsigned char"
        return "float" if self.example.is_floating_point() else "int"

    def declaration(self) -> str:
        return f"{'const ' * (self.role == 'in')}{self.kind} {self.name}[{self.example.numel()}]"


def as_c(
    policy: Standalone, agent: Agent, stem: str, metadata: str
) -> tuple[bytes, Callable[[Arrays], Arrays] | None, str]:
    """The file's content, a function that runs it if there is a C compiler, and the C declaration."""
    _check_fits(policy, agent)
    inputs = policy.blank_inputs(1)
    outputs = policy(inputs)

    def step(*values: Tensor) -> list[Tensor]:
        named = dict(zip(inputs, values, strict=True))
        results = list(policy(named).values())
        return [_is_valid(policy, named, results), *results]

    graph = trace_for_c(step, list(inputs.values()))
    nodes = dict(zip(inputs, graph.graph.find_nodes(op="placeholder"), strict=True))
    # Only some memories read the reward.
    taken = [key for key, value in inputs.items() if value.numel() and (key != "reward" or nodes[key].users)]
    arguments = [Argument(key, "in", inputs[key]) for key in taken if key != "state"]
    arguments += [Argument(key, "out", x) for key, x in outputs.items() if x.numel() and key != "next_state"]
    arguments += [Argument("state", "in and out", inputs["state"])] if policy.recurrent else []

    writer = CWriter(graph)
    given = [writer.read(key, value.shape) if key in taken else value for key, value in inputs.items()]
    is_valid, *results = writer.run(*given)
    writer.statements.append(f"if (m[{is_valid.places.item()}] == 0)\n    return 1;")
    by_key = dict(zip(outputs, results, strict=True))
    for each in arguments:
        if each.role != "in":
            writer.write(each.name, each.kind, by_key["next_state" if each.key == "state" else each.key])

    prefix = re.sub(r"\W", "_", stem, flags=re.ASCII)
    prefix = prefix if prefix[0].isalpha() else f"policy_{prefix}"
    function = f"{prefix}_act"
    signature = f"int {function}({', '.join(each.declaration() for each in arguments)})"
    source = TEMPLATE.format(
        function=function,
        names=", ".join(each.name for each in arguments),
        arguments="\n".join(f"   {each.role:<12}{each.name}: {_meaning(each, policy)}" for each in arguments),
        flash=4 * writer.weight_count,
        stack=4 * writer.cell_count,
        # It is JSON in ASCII, where these escapes mean the same, and cannot end a comment or form a trigraph.
        metadata=metadata.replace("*", r"\u002a").replace("?", r"\u003f"),
        defines=f"#define {prefix.upper()}_STATE_SIZE {policy.carry_size}\n\n" * policy.recurrent,
        signature=signature,
        body=textwrap.indent(
            "\n".join([*writer.declarations(), "", *writer.statements, "return 0;"]), "    "
        ),
    )
    return source.encode(), _compiled(source, function, arguments), signature


def _check_fits(policy: Standalone, agent: Agent) -> None:
    if any(part.is_image for part in policy.parts.values()):
        raise not_in_c("A C file holds a policy on vectors, and this one reads images")
    if any(isinstance(module, StepTransformer) for module in agent.modules()):
        raise not_in_c("A C file cannot hold a transformer")
    ends = [
        abs(start) + n for x in policy.parts.values() for start, n in zip(x.starts, x.counts, strict=True)
    ]
    action = policy.spec.action
    ends += [int(abs(end[i])) for end in (action.low, action.high) for i in action.discrete_columns]
    if max(ends, default=0) > LARGEST_WHOLE_NUMBER:
        raise not_in_c(f"A C file holds categories up to {LARGEST_WHOLE_NUMBER:,}, and this has larger ones")


def _meaning(argument: Argument, policy: Standalone) -> str:
    if argument.key == "state":
        return "the memory. Fill it with zeros as each episode starts"
    if argument.key == "reward":
        return "the last step's reward, or 0 as an episode starts"
    if argument.name == MASK_KEY:
        return "1 for each legal choice, and 0 for the others"
    shape = list(argument.example.shape[1:])
    return f"{argument.kind}, " + (f"of shape {shape}" if shape else "one value")


def _is_valid(policy: Standalone, inputs: dict[str, Tensor], results: list[Tensor]) -> Tensor:
    # A check of the reward would make it an argument of every memory. One that reads it gives NaN results.
    floats = [x for key, x in inputs.items() if key != "reward" and x.is_floating_point()]
    checks = [x.float().abs() < torch.inf for x in (*floats, *results)]
    for key, part in policy.parts.items():
        if part.kind == "categories":
            index = inputs[key].flatten() - torch.tensor(part.starts)
            checks += [index >= 0, index < torch.tensor(part.counts)]
    legal = policy.legal_actions(inputs)
    # An agent that does not act may have an empty mask.
    if policy.mask is not None and legal is not None and not policy.spec.action.agents:
        checks += [flags.float().amax(1) for flags in legal.split(list(policy.mask.counts), 1)]
    return torch.cat([check.float().flatten() for check in checks]).amin()


def _compiled(source: str, function: str, arguments: list[Argument]) -> Callable[[Arrays], Arrays] | None:
    """Runs the file on each row of a batch. None on a machine with no C compiler."""
    compiler = next(filter(None, map(shutil.which, ("cc", "gcc", "clang"))), None)
    if compiler is None or os.name != "posix":
        return None
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "policy.so")
        command = [compiler, "-std=c99", "-shared", "-fPIC", "-o", str(library), "-x", "c", "-", "-lm"]
        result = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
        if result.returncode:
            raise UserError(
                f"{compiler} failed on the export, so nothing was written.\n{result.stderr:.1000}"
            )
        act = ctypes.CDLL(str(library))[function]

    def run(inputs: Arrays) -> Arrays:
        count = len(next(iter(inputs.values())))
        arrays = []
        for each in arguments:
            rows = np.zeros((count, each.example.numel())) if each.role == "out" else inputs[each.key]
            arrays.append(np.array(rows, NUMPY_TYPES[each.kind], order="C").reshape(count, -1))
        if any(act(*(array[row].ctypes for array in arrays)) for row in range(count)):
            raise UserError("The policy computes values that are not finite, so nothing was written.")
        pairs = zip(arguments, arrays, strict=True)
        return {"next_state" if x.key == "state" else x.key: array for x, array in pairs if x.role != "in"}

    return run
