"""A trained policy, and loading one from its file."""

import functools
import os
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sotarl.common.acting import has_memory, policy_step
from sotarl.common.agent import Agent
from sotarl.common.config.validation import validate
from sotarl.common.envs.masks import check_legal
from sotarl.common.errors import UserError
from sotarl.common.spec import Spec, TableNames
from sotarl.policy.saved import SavedPolicy
from sotarl.policy.table import observations_in, with_labels
from sotarl.policy.team import TeamInput


class Policy:
    """Takes raw observations, and gives actions that are ready for `env.step`.

    One that learnt from a table also takes rows by column name, and gives the table's labels.
    """

    def __init__(self, agent: Agent, *, trusted: bool = False, make_env: Any = None) -> None:
        self._agent = agent
        # Whether `sotarl.evaluate` may import what its config names.
        self._trusted = trusted
        # The function that made its run's evaluation env, where the config cannot name that.
        self._make_env = make_env
        self.reset()

    @property
    def table(self) -> TableNames | None:
        """The `observation` and `action` columns that it learnt from, and the actions' `labels`."""
        return self._agent.spec.table

    def reset(self, rows: Any = None) -> None:
        """Call this as each episode starts. For `batch`, `rows` flags the rows whose episodes start."""
        if rows is None:
            self._carry = self._agent.first_carry(1)
            self._batch_carry: Tensor | None = None
        elif self._batch_carry is not None:
            starts = torch.as_tensor(np.asarray(rows, bool)).reshape(-1, 1)
            self._check_row_count(len(starts))
            self._batch_carry = self._batch_carry.masked_fill(starts, 0)

    def __call__(
        self, observation: Any, reward: float = 0.0, *, action_mask: Any = None, sample: bool | None = None
    ) -> Any:
        """`reward` is that of the last step, for the algorithms that condition on it.

        It is greedy, unless `sample` or a self-contained policy's logger.test_sample says otherwise.
        With several agents, the observation, the mask and the action are dicts by agent.
        """
        spec = self._agent.spec
        observation = self._checked(observation, action_mask, batched=False)
        team = TeamInput(spec, observation, action_mask) if spec.action.agents else None
        if team:
            observation, reward, action_mask = team.observation, 0.0, team.action_mask
        encoded = spec.observation.for_acting.encode(observation, action_mask)[None]
        actions, self._carry = self._act(encoded, torch.tensor([[float(reward)]]), self._carry, sample)
        action = spec.action.decode(actions[0])
        return team.own_actions(action) if team else with_labels(action, spec)

    def batch(
        self, observations: Any, rewards: Any = None, *, action_masks: Any = None, sample: bool | None = None
    ) -> Any:
        """The actions for a list of observations, or for arrays with a first axis as a vector env gives."""
        spec = self._agent.spec
        if spec.action.agents:
            raise UserError(
                "A policy for several agents acts in one env. Load one for each env, and call it."
            )
        encoded = _encode_batch(spec, self._checked(observations, action_masks, batched=True), action_masks)
        count = len(encoded)
        last_rewards = np.zeros(count) if rewards is None else np.ravel(rewards)
        if len(last_rewards) != count:
            raise UserError(
                f"There are {count} observations and {len(last_rewards)} rewards. Give one for each."
            )
        self._check_row_count(count)
        carry = self._agent.first_carry(count) if self._batch_carry is None else self._batch_carry
        actions, next_carry = self._act(encoded, torch.tensor(last_rewards).float()[:, None], carry, sample)
        if self._has_memory:
            self._batch_carry = next_carry
        if spec.table and spec.table.labels:
            return np.stack([with_labels(spec.action.decode(row), spec) for row in actions])
        return spec.action.decode(actions)

    @functools.cached_property
    def _has_memory(self) -> bool:
        return has_memory(self._agent)

    @torch.no_grad()
    def _act(
        self, encoded: np.ndarray, reward: Tensor, carry: Tensor, sample: bool | None
    ) -> tuple[np.ndarray, Tensor]:
        act = policy_step(self._agent, self._agent.cfg.policy_samples if sample is None else sample)
        actions, carry = act(torch.from_numpy(encoded), reward, carry)
        if self._agent.spec.observation.mask is not None:
            check_legal(self._agent.spec, encoded, actions.numpy(), None, "for this observation")
        return actions.numpy(), carry

    def _checked(self, given: Any, action_mask: Any, batched: bool) -> Any:
        """The observations, also from a table's rows."""
        spec = self._agent.spec
        if action_mask is not None and spec.observation.mask is None:
            raise UserError("This policy cannot obey an action mask. Train it with env.action_mask=true.")
        return observations_in(given, spec.table, spec, batched) if spec.table else given

    def _check_row_count(self, count: int) -> None:
        if self._batch_carry is not None and len(self._batch_carry) != count:
            raise UserError(
                f"This policy remembers {len(self._batch_carry)} rows, but was given {count}. Keep each env "
                "in its row, or call policy.reset() first."
            )


def _encode_batch(spec: Spec, observations: Any, action_masks: Any) -> np.ndarray:
    first = observations
    if not isinstance(observations, list):
        try:
            for key in spec.observation.acting_parts[0].path:
                first = first[key]
        except (KeyError, IndexError, TypeError):
            first = None
    if not hasattr(first, "__len__") or getattr(first, "ndim", 1) == 0 or len(first) == 0:
        raise UserError("policy.batch needs a list of observations, or arrays with one row for each.")
    if not isinstance(observations, list):
        if np.shape(first) == spec.observation.acting_parts[0].shape:
            raise UserError(
                "policy.batch needs one row for each env, but this is one observation. Call policy()."
            )
        masks = np.array(action_masks) if isinstance(action_masks, list) else action_masks
        return spec.observation.for_acting.encode_rows(observations, len(first), masks)
    masks = [None] * len(observations) if action_masks is None else action_masks
    if len(masks) != len(observations):
        raise UserError(
            f"There are {len(observations)} observations and {len(masks)} masks. Give one for each."
        )
    encode = spec.observation.for_acting.encode
    return np.stack([encode(*pair) for pair in zip(observations, masks, strict=True)])


def load_policy(
    path: str | os.PathLike,
    script: str | os.PathLike | None = None,
    *,
    target_return: float | None = None,
    trust: bool = False,
    encoder: Any = None,
) -> Policy:
    """Loads a policy file, or a run folder's latest policy, onto the CPU.

    A policy trained by your own copy of an algorithm needs that `script`, which is then imported.
    `trust` imports the code that the policy names, and the run's own copy of your script.
    `target_return` asks a decision transformer for another return than it was saved with.
    `encoder` is the run's `network.encoder`, where the run cannot build that again.

    A policy that would act otherwise than when it was saved is refused.
    """
    agent = SavedPolicy(path, script, trust).build_agent(encoder=encoder)
    cfg = agent.cfg
    if target_return is not None:
        if "loss.target_return" not in agent.acting_keys:
            raise UserError(f"{type(agent).__name__} takes no target_return. Leave it out.")
        config = cfg.model_dump()
        config["loss"]["target_return"] = target_return
        agent.cfg = validate(type(cfg), config)
    return Policy(agent, trusted=trust)
