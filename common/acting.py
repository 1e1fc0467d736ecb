"""What loops, evaluation and saved policies need to know about how an agent acts."""

import contextlib
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from sotarl.common.agent import Agent
from sotarl.common.compile.check import undone
from sotarl.common.compile.python_state import PythonState
from sotarl.common.errors import UserError
from sotarl.common.spec import TransitionArrays


def policy_step(agent: Agent, sample: bool) -> Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]:
    """`agent.step`, or the same with sampled actions."""
    if not sample:
        return agent.step
    if not agent.can_sample:
        raise UserError(
            "This policy's file lacks the spread of its actions, so it cannot sample. Resume its run for "
            "a few more steps, which saves the file again."
        )
    return lambda observation, reward, carry: agent.recur_sampled(
        agent.normalizer(observation), reward, carry
    )


def has_memory(agent: Agent) -> bool:
    """Whether the deterministic action depends on earlier steps. Noise in the carry is not a memory."""
    if not agent.carry_size:
        return False
    carry = agent.first_carry(1)
    with _trial_call(agent):
        _, next_carry = agent.step(_blank_observation(agent), torch.zeros(1, 1, device=agent.device), carry)
    return next_carry is not carry


def extra_columns(agent: Agent, envs: int, steps: int) -> TransitionArrays:
    """Zeros [envs, steps, ...] for each of `env_extras` and `acting_extras`, under its key in a batch."""
    columns: TransitionArrays = {
        ("next", name): np.zeros((envs, steps, *shape), np.float32)
        for name, shape in (agent.env_extras | agent.spec.extras).items()
    }
    if type(agent).acting_extras is Agent.acting_extras:
        return columns
    action = torch.from_numpy(agent.spec.action.zeros(1)).to(agent.device)
    with _trial_call(agent):
        observation = agent.normalizer(_blank_observation(agent))
        extras = agent.acting_extras(observation, action, agent.first_carry(1))
    for name, value in extras.items():
        columns[name] = torch.zeros(envs, steps, *value.shape[1:], dtype=value.dtype).numpy()
    return columns


@contextlib.contextmanager
def _trial_call(agent: Agent) -> Iterator[None]:
    """For a call on made-up inputs. Any count or statistic that it changes is put back."""
    before = PythonState({"self": agent})
    try:
        with torch.no_grad(), undone(list(agent.buffers()), agent.device):
            yield
    finally:
        before.restore()


def _blank_observation(agent: Agent) -> Tensor:
    return torch.from_numpy(agent.spec.observation.zeros(1)).to(agent.device)
