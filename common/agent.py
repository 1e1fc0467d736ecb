"""The contract between an algorithm and its training loop."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import torch
from tensordict import TensorDict
from torch import Tensor, nn

from sotarl.common.action_checks import check_bounded_actions, check_supported_actions
from sotarl.common.config import Config
from sotarl.common.datasets.dataset import Dataset
from sotarl.common.errors import UserError
from sotarl.common.nn.normalizer import Normalizer
from sotarl.common.ranks import Ranks
from sotarl.common.spec import ActionKind, Spec

Metrics = dict[str, Tensor]


class Agent(nn.Module, ABC):
    """An algorithm: its networks, how it acts, and one update.

    Acting and `update` are traced once and replayed. They keep fixed shapes, never read a
    tensor's value in Python, and hold whatever changes in parameters or buffers, changed in place.
    The networks are in train mode during an update, and in eval mode at all other times.
    """

    config_type: ClassVar[Any]  # A subclass of Config.
    action_kinds: ClassVar[tuple[ActionKind, ...]]
    # The submodules, parameters and buffers that acting uses. A saved policy adds the normaliser.
    policy_modules: ClassVar[tuple[str, ...]] = ("actor",)
    # The config keys that a saved policy may be given new values for.
    acting_keys: ClassVar[tuple[str, ...]] = ()
    # A name in common/loops/choice.py, or a `Loop` class. None takes the loop that the config type names.
    loop: ClassVar[str | type | None] = None
    # Entries of each step's `info`, with their shapes. Batches hold them in float32, as ("next", name).
    env_extras: ClassVar[dict[str, tuple[int, ...]]] = {}
    # For `pretrained=`: the keys that shaped what was learnt, and so cannot change.
    fixed_by_pretraining: ClassVar[tuple[str, ...]] = ()
    # For `pretrained=`: the submodules that may differ between the two runs. What is missing starts anew.
    optional_modules: ClassVar[tuple[str, ...]] = ()
    # Whether it keeps to `spec.observation.legal_actions(observation)`, which `env.action_mask` needs.
    obeys_masks: ClassVar[bool] = False
    # Whether it can train the several agents of a PettingZoo env.
    takes_several_agents: ClassVar[bool] = False
    # Whether its losses use `imitation`, which `teacher=` needs.
    takes_teacher: ClassVar[bool] = False
    cfg: Any
    # The frames collected so far, for schedules.
    frames: Tensor
    # The size of the carry: the hidden state that acting passes to the next step. An episode starts with 0s.
    carry_size = 0
    # False for a policy from an older file, which lacks a weight that only sampling reads.
    can_sample = True
    # The processes that train it together. Optimisers average their gradients, and a loss may use `mean`.
    ranks = Ranks()

    def __init__(self, cfg: Config, spec: Spec) -> None:
        super().__init__()
        self.check_actions(cfg, spec)
        self.cfg = cfg
        self.spec = spec
        self.trained_without_env = not cfg.builds_env
        self.normalizer = Normalizer(cfg, spec.observation)
        self.register_buffer("frames", torch.zeros((), dtype=torch.long), persistent=False)
        # With a teacher, a batch also holds `teacher_action`.
        self.imitation: Any = None
        if getattr(cfg, "teacher", None):
            if not self.takes_teacher:
                raise UserError(f"{type(self).__name__} cannot learn from a teacher. Use ppo, sac or dagger.")
            from sotarl.common.nn.imitation import Imitation

            self.imitation = Imitation(getattr(self.cfg.imitation, "noise", 0.0))

    @classmethod
    def check_actions(cls, cfg: Config, spec: Spec) -> None:
        """Raises a `UserError` if this algorithm cannot take the env's actions."""
        check_supported_actions(cls, cfg, spec)

    @classmethod
    def settings_after_pretraining(cls, config: dict[str, Any]) -> dict[str, Any]:
        """Dotted keys whose default changes with `pretrained=`. `config` is the new run's, nested."""
        return {}

    @property
    def device(self) -> torch.device:
        return self.frames.device

    def act(self, observation: Tensor) -> Tensor:
        """The deterministic action [B, size], for evaluation and deployment."""
        raise NotImplementedError

    def explore(self, observation: Tensor) -> Tensor:
        """The action [B, size] to take while collecting."""
        raise NotImplementedError

    def recur(
        self, observation: Tensor, reward: Tensor, carry: Tensor, exploring: bool
    ) -> tuple[Tensor, Tensor]:
        """The action and the next carry. An agent with a memory defines this, not `act` and `explore`.

        `reward` [B, 1] is the env's for the last action, and 0 as an episode starts.
        """
        return self.explore(observation) if exploring else self.act(observation), carry

    def recur_sampled(self, observation: Tensor, reward: Tensor, carry: Tensor) -> tuple[Tensor, Tensor]:
        """`recur` for a user who asks for a sampled action. A saved policy has only `policy_modules`."""
        return self.recur(observation, reward, carry, True)

    def acting_extras(self, observation: Tensor, action: Tensor, carry: Tensor) -> dict[str, Tensor]:
        """Columns [B, ...] to store with each step, which batches then hold under these names.

        `carry` is the one that `action` was chosen with. This runs for random actions too.
        """
        return {}

    def first_carry(self, count: int) -> Tensor:
        """The carry of `count` envs whose episodes start."""
        return torch.zeros(count, self.carry_size, device=self.device)

    def step(
        self, observation: Tensor, reward: Tensor, carry: Tensor, exploring: bool = False
    ) -> tuple[Tensor, Tensor]:
        """What the loops call: `recur`, on observations that are not normalised yet."""
        return self.recur(self.normalizer(observation), reward, carry, exploring)

    def logged_q(self, observation: Tensor, action: Tensor) -> Tensor | None:
        """Q [B, 1], which evaluations log beside the return that followed. None if it has no Q."""
        critics = getattr(self, "critics", None)
        return None if critics is None else critics(observation, action).mean(0)

    def predict_images(self, observations: Tensor, actions: Tensor) -> Tensor | None:
        """What a world model expects to see in one episode, as [steps, C, H, W], for `logger.video`."""
        return None

    def extra_evaluation(self) -> Any:
        """An object whose `play(envs, plan, stop)` gives more scores. Checkpoints hold its `state`."""
        return None

    def study(self, dataset: Dataset) -> None:
        """Runs before training on a dataset, to compute statistics of it."""
        for observations in dataset.observations_to_study:
            self.normalizer.observe_dataset(observations, dataset.reward, dataset.done)

    @abstractmethod
    def update(self, batch: TensorDict) -> Metrics:
        """One gradient step. The scalars it returns are logged as `train/<name>`."""

    def after_update(self, updates: int) -> None:
        """Follows each update, with their count so far. It is not traced, so it may branch in Python."""


