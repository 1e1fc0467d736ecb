"""Steps the training envs with the agent's exploration policy, and stores the steps."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sotarl.common.acting import TEACHER_ACTION, extra_columns
from sotarl.common.agent import Agent
from sotarl.common.compile.compiler import Compiler
from sotarl.common.compile.graph_step import GraphStep
from sotarl.common.compile.trace import StepFunction
from sotarl.common.config import OnPolicyConfig
from sotarl.common.envs.seeding import EnvSeeding
from sotarl.common.envs.steps import Episode, all_finite, non_finite_env, non_finite_part
from sotarl.common.loops.device_totals import DeviceTotals, non_finite_action
from sotarl.common.loops.skipped_steps import RowQueues, WholeRollouts
from sotarl.common.loops.transfer import Download, Upload
from sotarl.common.spec import TransitionArrays, empty_transitions

LARGEST_UNDONE_STORE = 2**24  # bytes


class BaseCollector(ABC):
    """What a loop needs. `connect` says where `collect` stores steps. A loop may also call `step` itself."""

    what_restarts = "the running episodes cannot be replayed, so they restart"
    # Set if the steps never leave the device. `store` then gets tensors, and is a part of the graph.
    totals: DeviceTotals | None = None
    # The `Teacher` of a run that has one.
    teacher: Any = None

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.frames = 0
        # The episodes that ended since the run last logged.
        self.episodes: list[Episode] = []
        # Whether no env has taken a step in its current episode.
        self.between_episodes = True
        self.step_upload: Upload | None = None

    @abstractmethod
    def step(self) -> TransitionArrays:
        """One step of every env."""

    def connect(self, store: Callable[[Any], None]) -> None:
        self.store = store

    def collect(self) -> TransitionArrays:
        """Steps every env once, and stores that. Steps that stay on the device are not returned."""
        transitions = self.step()
        self.store(transitions)
        return transitions

    def to_device(self, transitions: TransitionArrays) -> dict[Any, Tensor]:
        """The latest step on the device, in one copy. The next call overwrites these tensors."""
        if self.step_upload is None:
            self.step_upload = Upload(transitions, self.device)
        self.step_upload.send(transitions)
        return self.step_upload.tensors

    def check(self) -> None:
        """Raises if a step on the device has met a non-finite value or an illegal action."""
        if self.totals:
            self.totals.check(self.frames)

    def pop_episodes(self) -> list[Episode]:
        if self.totals:
            self.totals.clear()
        episodes = self.episodes
        self.episodes = []
        return episodes

    def pop_logged(self) -> dict[str, float]:
        """The means of what the env itself has logged since the last call."""
        return {}

    def restart(self) -> None:
        """Starts new episodes in every env."""
        raise NotImplementedError

    def state_dict(self) -> dict[str, Any]:
        return {"frames": self.frames, "episodes": [list(episode) for episode in self.episodes], "envs": {}}

    def restore(self, state: dict[str, Any]) -> bool:
        """Whether the running episodes continue. If not, new ones start."""
        self.frames = state["frames"]
        self.episodes = [Episode(*episode) for episode in state["episodes"]]
        return False


class Collector(BaseCollector):
    """The first `random_frames` frames take uniformly random actions.

    `on_device` is for envs that give tensors. Acting, their step and storing are then one graph, if they can
    be traced, and the host reads nothing.
    """

    def __init__(
        self, agent: Agent, envs: Any, compiler: Compiler, random_frames: int = 0, on_device: bool = False
    ) -> None:
        super().__init__(compiler.device)
        self.agent = agent
        self.envs = envs
        self.compiler = compiler
        self.random_frames = random_frames
        if on_device:
            envs.place_on(self.device)
        # V(s) may stand in for the value of a last observation. Nothing can for Q, or for a model's target.
        is_strict = agent.cfg.needs_rewards and not isinstance(agent.cfg, OnPolicyConfig)
        envs.check_resets(type(agent).__name__ if is_strict else None)
        self.observation = envs.reset()
        if culprit := non_finite_part(envs.spec, self.observation):
            raise non_finite_env(culprit, "at step 0")
        # What `_act` writes: the action, the carry, and the agent's `acting_extras`.
        self.action = torch.from_numpy(envs.spec.action.zeros(envs.count)).to(self.device)
        self.carry = agent.first_carry(envs.count)
        columns = extra_columns(agent, envs.count, 1)
        self.extras: dict[Any, Tensor] = {
            key: torch.tensor(x, device=self.device)
            for key, x in columns.items()
            if isinstance(key, str) and key != TEACHER_ACTION
        }
        self.without_skips: WholeRollouts | RowQueues | None = None
        if on_device:
            self.totals = DeviceTotals(agent, envs.count, envs.options.info_keys)
            self.policy_input = envs.observation
            self.last_reward = torch.zeros(envs.count, 1, device=self.device)
        else:
            self._prepare_host(columns)

    @torch.no_grad()
    def _act(self, at_random: bool) -> Tensor:
        agent = self.agent
        if at_random:
            action = agent.spec.random_actions(self.policy_input)
        else:
            action, carry = agent.step(self.policy_input, self.last_reward, self.carry, exploring=True)
        self.action.copy_(action)
        if self.extras:
            extras = agent.acting_extras(agent.normalizer(self.policy_input), self.action, self.carry)
            for name, value in extras.items():
                self.extras[name][:, 0] = value
        if agent.carry_size and not at_random:
            self.carry.copy_(carry)
        return action

    # With the envs on the host.

    def _prepare_host(self, extras: TransitionArrays) -> None:
        envs = self.envs
        self.reward = np.zeros((envs.count, 1), np.float32)
        # The envs whose carry is still that of an episode that has ended.
        self.ended = np.zeros((envs.count, 1), bool)
        # What acting needs and the step that led to it cross to the device together.
        one_step = empty_transitions(envs.spec, envs.count, 1) | extras
        self.upload = Upload(self._acting_inputs() | one_step, self.device)
        self.inputs_are_sent = False
        self.policy_input = self.upload.tensors["acting", "observation"]
        self.last_reward = self.upload.tensors["acting", "reward"]
        self.download = Download({"action": self.action[:, None], **self.extras})
        self.policy_step = self.compiler(lambda: self._act(at_random=False))
        if self.extras and self.random_frames:
            self.random_step = self.compiler(lambda: self._act(at_random=True))
        if envs.may_skip and isinstance(cfg := self.agent.cfg, OnPolicyConfig):
            self.without_skips = WholeRollouts(
                self._play_marked, cfg.collector.frames_per_batch // envs.count
            )
        elif envs.may_skip:
            self.without_skips = RowQueues(self._play_marked, self.observation)

    def _acting_inputs(self) -> TransitionArrays:
        return {
            ("acting", "observation"): self.observation,
            ("acting", "reward"): self.reward,
            ("acting", "ended"): self.ended,
        }

    def _send(self, transitions: TransitionArrays) -> None:
        # Only an agent with a memory reads the rest.
        inputs = (
            self._acting_inputs() if self.agent.carry_size else {("acting", "observation"): self.observation}
        )
        self.upload.send(inputs | transitions if transitions else inputs)
        self.inputs_are_sent = True
        if self.agent.carry_size and self.ended.any():
            self.carry.masked_fill_(self.upload.tensors["acting", "ended"], 0)
            self.ended = np.zeros_like(self.ended)

    def to_device(self, transitions: TransitionArrays) -> dict[Any, Tensor]:
        self._send(transitions)
        return {key: self.upload.tensors[key] for key in transitions}

    def step(self) -> TransitionArrays:
        transitions = self._play() if self.without_skips is None else self.without_skips.take()
        self.frames += self.envs.count
        return transitions

    def _play(self) -> TransitionArrays:
        envs = self.envs
        at_random = self.frames < self.random_frames
        if at_random and not self.extras:
            random = envs.spec.random_actions(torch.from_numpy(self.observation))
            transitions: TransitionArrays = {"action": random.numpy()[:, None]}
        else:
            if not self.inputs_are_sent:
                self._send({})
            (self.random_step if at_random else self.policy_step)()
            transitions = self.download.fetch()
        if self.teacher:
            self.teacher.advise(self.observation, transitions, at_random)
        actions = transitions["action"][:, 0]
        if actions.dtype.kind == "f" and not all_finite(actions):
            raise non_finite_action(f"at step {self.frames}")
        transitions["observation"] = self.observation[:, None]
        step = envs.checked_step(self.observation, actions, self.frames, "at step {}")
        self.episodes += step.episodes
        if self.teacher:
            self.teacher.observe(step)
        if self.agent.carry_size:
            self.reward = np.where(step.done, 0, step.reward)
            self.ended = self.ended | step.done
        self.observation = step.observation
        self.inputs_are_sent = False
        self.between_episodes = len(step.episodes) == envs.count and self.without_skips is None
        transitions["next", "observation"] = step.next_observation[:, None]
        transitions["next", "reward"] = step.reward[:, None]
        transitions["next", "terminated"] = step.terminated[:, None]
        transitions["next", "done"] = step.done[:, None]
        for name, value in step.extras.items():
            transitions["next", name] = value[:, None]
        return transitions

    def _play_marked(self) -> tuple[TransitionArrays, np.ndarray]:
        transitions = self._play()
        skipped = self.envs.skipped
        return transitions, np.zeros(self.envs.count, bool) if skipped is None else skipped

    # With the envs on the device.

    def connect(self, store: Callable[[Any], None]) -> None:
        super().connect(store)
        if self.totals:
            self.policy_step = self._whole_step(at_random=False)
            self.random_step = self._whole_step(at_random=True) if self.random_frames else self.policy_step

    def _whole_step(self, at_random: bool) -> StepFunction:
        envs = self.envs
        if not envs.backend.traceable:
            act = self.compiler(lambda: self._act(at_random))

            def act_then_simulate() -> Tensor:
                act()
                return envs.call(self._advance)  # A simulator may seed the global generators.

            return act_then_simulate

        def whole_step() -> Tensor:
            self._act(at_random)
            return self._advance()

        self.compiler.owners["env"] = envs.backend.env
        step = self.compiler(whole_step)
        if isinstance(step, GraphStep):
            # A check is undone from copies. A buffer needs none: the next step writes the same rows again.
            own = [*envs.running_tensors(), *self.agent.buffers(), self.action, self.carry]
            addresses = {tensor.data_ptr() for tensor in own}
            step.written = [
                x for x in step.written if x.nbytes <= LARGEST_UNDONE_STORE or x.data_ptr() in addresses
            ]
        return step

    @torch.no_grad()
    def _advance(self) -> Tensor:
        observation = self.envs.observation.clone()
        step = self.envs.advance(self.action)
        reward = step.reward[:, None]
        done = step.done[:, None]
        if self.agent.carry_size:
            self.carry.masked_fill_(done, 0)
            self.last_reward.copy_(reward.masked_fill(done, 0))
        self.totals.add(observation, self.action, step)  # type: ignore[union-attr]
        columns: dict[Any, Tensor] = {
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

    def collect(self) -> TransitionArrays:
        if self.totals is None:
            return super().collect()
        (self.random_step if self.frames < self.random_frames else self.policy_step)()
        self.frames += self.envs.count
        self.between_episodes = False  # The host does not know, and this is the safe answer.
        return {}

    # Either way.

    def pop_logged(self) -> dict[str, float]:
        return self.envs.pop_logged()

    def state_dict(self) -> dict[str, Any]:
        self.check()
        if self.totals:
            own = {"totals": self.totals.totals}
        else:
            self._send({})
            own = self.without_skips.state_dict() if self.without_skips else {}
        if self.teacher:
            own["teacher"] = self.teacher.state_dict()
        return (
            super().state_dict()
            | own
            | {
                "observation": self.policy_input.to("cpu", copy=True),
                "envs": self.envs.state_dict(),
                "carry": self.carry,
                "last_reward": self.last_reward,
                "between_episodes": self.between_episodes,
            }
        )

    def restore(self, state: dict[str, Any]) -> bool:
        super().restore(state)
        if self.totals:
            self.totals.checked_frames = self.frames
            for name, saved in state.get("totals", {}).items():
                if name in self.totals.totals:
                    self.totals.totals[name].copy_(saved)
        if self.teacher:
            self.teacher.restore(state["teacher"])
        replayed = self.envs.restore(state["envs"])
        if replayed is None or not np.array_equal(replayed, state["observation"].numpy(force=True)):
            self.restart()
            return False
        self._go_on_from(replayed, state["carry"], state["last_reward"])
        self.between_episodes = state.get("between_episodes", False)
        if self.without_skips:
            self.without_skips.restore(state)
        return True

    def restart(self) -> None:
        # No env has played as many episodes as frames, so these seeds are new.
        observation = self.envs.reset(self.frames + 1, EnvSeeding(self.agent.cfg.seed))
        self._go_on_from(observation, torch.zeros_like(self.carry), torch.zeros(self.envs.count, 1))
        self.between_episodes = True
        if self.without_skips:
            self.without_skips.clear()
        if self.teacher:
            self.teacher.controller.restart()

    def _go_on_from(self, observation: np.ndarray, carry: Tensor, reward: Tensor) -> None:
        self.observation = observation
        self.carry.copy_(carry)
        self.last_reward.copy_(reward)
        self.reward = reward.numpy(force=True).copy()
        self.ended = np.zeros((self.envs.count, 1), bool)
        self.inputs_are_sent = False
