"""`sotarl export`: writes a policy as ONNX, a `torch.export` program or C, once it has checked it."""

import contextlib
import copy
import io
import json
import logging
import os
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from sotarl.common.agent import Agent
from sotarl.common.compile.machine import torch_settings
from sotarl.common.errors import UserError, require_extra
from sotarl.common.run.drawn_observations import draw_mask, draw_parts, encode_parts, typical_states
from sotarl.common.self_contained import SelfContained
from sotarl.common.spec.masks import MASK_KEY
from sotarl.common.storage.files import write_atomically
from sotarl.deploy.outputs import check_output
from sotarl.deploy.program import Arrays, Standalone, trace
from sotarl.deploy.scoring import with_overrides
from sotarl.policy.saved import SavedPolicy

LARGEST_ONNX = 2**31 - 2**24  # Protobuf's limit, less room for the graph.
CHECKED_BATCHES = (1, 4)
CHECKED_STEPS = 20
TOLERANCE = 1e-3
ROUNDING = 3e-7  # Of float32, as a share of the value. It counts in a narrow range far from 0.
# A part of the metadata, which every format holds as plain text.
EXPORT_MARK = '"observation_paths": {'


def export_policy(
    path: str | Path, output: Path, overrides: list[str], script: str | None, trust: bool = False
) -> str:
    """`export_agent`, for a saved policy."""
    agent = SavedPolicy(path, script, trust).build_agent()
    for override in overrides:
        if override.partition("=")[0] not in agent.acting_keys:
            takes = " or ".join(f"{key}=VALUE" for key in agent.acting_keys) or "no keys"
            raise UserError(f"This export cannot use '{override}': it takes {takes}. Name its file with -o.")
    agent.cfg = with_overrides(agent.cfg, overrides)
    return export_agent(agent, output)


def export_agent(agent: Agent, output: str | os.PathLike) -> str:
    """Writes a .onnx, .pt2 or .c file. Says what it wrote, with the inputs and outputs."""
    output = Path(output).expanduser()
    to_onnx = output.suffix.lower() == ".onnx"
    if to_onnx:
        for module in ("onnx", "onnxscript", "onnxruntime"):
            require_extra(module, "onnx", "Exporting to ONNX")
    check_output(output, (".onnx", ".pt2", ".c"), "an export", EXPORT_MARK)
    trained = agent.inner if isinstance(agent, SelfContained) else agent
    if agent.cfg.policy_samples:
        agent = SelfContained(trained, own_noise=True)
    agent = copy.deepcopy(agent).cpu().eval().requires_grad_(False)
    with torch_settings(1, torch.device("cpu")), torch.no_grad(), torch.random.fork_rng(devices=[]), _quiet():
        policy = Standalone(agent)
        metadata = _metadata(policy, trained)
        try:
            if output.suffix.lower() == ".c":
                from sotarl.deploy.c_file import as_c

                content, run, declaration = as_c(policy, agent, output.stem, metadata)
                interface = [f"{declaration};", "The comment at its top says how to call it."]
            else:
                content, run = (_as_onnx if to_onnx else _as_pt2)(trace(policy, agent), policy, metadata)
                interface = list(_arrays(policy))
        except UserError:
            raise
        except Exception as error:
            reason = str(error).strip().partition("\n")[0]
            raise UserError(
                f"torch could not export this policy to {output}, so nothing was written. "
                f"{type(error).__name__}: {reason}\nAn export needs tensor code that takes any batch size, "
                "and that reads no tensor's value in Python. A .pt2 file supports more operations than ONNX, "
                "and ONNX more than C."
            ) from error
        if run is not None:
            _check(run, policy, agent)
    write_atomically(output, content)
    outcome = "which acts as the saved policy does" if run else "unchecked, as there is no C compiler here"
    first_line = f"Wrote {output} ({len(content) / 1000:,.0f} kB), {outcome}."
    return "\n  ".join([first_line, *interface, *_columns(policy)])


def _metadata(policy: Standalone, agent: Agent) -> str:
    metadata = {
        "format_version": 1,
        "algorithm": type(agent).__name__,
        "env": agent.cfg.env.name,
        "observation_paths": {name: part.path for name, part in policy.parts.items()},
    }
    if policy.action_parts:
        metadata["action_paths"] = {name: part.path for name, part in policy.action_parts.items()}
    if table := policy.spec.table:
        metadata["observation_columns"] = table.observation
        metadata["action_columns"] = table.action
        metadata["action_labels"] = table.labels
    return json.dumps(metadata)


