"""What the host would note at each step of the envs, kept on the device until the run needs it."""

import torch
from torch import Tensor

from sotarl.common.agent import Agent
from sotarl.common.envs.masks import illegal_action, no_legal_action
from sotarl.common.envs.steps import TensorStep, non_finite_env
from sotarl.common.errors import NonFiniteError

CHECKED_VALUES = ("observation", "reward", "cost", "action")
# The codes of a mask's faults, which follow those of the values above.
NO_LEGAL_ACTION = len(CHECKED_VALUES) + 1
ILLEGAL_ACTION = len(CHECKED_VALUES) + 2


def non_finite_action(where: str) -> NonFiniteError:
    return NonFiniteError(f"The policy gave a non-finite action {where}. Lower optim.lr.")


class DeviceTotals:
    def __init__(self, agent: Agent, count: int, info_keys: tuple[str, ...]) -> None:
        self.agent = agent
        # For each env, over the episodes that it ended since the run last logged: their number, and sums.
        names = ["episodes", "reward", "episode_length", "success", "cost", *info_keys]
        self.totals = {name: torch.zeros(count, dtype=torch.float64, device=agent.device) for name in names}
        # Those of the sums that the env gives.
        self.names: list[str] = []
        # For each env, its first non-finite value's place in CHECKED_VALUES, from 1. 0 if there is none.
        self.first_fault = torch.zeros(count, dtype=torch.int64, device=agent.device)
        self.checked_frames = 0

    def add(self, observation: Tensor, action: Tensor, step: TensorStep) -> None:
        self.names = list(step.statistics)
        self.totals["episodes"].add_(step.scored)
        for name, value in step.statistics.items():
            self.totals[name].add_(torch.where(step.scored, value, 0))
        self._note_faults(observation, action, step)

    def _note_faults(self, observation: Tensor, action: Tensor, step: TensorStep) -> None:
        """In the order that the values arose, as each one spoils those after it."""
        values = [
            ("observation", self._state_of(observation)),
            ("action", action),
            ("reward", step.reward[:, None]),
            ("observation", self._state_of(step.next_observation)),
        ]
        if "cost" in step.extras:
            values.append(("cost", step.extras["cost"].reshape(len(action), -1)))
        fault = self.first_fault
        for name, value in values:
            if value.is_floating_point():
                is_first = (fault == 0) & ~value.isfinite().all(1)
                fault = fault.masked_fill(is_first, CHECKED_VALUES.index(name) + 1)
        legal = self.agent.spec.observation.legal_actions(observation)
        if legal is not None:
            spec = self.agent.spec.action
            _, choices = spec.split(action)
            for flags, choice in zip(legal.split(spec.counts, 1), choices.split(1, 1), strict=True):
                fault = fault.masked_fill((fault == 0) & ~flags.any(1), NO_LEGAL_ACTION)
                fault = fault.masked_fill((fault == 0) & ~flags.gather(1, choice)[:, 0], ILLEGAL_ACTION)
        self.first_fault.copy_(fault)

    def _state_of(self, observation: Tensor) -> Tensor:
        return self.agent.normalizer.state_of(self.agent.spec.observation.without_mask(observation))

    def check(self, frames: int) -> None:
        """Reads the device. Raises if any step so far met a non-finite value."""
        faults = self.first_fault.cpu()
        where = f"between steps {self.checked_frames} and {frames}"
        self.checked_frames = frames
        if not faults.any():
            return
        # One env's fault can spoil the policy for all, so the env's own come first.
        fault = int(faults[faults > 0].min())
        if fault >= NO_LEGAL_ACTION:
            raise no_legal_action(where) if fault == NO_LEGAL_ACTION else illegal_action(where)
        culprit = CHECKED_VALUES[fault - 1]
        raise non_finite_action(where) if culprit == "action" else non_finite_env(culprit, where)

    def pop_means(self) -> dict[str, float]:
        """Over the episodes that all ranks ended since the last call."""
        own = torch.stack([self.totals[name] for name in ("episodes", *self.names)]).sum(1).cpu()
        self.clear()
        gathered = torch.tensor(self.agent.ranks.gather(own.tolist()), dtype=torch.float64)
        count, *sums = gathered.sum(0).tolist()
        return {name: total / count for name, total in zip(self.names, sums, strict=True)} if count else {}

    def clear(self) -> None:
        for total in self.totals.values():
            total.zero_()
