"""`sotarl export`: writes a policy as ONNX or a `torch.export` program, once it has checked the result."""

import contextlib
import io
import json
import logging
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from sotarl.common.agent import Agent
from sotarl.common.compile.machine import tune_process
from sotarl.common.errors import UserError, require_extra
from sotarl.common.spec import Part
from sotarl.common.storage.files import write_atomically
from sotarl.common.storage.versions import FORMAT_VERSION
from sotarl.deploy.movie import check_output
from sotarl.deploy.program import Standalone, trace
from sotarl.deploy.scoring import with_overrides
from sotarl.policy import load_agent

Arrays = dict[str, np.ndarray]
LARGEST_ONNX = 2**31 - 2**24  # Protobuf's limit, less room for the graph.
CHECKED_BATCHES = (1, 4)
CHECKED_STEPS = 20
TOLERANCE = 1e-3


@torch.no_grad()
def export_policy(path: str | Path, output: Path, overrides: list[str], script: str | None) -> str:
    """Says what it wrote, with the inputs and outputs."""
    to_onnx = output.suffix.lower() == ".onnx"
    for module in ("onnx", "onnxscript", "onnxruntime") * to_onnx:
        require_extra(module, "onnx", "Exporting to ONNX")
    agent, saved = load_agent(path, script)
    for override in overrides:
        if override.partition("=")[0] not in agent.acting_keys:
            takes = " or ".join(f"{key}=VALUE" for key in agent.acting_keys) or "no keys"
            raise UserError(f"This export cannot use '{override}': it takes {takes}. Name its file with -o.")
    check_output(output, (".onnx", ".pt2"))
    agent.cfg = with_overrides(saved, overrides)
    tune_process(1, torch.device("cpu"))
    policy = Standalone(agent.requires_grad_(False))
    metadata = {"format_version": FORMAT_VERSION, "algorithm": type(agent).__name__, "env": saved.env.name}
    metadata["observation_paths"] = {name: part.path for name, part in policy.parts.items()}
    with _quiet():
        content, run = (_as_onnx if to_onnx else _as_pt2)(trace(policy, agent), policy, json.dumps(metadata))
        _check(run, policy, agent)
    write_atomically(output, content)
    inputs = policy.blank_inputs(1)
    lines = [f"Wrote {output} ({len(content) / 1000:,.0f} kB), which acts as the saved policy does."]
    for side, tensors in ("input ", inputs), ("output", policy(inputs)):
        for name, value in tensors.items():
            shape = ", ".join(map(str, ["batch", *value.shape[1:]]))
            lines.append(f"  {side} {name}: {str(value.dtype).removeprefix('torch.')} [{shape}]")
    return "\n".join(lines)


def _as_onnx(
    program: torch.export.ExportedProgram, policy: Standalone, metadata: str
) -> tuple[bytes, Callable[[Arrays], Arrays]]:
    import onnxruntime  # type: ignore[import-untyped]

    if sum(getattr(tensor, "nbytes", 0) for tensor in program.constants.values()) > LARGEST_ONNX:
        raise UserError("An ONNX file holds at most 2 GB of weights. Export this policy to a .pt2 file.")
    inputs = list(policy.blank_inputs(1))
    outputs = ["action", "next_state"][: 1 + policy.recurrent]
    converted: Any = torch.onnx.export(program, input_names=inputs, output_names=outputs, verbose=False)
    for value in (*converted.model.graph.inputs, *converted.model.graph.outputs):
        value.shape = type(value.shape)(["batch", *value.shape[1:]])
    for node in converted.model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with this machine's paths.
    converted.model.metadata_props["sotarl"] = metadata
    content = converted.model_proto.SerializeToString()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    return content, lambda arrays: dict(zip(outputs, session.run(outputs, arrays), strict=True))


def _as_pt2(
    program: torch.export.ExportedProgram, policy: Standalone, metadata: str
) -> tuple[bytes, Callable[[Arrays], Arrays]]:
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)
    stream = io.BytesIO()
    torch.export.save(program, stream, extra_files={"sotarl": metadata})
    module = torch.export.load(io.BytesIO(stream.getvalue())).module()

    def run(arrays: Arrays) -> Arrays:
        outputs = module({name: torch.from_numpy(array) for name, array in arrays.items()})
        return {name: value.numpy() for name, value in outputs.items()}

    return stream.getvalue(), run


def _check(run: Callable[[Arrays], Arrays], policy: Standalone, agent: Agent) -> None:
    """Against the code that `load_policy` runs, on made-up observations, as no env may be at hand."""
    random = np.random.default_rng(0)
    spec = agent.spec
    moments = agent.normalizer.states
    ends = np.cumsum([0, *map(_state_size, policy.parts.values())])
    flat = spec.observation.model_copy(
        update={"parts": tuple(p.model_copy(update={"path": (name,)}) for name, p in policy.parts.items())}
    )
    for count in CHECKED_BATCHES:
        carry = agent.first_carry(count)
        for _ in range(CHECKED_STEPS):
            states = random.normal(size=(count, ends[-1]))
            if moments is not None:
                states = moments.centre.numpy() + states / moments.gain.numpy()
            pieces = zip(policy.parts.items(), np.split(states, ends[1:-1], 1), strict=True)
            inputs = {name: _made_up(part, values, random) for (name, part), values in pieces}
            encoded = flat.encode_rows(inputs, count)
            reward = random.random(count, np.float32)
            got = run(inputs | ({"reward": reward, "state": carry.numpy()} if policy.recurrent else {}))
            actions, carry = agent.step(torch.from_numpy(encoded), torch.from_numpy(reward)[:, None], carry)
            wanted = {"action": np.array([spec.action.decode(action) for action in actions.numpy()])}
            wanted["next_state"] = carry.numpy()
            unit = spec.action.affine[1].max() if spec.action.kind == "continuous" else 0
            for name, value in got.items():
                slack = TOLERANCE * (unit if name == "action" else 1 + abs(wanted[name]))
                if not (abs(value.astype(float) - wanted[name]) <= slack).all():
                    raise UserError(
                        f"The export's {name} differs from the saved policy's, so nothing was written. "
                        "Acting must be deterministic tensor code, with all its memory in the carry."
                    )


def _state_size(part: Part) -> int:
    return 0 if part.is_image else part.encoded_shape[0]


def _made_up(part: Part, values: np.ndarray, random: np.random.Generator) -> np.ndarray:
    shape = (len(values), *part.shape)
    if part.is_image:
        return random.integers(256, size=shape, dtype=np.uint8)
    if part.kind == "categories":
        return (part.starts + random.integers(part.counts, size=(shape[0], len(part.counts)))).reshape(shape)
    return values.astype(np.float32).reshape(shape)


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The exporters warn of their own internals. The check says whether the result is right."""
    earlier = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(earlier)
