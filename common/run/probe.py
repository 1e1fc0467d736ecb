"""A probe: a few observations from the space, with what a policy did with them. Loading repeats it.

Beside the actions it has some outputs of each layer, which show a change that an argmax or a tanh hides.
"""

import contextlib
import warnings
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sotarl.common.agent import Agent
from sotarl.common.compile.machine import default_torch_modes
from sotarl.common.envs.randomness import PrivateRandomness
from sotarl.common.run.drawn_observations import draw_observations

Probe = dict[str, Any]
Outputs = dict[str, Tensor]

# How many observations there are: as many as fit in the bytes, within these limits.
FEWEST, MOST, MOST_BYTES = 4, 48, 32_000
# With a memory, they come as episodes of this many steps.
STEPS = 4
# The places of the values that are kept of a layer's output. The step is a prime, so they wrap evenly.
PLACES = 1_000_003 * np.arange(64)
# A generous bound on the relative error of one layer, by the device that computes it.
CPU_ROUNDING, GPU_ROUNDING = 3e-5, 1e-3
ROUNDING_TRIALS = 16
# A tensor with more values is data or an optimiser's, which acting does not change.
LARGEST_STATE = 1_000_000
ACTIONS = "actions"


def record_probe(agent: Agent) -> Probe | None:
    """None, with a warning, if the agent acts on no observation that is made up."""
    blank = agent.spec.observation.zeros(1)
    count = min(max(MOST_BYTES // blank.nbytes, FEWEST), MOST)
    drawn = draw_observations(agent, count, np.random.default_rng(0))
    # A user's code may take less than its space allows, such as no negative number.
    for rows in (drawn, drawn[::3], blank):
        steps = min(STEPS, len(rows)) if agent.carry_size else 1
        observations = torch.tensor(rows[: len(rows) // steps * steps]).unflatten(0, (steps, -1))
        try:
            outputs, _ = act_and_record(agent, observations)
        except Exception as error:
            cause = type(error).__name__
            continue
        return {
            "observations": observations,
            "actions": outputs.pop(ACTIONS),
            "layer_names": list(outputs),
            "layer_outputs": torch.stack(list(outputs.values())) if outputs else [],
            "rounding": CPU_ROUNDING if agent.device.type == "cpu" else GPU_ROUNDING,
            "noise": _first_draws(agent.device),
        }
    # No error, which would lose what was learnt.
    warnings.warn(
        f"The policy will load unchecked: on drawn observations, acting raised {cause}.", stacklevel=1
    )
    return None


def find_difference(agent: Agent, probe: Probe) -> str | None:
    """What differs from the probe by more than rounding or noise explains, or None."""
    observations, rounding = probe["observations"], probe["rounding"]
    own, drew_noise = act_and_record(agent, observations)
    saved = {ACTIONS: probe["actions"]} | dict(zip(probe["layer_names"], probe["layer_outputs"], strict=True))
    if own[ACTIONS].shape != saved[ACTIONS].shape:
        return "its actions have another shape"
    # Code that is arranged otherwise may call other layers, and still act the same.
    allowed = {name: _tolerance(values, rounding) for name, values in saved.items() if name in own}

    def differing() -> list[str]:
        return [name for name, limit in allowed.items() if (_gap(own[name], saved[name]) > limit).any()]

    if not differing():
        return None
    # A seed gives other noise on another kind of device. What depends on the noise is then left out.
    has_other_noise = drew_noise and not torch.allclose(_first_draws(agent.device), probe["noise"], atol=1e-4)
    again, _ = act_and_record(agent, observations, seed=int(has_other_noise))
    for name in list(allowed):
        if _gap(own[name], again.get(name, own[name])).any() or (has_other_noise and name == ACTIONS):
            del allowed[name]
    # Rounding can move a value far, as at a tie of an argmax. Slightly moved weights show which values.
    generator = torch.Generator().manual_seed(0)
    for _ in range(ROUNDING_TRIALS):
        with _moved_weights(agent, rounding, generator):
            moved, _ = act_and_record(agent, observations)
        for name in allowed.keys() & moved.keys():
            allowed[name] = allowed[name].maximum(2 * _gap(own[name], moved[name]))
        if not differing():
            return None
    first = differing()[0]
    if first != ACTIONS:
        return f"the outputs of its layer {first.partition(' ')[0]} differ"
    is_other = (_gap(own[first], saved[first]) > allowed[first]).flatten(2).any(2)
    return f"its actions differ on {int(is_other.sum())} of {is_other.numel()} observations"


def _tolerance(values: Tensor, rounding: float) -> Tensor:
    size = values.abs().nan_to_num(0, 0) if values.is_floating_point() else torch.zeros(values.shape)
    return 3 * rounding * (size + size.mean())


def _gap(first: Tensor, second: Tensor) -> Tensor:
    """Two values that are not finite count as equal."""
    gap = (first.double() - second.double()).abs().nan_to_num(torch.inf)
    return gap.masked_fill(~first.isfinite() & ~second.isfinite(), 0)


def act_and_record(agent: Agent, observations: Tensor, seed: int = 0) -> tuple[Outputs, bool]:
    """The outputs for observations [steps, rows, ...], and whether acting drew from torch's generator."""
    names = {
        module: name
        for name, module in agent.named_modules()
        if f"{name}.".startswith(tuple(f"{saved}." for saved in agent.policy_modules))
        and next(module.parameters(recurse=False), None) is not None
    }
    outputs: Outputs = {}
    actions: list[Tensor] = []

    def keep(module: nn.Module, _: Any, output: Any) -> None:
        if module in names and isinstance(output, Tensor) and output.numel():
            values = output.flatten()[torch.from_numpy(PLACES % output.numel())]
            outputs[f"{names[module]} {list(output.shape)} {len(actions)}"] = values.float().cpu()

    with (
        PrivateRandomness().active(seed),
        _keeping_state(agent),
        _in_float32(agent.device),
        torch.no_grad(),
        nn.modules.module.register_module_forward_hook(keep),
    ):
        stream = torch.get_rng_state()
        carry = agent.first_carry(observations.shape[1])
        for step, rows in enumerate(observations.to(agent.device, copy=True)):
            reward = torch.full((len(rows), 1), step / 2, device=agent.device)
            action, carry = agent.step(rows, reward, carry)
            actions.append(action.reshape(len(rows), -1).to("cpu", copy=True))
        return {ACTIONS: torch.stack(actions)} | outputs, not torch.equal(stream, torch.get_rng_state())


def _first_draws(device: torch.device) -> Tensor:
    """These are equal on two machines if a seed gives both the same noise."""
    with PrivateRandomness().active(0):
        draws = torch.empty(4, 16, dtype=torch.float32, device=device)
        for row, draw in zip(draws, ("uniform_", "normal_", "exponential_", "bernoulli_"), strict=True):
            getattr(row, draw)()
        return draws.cpu()


@contextlib.contextmanager
def _keeping_state(agent: Agent) -> Iterator[None]:
    """Undoes what acting does to the agent's attributes, such as counting its calls or keeping a history."""
    attributes = [each for module in agent.modules() for each in (vars(module), *vars(module).values())]
    containers = [(each, each.copy()) for each in attributes if isinstance(each, dict | list | deque)]
    tensors = [each for each in (*agent.buffers(), *attributes) if isinstance(each, Tensor)]
    copies = [
        (each, each._version, each.detach().clone()) for each in tensors if each.numel() <= LARGEST_STATE
    ]
    try:
        yield
    finally:
        for container, before in containers:
            if _identities(container) != _identities(before):
                container.clear()
                (container.update if isinstance(container, dict) else container.extend)(before)
        for tensor, version, values in copies:
            if tensor._version != version:
                tensor.detach().copy_(values)


def _identities(container: Any) -> list[int]:
    return [*map(id, container.values() if isinstance(container, dict) else container)]


@contextlib.contextmanager
def _in_float32(device: torch.device) -> Iterator[None]:
    """A GPU convolves in tf32 by default, and the run or its caller may have chosen less precision too."""
    backends: Any = torch.backends
    with contextlib.ExitStack() as restore, default_torch_modes(), torch.autocast(device.type, enabled=False):
        for kernels in (
            backends.cuda.matmul,
            backends.cudnn.conv,
            backends.cudnn.rnn,
            backends.mkldnn.matmul,
        ):
            restore.callback(setattr, kernels, "fp32_precision", kernels.fp32_precision)
            kernels.fp32_precision = "ieee"
        yield


@contextlib.contextmanager
def _moved_weights(agent: Agent, rounding: float, generator: torch.Generator) -> Iterator[None]:
    """Not the normaliser's: it sums nothing, so every machine rounds it alike."""
    weights = [
        (weight, weight.clone())
        for name, weight in agent.state_dict().items()
        if name.startswith(agent.policy_modules) and weight.is_floating_point()
    ]
    for weight, _ in weights:
        size = max(rounding, torch.finfo(weight.dtype).eps)
        weight.mul_(1 + size * torch.randn(weight.shape, generator=generator))
    try:
        yield
    finally:
        for weight, before in weights:
            weight.copy_(before)
