"""The contract between an algorithm and its training loop."""

import contextlib
import functools
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import torch
from tensordict import TensorDict
from torch import Tensor, nn

from sotarl.common.compile.check import undone
from sotarl.common.compile.python_state import PythonState
from sotarl.common.config import Config
from sotarl.common.datasets.dataset import Dataset
from sotarl.common.errors import UserError
from sotarl.common.nn.normalizer import Normalizer
from sotarl.common.ranks import Ranks
from sotarl.common.spec import ActionKind, Spec, TransitionArrays

Metrics = dict[str, Tensor]
# What to suggest for each kind of action.
ONLINE_SCRIPTS = {"continuous": "sac, td3 or ppo", "discrete": "dqn or ppo", "multi_discrete": "ppo or a2c"}
OFFLINE_SCRIPTS = {
    "continuous": "bc, rebrac or iql_offline",
    "discrete": "bc or discrete_cql_offline",
    "multi_discrete": "bc",
}


class TrainMode:
    """`train()` on entry and `eval()` on exit. Calling those two would slow an eager update."""

    def __init__(self, agent: nn.Module) -> None:
        self.attributes = [vars(module) for module in agent.train().modules() if module.training]
        agent.eval()

    def __enter__(self) -> None:
        for attributes in self.attributes:
            attributes["training"] = True

    def __exit__(self, *_: object) -> None:
        for attributes in self.attributes:
            attributes["training"] = False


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
    cfg: Any
    # The frames collected so far, for schedules.
    frames: Tensor
    # How many numbers a recurrent policy carries from one step to the next. All are 0 as an episode starts.
    carry_size = 0
    # False for a policy from an older file, which lacks a weight that only sampling reads.
    can_sample = True
    # The processes that train it. Its optimisers take their mean gradient. A loss may take other means.
    ranks = Ranks()

    def __init__(self, cfg: Config, spec: Spec) -> None:
        super().__init__()
        self.check_actions(cfg, spec)
        self.cfg = cfg
        self.spec = spec
        self.trained_without_env = not cfg.builds_env
        self.normalizer = Normalizer(cfg, spec.observation)
        self.register_buffer("frames", torch.zeros((), dtype=torch.long), persistent=False)

    @classmethod
    def check_actions(cls, cfg: Config, spec: Spec) -> None:
        if spec.action.agents and not cls.takes_several_agents:
            raise UserError(
                f"{cfg.env.name} is a PettingZoo env, but {cls.__name__} trains one agent. Use mappo."
            )
        if (cfg.env.action_mask or spec.observation.mask) and not cls.obeys_masks:
            raise UserError(
                f"{cls.__name__} cannot obey the env's action mask. Use ppo, a2c, reinforce, mappo, pqn, "
                "dqn, rainbow, discrete_sac or mrq. To allow illegal actions, set env.action_mask=false."
            )
        if spec.action.kind not in cls.action_kinds:
            others = (OFFLINE_SCRIPTS if cfg.needs_dataset else ONLINE_SCRIPTS)[spec.action.kind]
            key = "env.name" if cfg.env.name else "replay_buffer.dataset"
            raise UserError(
                f"{cls.__name__} takes {' or '.join(cls.action_kinds)} actions, but "
                f"{cfg.env.name or 'the dataset'} has {spec.action.kind} ones. Choose another {key}, or an "
                f"algorithm such as {others}."
            )

    @classmethod
    def settings_after_pretraining(cls, config: dict[str, Any]) -> dict[str, Any]:
        """Dotted keys whose default changes with `pretrained=`. `config` is the new run's, nested."""
        return {}

    def train_mode(self) -> TrainMode:
        return TrainMode(self)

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

    def extra_columns(self, envs: int, steps: int) -> TransitionArrays:
        """Zeros [envs, steps, ...] for each of `env_extras` and `acting_extras`, under its key in a batch."""
        columns: TransitionArrays = {
            ("next", name): np.zeros((envs, steps, *shape), np.float32)
            for name, shape in (self.env_extras | self.spec.extras).items()
        }
        if type(self).acting_extras is Agent.acting_extras:
            return columns
        action = torch.from_numpy(self.spec.action.zeros(1)).to(self.device)
        with torch.no_grad(), self._trial():
            extras = self.acting_extras(
                self.normalizer(self._blank_observation()), action, self.first_carry(1)
            )
        for name, value in extras.items():
            columns[name] = torch.zeros(envs, steps, *value.shape[1:], dtype=value.dtype).numpy()
        return columns

    @contextlib.contextmanager
    def _trial(self) -> Iterator[None]:
        """For a call on made-up inputs, which must leave no trace in a count or a statistic."""
        before = PythonState({"self": self})
        try:
            with undone(list(self.buffers()), self.device):
                yield
        finally:
            before.restore()

    def _blank_observation(self) -> Tensor:
        return torch.from_numpy(self.spec.observation.zeros(1)).to(self.device)

    @functools.cached_property
    def remembers(self) -> bool:
        """Whether the deterministic action depends on earlier steps. Noise in the carry is no memory."""
        if not self.carry_size:
            return False
        carry = self.first_carry(1)
        with torch.no_grad(), self._trial():
            _, next_carry = self.step(self._blank_observation(), torch.zeros(1, 1, device=self.device), carry)
        return next_carry is not carry

    def torch_optimizers(self) -> dict[str, Any]:
        """The `torch.optim` optimisers and schedulers that it holds, also in lists and dicts, by name."""
        found = {}
        for path, module in self.named_modules():
            for name, value in vars(module).items():
                if isinstance(value, dict):
                    value = list(value.values())
                for index, item in enumerate(value if isinstance(value, list | tuple) else [value]):
                    if isinstance(item, torch.optim.Optimizer | torch.optim.lr_scheduler.LRScheduler):
                        found[f"{path or 'self'}.{name}[{index}]"] = item
        return found

    def first_carry(self, count: int) -> Tensor:
        return torch.zeros(count, self.carry_size, device=self.device)

    def step(
        self, observation: Tensor, reward: Tensor, carry: Tensor, exploring: bool = False
    ) -> tuple[Tensor, Tensor]:
        """`recur`, on observations as the envs give them."""
        return self.recur(self.normalizer(observation), reward, carry, exploring)

    def sample(self, observation: Tensor, reward: Tensor, carry: Tensor) -> tuple[Tensor, Tensor]:
        """`recur_sampled`, on observations as the envs give them."""
        if not self.can_sample:
            raise UserError(
                "This policy's file lacks the spread of its actions, so it cannot sample. Resume its run for "
                "a few more steps, which saves the file again."
            )
        return self.recur_sampled(self.normalizer(observation), reward, carry)

    def predict_images(self, observations: Tensor, actions: Tensor) -> Tensor | None:
        """What a world model expects to see in one episode, as [steps, C, H, W], for `logger.video`."""
        return None

    def study(self, dataset: Dataset) -> None:
        """Takes the statistics of the dataset that it will learn from."""
        self.normalizer.observe_dataset(dataset.observation, dataset.reward, dataset.done)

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
        if not spec.action.bounded:
            advice = "" if cfg.needs_dataset else ", or use ppo"
            raise UserError(
                f"{cls.__name__} squashes actions into the env's bounds, but {cfg.env.name} has "
                f"unbounded actions. Give its action_space finite low and high values{advice}."
            )

    def delayed_update(self, batch: TensorDict) -> Metrics:
        return {}

    def whole_update(self, batch: TensorDict, delayed: bool) -> Metrics:
        """All that one graph does with a batch. Override it to change the order."""
        metrics = self.update(batch)
        return metrics | self.delayed_update(batch) if delayed else metrics

    def periodic_update(self, batch: TensorDict) -> Metrics:
        """A graph of its own, on the batches of `sample_periodic`."""
        return {}


class OnPolicyAgent(Agent):
    """Learns from each rollout, then drops it. A batch holds `observation`, `action` and the targets."""

    action_kinds = ("continuous", "discrete", "multi_discrete")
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
        """
        return {}

    @abstractmethod
    def targets(self, rollout: TensorDict) -> dict[str, Tensor]:
        """What `update` needs about each frame of a rollout [envs, steps]. Runs without gradients."""
