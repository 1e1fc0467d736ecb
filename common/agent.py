"""The contract between an algorithm and its training loop."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import torch
from tensordict import TensorDict
from torch import Tensor, nn

from sotarl.common.config import Config
from sotarl.common.errors import UserError
from sotarl.common.nn.normalizer import Normalizer
from sotarl.common.spec import ActionKind, Spec

Metrics = dict[str, Tensor]


class Agent(nn.Module, ABC):
    """An algorithm: its networks, how it acts, and one update.

    `explore` and `update` are traced once and replayed. They keep fixed shapes, never read a
    tensor's value in Python, and hold whatever changes in parameters or buffers, changed in place.
    """

    config_type: ClassVar[type[Config]]
    action_kinds: ClassVar[tuple[ActionKind, ...]]
    # The submodules that `act` uses. A saved policy holds these and the normaliser.
    policy_modules: ClassVar[tuple[str, ...]] = ("actor",)
    # The config keys that a saved policy may be given new values for.
    acting_keys: ClassVar[tuple[str, ...]] = ()
    cfg: Any
    # The frames collected so far, for schedules.
    frames: Tensor

    def __init__(self, cfg: Config, spec: Spec) -> None:
        super().__init__()
        if spec.action.kind not in self.action_kinds:
            others = "sac, td3 or ppo" if spec.action.kind == "continuous" else "ppo or a2c"
            raise UserError(
                f"{type(self).__name__} takes {' or '.join(self.action_kinds)} actions, but {cfg.env.name} "
                f"has {spec.action.kind} ones. Choose another env.name, or an algorithm such as {others}."
            )
        self.spec = spec
        self.normalizer = Normalizer(cfg, spec.observation)
        self.register_buffer("frames", torch.zeros((), dtype=torch.long), persistent=False)

    @abstractmethod
    def act(self, observation: Tensor) -> Tensor:
        """The deterministic action [B, size], for evaluation and deployment."""

    @abstractmethod
    def explore(self, observation: Tensor) -> Tensor:
        """The action [B, size] to take while collecting."""

    def end_episodes(self, ended: Tensor) -> None:
        """Clears what `explore` remembers about the envs where `ended` [B] is true."""

    @abstractmethod
    def update(self, batch: TensorDict) -> Metrics:
        """One gradient step. The scalars it returns are logged as `train/<name>`."""


class OffPolicyAgent(Agent):
    """Learns from replay.

    A batch holds `observation`, `action`, `("next", "observation")` and `("next", "reward")`, and
    two columns [B, 1]: `discount`, which multiplies the next value and is 0 after a termination, and
    `weight`, the importance weight of each row's loss. `update` sets `batch["td_error"]` [B], from
    which prioritised replay takes its priorities.
    """

    # `delayed_update` follows every `delay`th update, in the same graph. None means never.
    delay: int | None = None

    def __init__(self, cfg: Config, spec: Spec) -> None:
        super().__init__(cfg, spec)
        if not spec.action.bounded:
            raise UserError(
                f"{type(self).__name__} squashes actions into the env's bounds, but {cfg.env.name} has "
                "unbounded actions. Give its action_space finite low and high values, or use ppo."
            )

    def delayed_update(self, batch: TensorDict) -> Metrics:
        return {}


class OnPolicyAgent(Agent):
    """Learns from each rollout, then drops it. A batch holds `observation`, `action` and the targets."""

    action_kinds = ("continuous", "discrete", "multi_discrete")

    @abstractmethod
    def targets(self, rollout: TensorDict) -> dict[str, Tensor]:
        """What `update` needs about each frame of a rollout [envs, steps]. Runs without gradients."""