def _arrays(policy: Standalone) -> Iterator[str]:
    inputs = policy.blank_inputs(1)
    for side, tensors in (("input ", inputs), ("output", policy(inputs))):
        for name, value in tensors.items():
            dtype = str(value.dtype).removeprefix("torch.")
            shape = ", ".join(map(str, ["batch", *value.shape[1:]]))
            yield f"{side} {name}: {dtype} [{shape}]"


def _columns(policy: Standalone) -> Iterator[str]:
    if table := policy.spec.table:
        yield f"observation columns: {', '.join(table.observation)}"
        yield f"action columns: {', '.join(table.action)}"
        for column, labels in table.labels.items():
            yield f"labels of {column}, from 0: {', '.join(labels)}"


def _as_onnx(
    program: torch.export.ExportedProgram, policy: Standalone, metadata: str
) -> tuple[bytes, Callable[[Arrays], Arrays]]:
    import onnxruntime  # type: ignore[import-untyped]

    if sum(getattr(tensor, "nbytes", 0) for tensor in program.constants.values()) > LARGEST_ONNX:
        raise UserError("An ONNX file holds at most 2 GB of weights. Export this policy to a .pt2 file.")
    inputs = list(policy.blank_inputs(1))
    outputs = list(policy(policy.blank_inputs(1)))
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
    # A stack trace names this machine's files. A block under `autocast` or `no_grad` has a graph of its own.
    for part in program.graph_module.modules():
        for node in part.graph.nodes if isinstance(part, torch.fx.GraphModule) else ():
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
    spec = agent.spec.observation
    for count in CHECKED_BATCHES:
        carry = agent.first_carry(count)
        for _ in range(CHECKED_STEPS):
            parts = draw_parts(spec, typical_states(agent, count, random), random)
            by_path = {part.path: values for part, values in zip(spec.parts, parts, strict=True)}
            inputs = {name: by_path[part.path] for name, part in policy.parts.items()}
            legal = _draw_legal(policy, inputs, count, random)
            observation = torch.from_numpy(encode_parts(spec, parts, legal))
            reward = random.random(count, np.float32)
            if policy.recurrent:
                inputs |= {"reward": reward, "state": carry.numpy()}
            outputs = run(inputs)
            actions, carry = agent.step(observation, torch.from_numpy(reward)[:, None], carry)
            _check_actions(outputs, actions.numpy(), policy)
            if policy.recurrent:
                wanted = carry.numpy()
                _check_close("next_state", outputs["next_state"], wanted, TOLERANCE * (1 + abs(wanted)))


def _draw_legal(policy: Standalone, inputs: Arrays, count: int, random: np.random.Generator) -> Any:
    """Puts a mask with a legal action into `inputs`, as C refuses any other. Returns the agent's flags."""

    def legal() -> Any:
        return policy.legal_actions({name: torch.from_numpy(x) for name, x in inputs.items()})

    mask = policy.mask
    if mask is None:
        return None
    if policy.takes_mask:
        inputs[MASK_KEY] = draw_mask(mask, count, random)
    is_empty = ~np.logical_or.reduceat(legal().numpy(), mask.starts, axis=1).all(1)
    for name, part in policy.parts.items():
        if part.path in [each.path for each in mask.parts]:
            inputs[name][is_empty] = 1
    return legal()


def _check_actions(outputs: Arrays, actions: np.ndarray, policy: Standalone) -> None:
    spec = policy.spec.action
    names = list(policy.action_parts) or ["action"]
    exported = np.concatenate([outputs[name].reshape(len(actions), -1) for name in names], 1)
    wanted = np.array([spec.flatten(spec.decode(action)) for action in actions])
    _, scale, _, _ = spec.affine
    tolerance = TOLERANCE * scale.max(where=spec.is_continuous, initial=0) + ROUNDING * abs(wanted)
    _check_close("action", exported, wanted, tolerance * spec.is_continuous)


def _check_close(name: str, exported: np.ndarray, wanted: np.ndarray, tolerance: Any) -> None:
    if not (abs(exported.astype(float) - wanted) <= tolerance).all():
        raise UserError(
            f"The export's {name} differs from the saved policy's, so nothing was written. "
            "Acting must be deterministic tensor code, with all its memory in the carry."
        )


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