class OffPolicyAgent(Agent):
    """Learns from replay, or from a dataset.

    A batch holds `observation`, `action`, `("next", "observation")` and `("next", "reward")`, and
    three columns [B, 1]:

    - `discount` multiplies the next value, and is 0 after a termination.
    - `discounted_steps` is what the reward would be if each of its n steps had paid 1.
    - `weight` is the importance weight of each row's loss.

    `update` sets `batch["td_error"]` [B], from which prioritised replay takes its priorities.
    """

    # `delayed_update` follows every `delay`th update, in the same graph. None means never.
    delay: int | None = None
    # "transitions" (the batches above), another name in common/batches/choice.py, or your own class.
    learns_from: ClassVar[str | type] = "transitions"
    # Splits an update into graphs, timed as `update/<stage>`: first `update`, then each `update_<stage>()`.
    stages: ClassVar[tuple[str, ...]] = ()
    # Each run of `period` updates is preceded by as many calls of `periodic_update`. None means never.
    period: int | None = None

    @classmethod
    def check_actions(cls, cfg: Config, spec: Spec) -> None:
        super().check_actions(cfg, spec)
        check_bounded_actions(cls, cfg, spec)

    def delayed_update(self, batch: TensorDict) -> Metrics:
        """A less frequent step, such as that of TD3's actor. It gets the same batch as `update`."""
        return {}

    def whole_update(self, batch: TensorDict, delayed: bool) -> Metrics:
        """`update`, and then `delayed_update` if that is due. Override it to change their order."""
        metrics = self.update(batch)
        return metrics | self.delayed_update(batch) if delayed else metrics

    def periodic_update(self, batch: TensorDict) -> Metrics:
        """A second kind of step, with a graph of its own. Its batches come from `sample_periodic`."""
        return {}


class OnPolicyAgent(Agent):
    """Learns from each rollout, then drops it. A batch holds `observation`, `action` and the targets."""

    action_kinds = ("continuous", "discrete", "multi_discrete", "mixed")
    obeys_masks = True
    model: Any  # A PolicyNetwork.
    policy_modules = ("model",)

    def act(self, observation: Tensor) -> Tensor:
        return self.model.policy(observation).mode()

    def explore(self, observation: Tensor) -> Tensor:
        return self.model.policy(observation).sample()

    def after_rollout(self, rollout: TensorDict) -> Metrics:
        """Runs once on each rollout [envs, steps], before `targets`. It is traced, like `update`.

        It may train other networks, replace `("next", "reward")`, and add columns for `targets` to read.
        The rollout is normalised. Logged returns stay the env's own.
        """
        return {}

    def ends_epochs(self) -> bool:
        """Follows each update, and is not traced. True leaves the rollout's other minibatches out."""
        return False

    def value_errors(self, targets: dict[str, Tensor]) -> Tensor | None:
        """How far the critic was from each `value_target`, for `train/explained_variance`."""
        return (
            targets["value_target"] - targets["value"]
            if {"value", "value_target"} <= targets.keys()
            else None
        )

    @abstractmethod
    def targets(self, rollout: TensorDict) -> dict[str, Tensor]:
        """Columns [envs, steps, ...] that `update` finds in its batches. Runs without gradients."""
