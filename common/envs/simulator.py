"""What the backends of robot simulators share: a batch of tensors, whose rows reset inside `step`."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from sotarl.common.config import EnvConfig
from sotarl.common.envs.base import Backend
from sotarl.common.envs.info import FINAL_KEYS
from sotarl.common.envs.logged import LoggedValues
from sotarl.common.envs.spaces import read_spaces
from sotarl.common.envs.tensor.checks import misfit
from sotarl.common.envs.tensor.encoding import ActionDecoder
from sotarl.common.envs.tensor.protocol import where_rows
from sotarl.common.errors import UserError
from sotarl.common.spec.paths import nest, value_at


class SimulatorBackend(Backend):
    """`owner` is the object with the `device`, and perhaps `max_episode_length` and `episode_length_buf`."""

    key_advice = "do that work in the simulator"
    may_lose = trusted_resets = exists_once = True
    # After the latest step: what the simulator shows, and the rows whose episode it ended.
    observation: Any
    ended: Tensor

    def __init__(self, env: Any, cfg: EnvConfig, count: int, owner: Any) -> None:
        super().__init__(env, cfg, count)
        self.owner = owner
        self.logged = LoggedValues()
        self.device = torch.device(getattr(owner, "device", "cpu"))
        length = getattr(owner, "max_episode_length", None)  # It may be a tensor, with one for each row.
        if length is not None and (longest := torch.as_tensor(length).max()).isfinite():
            self.step_limit = int(longest)
        if self.may_lose and cfg.max_episode_steps not in (None, self.step_limit):
            raise UserError(
                f"{cfg.name} resets its envs itself, so env.max_episode_steps cannot end an episode. Remove "
                "it, and set the simulator's own time limit."
            )
        if self.may_lose:
            self.max_episode_steps = None
        # Once rsl_rl has stepped an env, its buffers can be changed only in inference mode.
        held = [x for layer in self.layers for x in vars(layer).values() if isinstance(x, Tensor)]
        self.mode = torch.inference_mode if any(x.is_inference() for x in held) else torch.no_grad

    @abstractmethod
    def restart(self, seed: int) -> Any:
        """Starts a new episode in every row, and gives the observations."""

    @abstractmethod
    def simulate(self, actions: Any) -> tuple[Any, Tensor, Tensor, Tensor, Mapping]:
        """Like `step`, but a row that has ended shows its next episode. The flags are bool [envs]."""

    def reset(self, rows: Tensor, seeds: list[int] | None) -> tuple[Any, Any]:
        if seeds is None:  # A row that evaluation has cut short is still in its episode.
            self.partial = (self.partial | rows) & ~self.ended
            return self.observation, {}
        self.partial = torch.zeros_like(rows)
        self.spec = read_spaces(self.observation_space, self.action_space)
        with self.mode():
            self.observation = self.restart(seeds[0])
            if problem := misfit(self.spec.observation, self.observation, self.count):
                raise UserError(f"The simulator {problem}, or change its space.")
            if self.is_training and self.may_lose and self.clock is not None:
                # As rsl_rl does, so that a rollout holds every stage of an episode.
                self.clock.copy_(torch.rand(self.clock.shape, device=self.clock.device) * self.last_step)
                self.idle_step()  # The observations may show the clock.
        return self.observation, {}

    @property
    def clock(self) -> Tensor | None:
        """How many steps each row's episode has had."""
        return getattr(self.owner, "episode_length_buf", None) if self.step_limit else None

    @property
    def last_step(self) -> Tensor:
        return torch.as_tensor(self.owner.max_episode_length, device=self.device) - 1

    def idle_step(self) -> None:
        """A step that no run sees. Only the rows that it ends are then at the start of an episode."""
        spec = self.spec.action
        zeros = torch.from_numpy(spec.zeros(self.count)).to(self.device)
        self.observation, _, terminated, truncated, _ = self.simulate(ActionDecoder(spec, self.device)(zeros))
        self.partial = ~(terminated | truncated)

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, Any]:
        with self.mode():
            self.observation, reward, terminated, truncated, info = self.simulate(actions)
        if self.is_training:
            self.logged.add(info)
        self.ended = terminated | truncated
        # Only the rows that have ended are read, as the others may be left from an earlier step.
        final = next((info[key] for key in FINAL_KEYS if info.get(key) is not None), None)
        is_whole = final is not None and not misfit(self.spec.observation, final, self.count)
        self.lost = self.ended if self.may_lose and not is_whole else None
        last = self.observation
        if is_whole:
            paths = [part.path for part in self.spec.observation.parts]
            last = nest({x: where_rows(self.ended, value_at(final, x), value_at(last, x)) for x in paths})
        if isinstance(final_info := info.get("final_info"), Mapping):
            info = dict(info)
            for key in self.info_keys:
                if isinstance(value := final_info.get(key), Tensor):
                    info[key] = where_rows(self.ended, value, info.get(key, value))
        return last, reward, terminated, truncated, info
