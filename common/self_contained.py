"""`env.self_contained`: a policy that repeats its actions and stacks its frames itself."""

import contextlib
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from sotarl.common.agent import Agent, Metrics
from sotarl.common.carries import ActionQueue, History
from sotarl.common.spec import ObservationSpec, Part, Spec

# A Lehmer generator, small enough to be exact in float32.
MODULUS, MULTIPLIER = 2039, 495


class SelfContained(Agent):
    """`inner`, for the env with no frame skip and no frame stack.

    With `own_noise` it samples, and draws from the carry's last value: an export has no other generator.
    """

    policy_modules = ("inner",)
    takes_teacher = True

    def __init__(self, inner: Agent, own_noise: bool = False) -> None:
        env = inner.cfg.env
        repeats, depth = env.frame_skip or 1, env.stacked_frames
        keys: dict[str, Any] = {"normalize_observation": False}  # `inner` does that, to the whole stack.
        keys |= {key: 1 for key, count in (("frame_skip", repeats), ("frame_stack", depth)) if count > 1}
        steps = {"max_test_steps": inner.cfg.logger.max_test_steps * repeats}
        sections = {"env": env.with_keys(keys), "logger": inner.cfg.logger.model_copy(update=steps)}
        super().__init__(inner.cfg.model_copy(update=sections), _one_frame(inner.spec, depth))
        self.inner = inner
        self.own_noise = own_noise
        self.part_sizes = [part.size for part in self.spec.observation.ordered_parts]
        self.history = History(depth, [sum(self.part_sizes)])
        blank = torch.from_numpy(self.spec.action.zeros(1))
        self.queue = ActionQueue(repeats, blank.shape[1], blank.dtype)
        self.eval()
        # The carry sums the rewards between two decisions, as the frame skip did in training.
        sums_reward = repeats > 1 and _reads_reward(inner)
        sizes = self.queue.size, sums_reward, self.history.size, inner.carry_size, own_noise
        self.carry_sizes = [int(size) for size in sizes]
        self.carry_size = sum(self.carry_sizes)

    @classmethod
    def check_actions(cls, cfg: Any, spec: Spec) -> None:
        """`inner` has done that."""

    def update(self, batch: Any) -> Metrics:
        raise NotImplementedError("A saved policy does not train.")

    def recur(
        self, observation: Tensor, reward: Tensor, carry: Tensor, exploring: bool
    ) -> tuple[Tensor, Tensor]:
        queue, paid, frames, memory, seed = carry.split(self.carry_sizes, 1)
        rest = carry[:, self.queue.size + paid.shape[1] :]
        if paid.shape[1]:
            reward = reward + paid
            paid = torch.where(self.queue.is_empty(queue), 0, reward)
        plan = None
        if self.queue.needs_plan(queue):
            stack, frames = self._stacked(observation, frames)
            with _Noise(seed) if self.own_noise else contextlib.nullcontext():
                if exploring or self.own_noise:
                    action, memory = self.inner.recur_sampled(stack, reward, memory)
                else:
                    action, memory = self.inner.recur(stack, reward, memory, False)
            plan = action.unsqueeze(1).repeat(1, self.queue.length, 1)
            moved = torch.cat([frames, memory, _times(seed, MULTIPLIER) - 1 if self.own_noise else seed], 1)
            # Between its decisions, `inner` saw nothing in training.
            is_held = self.queue.size and rest.shape[1]
            rest = torch.where(self.queue.is_empty(queue), moved, rest) if is_held else moved
        action, queue = self.queue.step(plan, queue)
        return action, torch.cat([queue, paid, rest], 1)

    def _stacked(self, observation: Tensor, frames: Tensor) -> tuple[Tensor, Tensor]:
        """What `inner` reads, where each part's frames are together, and the next frames."""
        spec = self.inner.spec.observation
        history, frames = self.history.step(observation.flatten(1)[:, : sum(self.part_sizes)], frames)
        flat = torch.cat([part.flatten(1) for part in history.split(self.part_sizes, 2)], 1)
        state = flat[:, : spec.state_size] if spec.state_size else None
        images = None
        if spec.image_shape:
            images = flat[:, spec.state_size :].to(torch.uint8).reshape(-1, *spec.image_shape)
        return self.inner.normalizer.from_parts(state, images, spec.legal_actions(observation)), frames


class _Noise(TorchFunctionMode):
    """Makes `torch.rand` and `torch.randn` functions of `seed` [B, 1]."""

    def __init__(self, seed: Tensor) -> None:
        super().__init__()
        self.seed = seed
        self.random = np.random.default_rng(0)

    def __torch_function__(self, function: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        if function not in (torch.rand, torch.randn) or len(args) != 1 or len(args[0]) != 2:
            return function(*args, **kwargs or {})
        factors = self.random.integers(1, MODULUS, args[0][1]).tolist()
        uniform = _times(self.seed, torch.tensor(factors, dtype=torch.float32)) / MODULUS
        # Tukey's approximation of the normal distribution.
        return uniform if function is torch.rand else 4.91 * (uniform**0.14 - (1 - uniform) ** 0.14)


def _reads_reward(agent: Agent) -> bool:
    """Whether a reward that is NaN shows in the action or the carry, as in DT's return to go."""
    if not agent.carry_size:
        return False
    observation = torch.from_numpy(agent.spec.observation.zeros(1))
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        results = agent.step(observation, torch.full((1, 1), torch.nan), agent.first_carry(1))
    return any(result.isnan().any() for result in results)


def _times(seed: Tensor, factor: Any) -> Tensor:
    """The generator's state is `seed + 1`, as a carry starts at 0."""
    product = (seed + 1) * factor
    return product - MODULUS * (product / MODULUS).floor()


def _one_frame(spec: Spec, depth: int) -> Spec:
    """The inverse of `Spec.stacked`."""

    def frame_of(part: Part) -> Part:
        lists = {name: getattr(part, name) for name in ("counts", "starts", "low", "high")}
        first = {name: values[: math.ceil(len(values) / depth)] for name, values in lists.items()}
        return part.model_copy(update=first | {"shape": part.shape[1:]})

    if depth == 1:
        return spec
    stack = spec.observation
    frame = ObservationSpec(parts=tuple(map(frame_of, stack.parts)), left_out=stack.left_out, mask=stack.mask)
    return Spec(observation=frame, action=spec.action)
