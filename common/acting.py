"""What loops, evaluation and saved policies need to know about how an agent acts."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sotarl.common.agent import Agent
from sotarl.common.compile.check import undone
from sotarl.common.compile.python_state import PythonState
from sotarl.common.envs.steps import Envs
from sotarl.common.errors import UserError
from sotarl.common.spec import TransitionArrays
from sotarl.common.spec.observations import add_mask

# The column of a step that holds the teacher's action.
TEACHER_ACTION = "teacher_action"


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


class Controller(ABC):
    """Acts in every row of `envs`, whose episodes start now. controllers.py has the other kinds."""

    device = torch.device("cpu")

    def __init__(self, envs: Envs) -> None:
        self.envs = envs

    @abstractmethod
    def act(self, observation: np.ndarray) -> np.ndarray:
        """Actions in an agent's terms, for encoded observations."""

    def observe(self, reward: np.ndarray, done: np.ndarray) -> None:  # noqa: B027
        """Follows each step. Both are [envs, 1]."""

    def restart(self) -> None:
        """Every env starts a new episode."""
        self.observe(np.zeros((self.envs.count, 1), np.float32), np.ones((self.envs.count, 1), bool))

    def state_dict(self) -> dict[str, Any]:
        """What it remembers of the running episodes."""
        return {}

    def restore(self, state: dict[str, Any]) -> None:  # noqa: B027
        """Takes what `state_dict` gave."""


class AgentController(Controller):
    """With `latest_frame`, the envs stack frames, and the agent reads only the last."""

    def __init__(self, agent: Agent, envs: Envs, sample: bool = False, latest_frame: bool = False) -> None:
        super().__init__(envs)
        self.agent = agent
        self.device = agent.device
        self.step = policy_step(agent, sample)
        self.latest_frame = latest_frame
        self.carry = agent.first_carry(envs.count)
        self.reward = torch.zeros(envs.count, 1, device=self.device)

    @torch.no_grad()
    def act(self, observation: np.ndarray) -> np.ndarray:
        agent = self.agent
        spec = self.envs.spec
        if self.latest_frame or len(spec.observation.parts) < len(agent.spec.observation.parts):
            legal = spec.observation.legal_actions(observation)
            plain = agent.spec.observation.for_acting.model_copy(update={"mask": None})
            decoded = spec.observation.decode(observation, self.latest_frame)
            observation = np.stack([plain.encode(x) for x in decoded])
            if legal is not None:
                observation = add_mask(observation, legal)
        inputs = torch.from_numpy(observation).to(self.device)
        actions, self.carry = self.step(inputs, self.reward, self.carry)
        if agent.trained_without_env:  # It acts within its dataset's bounds.
            return agent.spec.action.in_terms_of(spec.action, actions.cpu().numpy())
        return actions.cpu().numpy()

    def observe(self, reward: np.ndarray, done: np.ndarray) -> None:
        if self.agent.carry_size:
            goes_on = torch.from_numpy(~done).to(self.device)
            self.carry = self.carry * goes_on
            self.reward = torch.from_numpy(reward).to(self.device) * goes_on

    def state_dict(self) -> dict[str, Any]:
        return {"carry": self.carry, "reward": self.reward}

    def restore(self, state: dict[str, Any]) -> None:
        self.carry = state["carry"].to(self.device)
        self.reward = state["reward"].to(self.device)


def has_memory(agent: Agent) -> bool:
    """Whether the deterministic action depends on earlier steps. Noise in the carry is not a memory."""
    if not agent.carry_size:
        return False
    carry = agent.first_carry(1)
    with _trial_call(agent):
        _, next_carry = agent.step(_blank_observation(agent), torch.zeros(1, 1, device=agent.device), carry)
    return next_carry is not carry


def extra_columns(agent: Agent, envs: int, steps: int) -> TransitionArrays:
    """Zeros [envs, steps, ...] for each of `env_extras` and `acting_extras`, and for a teacher's actions."""
    columns: TransitionArrays = {
        ("next", name): np.zeros((envs, steps, *shape), np.float32)
        for name, shape in (agent.env_extras | agent.spec.extras).items()
    }
    if agent.imitation:
        columns[TEACHER_ACTION] = agent.spec.action.zeros(envs, steps)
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
