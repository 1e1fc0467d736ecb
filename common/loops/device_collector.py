"""Collects from tensor envs. Acting, the envs' step and storing are one graph, and the host reads nothing."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from sotarl.common.acting import extra_columns
from sotarl.common.agent import Agent
from sotarl.common.compile.compiler import Compiler
from sotarl.common.compile.graph_step import GraphStep
from sotarl.common.compile.trace import StepFunction
from sotarl.common.envs.base import EnvSeeding, Episode
from sotarl.common.envs.info import SUCCESS_KEYS
from sotarl.common.envs.masks import illegal_action, no_legal_action
from sotarl.common.envs.tensor.envs import TensorEnvs, TensorStep
from sotarl.common.errors import NonFiniteError
from sotarl.common.loops.collector import BaseCollector

# Tensors [envs, 1, ...] under the keys of `TransitionArrays`.
TransitionTensors = dict[str | tuple[str, str], Tensor]
CHECKED_VALUES = ("observation", "reward", "action")
# The codes of a mask's faults, which follow those of the values above.
NO_LEGAL_ACTION = len(CHECKED_VALUES) + 1
ILLEGAL_ACTION = len(CHECKED_VALUES) + 2
LARGEST_UNDONE_TENSOR = 2**24  # bytes


class DeviceCollector(BaseCollector):
    """The first `random_frames` frames take uniformly random actions. Call `connect` before `advance`."""

    def __init__(self, agent: Agent, envs: TensorEnvs, compiler: Compiler, random_frames: int = 0) -> None:
        super().__init__(compiler.device)
        self.agent = agent
        self.envs = envs
        self.compiler = compiler
        self.random_frames = random_frames
        envs.place_on(self.device)
        envs.start()
        self.carry = agent.first_carry(envs.count)
        self.last_reward = torch.zeros(envs.count, 1, device=self.device)
        self.action = torch.from_numpy(agent.spec.action.zeros(envs.count)).to(self.device)
        extras = extra_columns(agent, envs.count, 1).items()
        self.extras: TransitionTensors = {
            key: torch.from_numpy(x).to(self.device) for key, x in extras if isinstance(key, str)
        }
        # For each env, over the episodes that it ended since the run last logged: their number, and sums.
        names = ["episodes", "reward", "episode_length", SUCCESS_KEYS[-1], *envs.options.info_keys]
        self.totals = {name: torch.zeros_like(envs.scores) for name in names}
        # For each env, its first non-finite value's place in CHECKED_VALUES, from 1. 0 if there is none.
        self.first_fault = torch.zeros_like(envs.lengths)
        self.checked_frames = 0

    def connect(self, store: Callable[[TransitionTensors], None]) -> None:
        """Makes the graphs. `store` is part of them, and gets each step of the envs."""
        self.store = store
        self.policy_step = self._make_step(at_random=False)
        self.random_step = self._make_step(at_random=True) if self.random_frames else self.policy_step

    def _make_step(self, at_random: bool) -> StepFunction:
        if not self.envs.env.traceable:
            act = self.compiler(lambda: self._act(at_random))

            def act_then_simulate() -> Tensor:
                act()
                with self.envs.randomness.active():  # A simulator may seed the global generators.
                    return self._step_envs()

            return act_then_simulate

        def whole_step() -> Tensor:
            self._act(at_random)
            return self._step_envs()

        self.compiler.owners["env"] = self.envs.env
        step = self.compiler(whole_step)
        if isinstance(step, GraphStep):
            # A check is undone from copies. A buffer needs none: the next step writes the same rows again.
            step.written = [tensor for tensor in step.written if tensor.nbytes <= LARGEST_UNDONE_TENSOR]
        return step

    @torch.no_grad()
    def _act(self, at_random: bool) -> Tensor:
        agent = self.agent
        observation = self.envs.observation
        if at_random:
            action = agent.spec.random_actions(observation)
            carry = self.carry
        else:
            action, carry = agent.step(observation, self.last_reward, self.carry, exploring=True)
        self.action.copy_(action)
        if self.extras:
            extras = agent.acting_extras(agent.normalizer(observation), self.action, self.carry)
            for name, value in extras.items():
                self.extras[name][:, 0] = value
        if agent.carry_size and not at_random:
            self.carry.copy_(carry)
        return action

    @torch.no_grad()
    def _step_envs(self) -> Tensor:
        observation = self.envs.observation.clone()
        step = self.envs.advance(self.action)
        reward = step.reward[:, None]
        done = step.done[:, None]
        if self.agent.carry_size:
            self.carry.masked_fill_(done, 0)
            self.last_reward.copy_(reward.masked_fill(done, 0))
        self._add_to_totals(step)
        self._note_faults(observation, step)
        columns: TransitionTensors = {
            "observation": observation,
            "action": self.action,
            ("next", "observation"): step.next_observation,
            ("next", "reward"): reward,
            ("next", "terminated"): step.terminated[:, None],
            ("next", "done"): done,
        }
        columns.update({("next", name): value for name, value in step.extras.items()})
        self.store({**self.extras, **{key: column[:, None] for key, column in columns.items()}})
        return step.reward  # A step returns a tensor.

    @property
    def statistic_names(self) -> list[str]:
        return ["reward", "episode_length", *self.envs.info_keys]

    def _add_to_totals(self, step: TensorStep) -> None:
        self.totals["episodes"].add_(step.done)
        for name, value in zip(self.statistic_names, step.statistics, strict=True):
            self.totals[name].add_(torch.where(step.done, value, 0))

    def _note_faults(self, observation: Tensor, step: TensorStep) -> None:
        """In the order that the values arose, as each one spoils those after it."""
        values = [
            ("observation", self._state_of(observation)),
            ("action", self.action),
            ("reward", step.reward[:, None]),
            ("observation", self._state_of(step.next_observation)),
        ]
        fault = self.first_fault
        for name, value in values:
            if value.is_floating_point():
                is_first = (fault == 0) & ~value.isfinite().all(1)
                fault = fault.masked_fill(is_first, CHECKED_VALUES.index(name) + 1)
        legal = self.agent.spec.observation.legal_actions(observation)
        if legal is not None:
            choices = zip(legal.split(self.agent.spec.action.counts, 1), self.action.split(1, 1), strict=True)
            for flags, choice in choices:
                fault = fault.masked_fill((fault == 0) & ~flags.any(1), NO_LEGAL_ACTION)
                fault = fault.masked_fill((fault == 0) & ~flags.gather(1, choice)[:, 0], ILLEGAL_ACTION)
        self.first_fault.copy_(fault)

    def _state_of(self, observation: Tensor) -> Tensor:
        return self.agent.normalizer.state_of(self.agent.spec.observation.without_mask(observation))

    def advance(self, steps: int) -> None:
        count = self.envs.count
        for _ in range(steps):
            if self.frames < self.random_frames:
                self.random_step()
            else:
                self.policy_step()
            self.frames += count
        self.between_episodes = False  # The host does not know, and this is the safe answer.

    def step(self) -> dict:
        """The transitions have gone to `store`, so it returns none."""
        self.advance(1)
        return {}

    def check_finite(self) -> None:
        """Reads the device. Raises if any step so far met a non-finite value."""
        faults = self.first_fault.cpu()
        where = f"between steps {self.checked_frames} and {self.frames}"
        self.checked_frames = self.frames
        if not faults.any():
            return
        # One env's fault can spoil the policy for all, so the env's own come first.
        fault = int(faults[faults > 0].min())
        if fault >= NO_LEGAL_ACTION:
            raise no_legal_action(where) if fault == NO_LEGAL_ACTION else illegal_action(where)
        culprit = CHECKED_VALUES[fault - 1]
        if culprit == "action":
            raise NonFiniteError(f"The policy gave a non-finite action {where}. Lower optim.lr.")
        raise NonFiniteError(
            f"The env gave a non-finite {culprit} {where}. Make it return finite values that fit in float32."
        )

    def pop_episode_means(self) -> dict[str, float]:
        """Over the episodes that all ranks ended since the last call."""
        names = ["episodes", *self.statistic_names]
        own = torch.stack([self.totals[name] for name in names]).sum(1).cpu()
        self.pop_episodes()
        count, *sums = (
            torch.tensor(self.agent.ranks.gather(own.tolist()), dtype=torch.float64).sum(0).tolist()
        )
        return {name: total / count for name, total in zip(names[1:], sums, strict=True)} if count else {}

    def pop_episodes(self) -> list[Episode]:
        """Forgets the totals. Single episodes are not kept."""
        for total in self.totals.values():
            total.zero_()
        return []

    def state_dict(self) -> dict[str, Any]:
        self.check_finite()
        return super().state_dict() | {
            "observation": self.envs.observation,
            "envs": self.envs.state_dict(),
            "carry": self.carry,
            "last_reward": self.last_reward,
            "totals": self.totals,
        }

    def restore(self, state: dict[str, Any]) -> bool:
        super().restore(state)
        self.checked_frames = self.frames
        for name, saved in state.get("totals", {}).items():
            if name in self.totals:
                self.totals[name].copy_(saved)
        if self.envs.restore(state["envs"]) is None:
            self.restart()
            return False
        self.between_episodes = False
        self.carry.copy_(state["carry"])
        self.last_reward.copy_(state["last_reward"])
        return True

    def restart(self) -> None:
        # No env has played as many episodes as frames, so this seed is new.
        self.envs.start(self.frames + 1, EnvSeeding(self.agent.cfg.seed))
        self.between_episodes = True
        self.carry.zero_()
        self.last_reward.zero_()
