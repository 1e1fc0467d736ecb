"""Who acts while a dataset is recorded. Each gives actions that are ready for `env.step`."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from sotarl.common.datasets.record import random_action
from sotarl.common.errors import UserError
from sotarl.common.spec import ActionSpec


class Behaviour(Protocol):
    def reset(self) -> None: ...

    def __call__(self, observation: Any, reward: float = 0.0) -> Any: ...


@dataclass
class Uniform:
    spec: ActionSpec
    generator: np.random.Generator

    def reset(self) -> None:
        """It has no memory."""

    def __call__(self, observation: Any, reward: float = 0.0) -> Any:
        return self.spec.decode(random_action(self.spec, self.generator))


class Noisy:
    """`noise` is a standard deviation in half-ranges or, for discrete actions, the chance of a random one."""

    def __init__(self, policy: Behaviour, noise: float, uniform: Uniform) -> None:
        self.policy = policy
        self.noise = noise
        self.uniform = uniform
        spec = uniform.spec
        if spec.kind != "continuous" and noise > 1:
            raise UserError(f"For discrete actions --noise is a chance, not {noise}. Give one from 0 to 1.")
        self.low = np.reshape(spec.low, spec.shape)
        self.high = np.reshape(spec.high, spec.shape)
        self.scale = noise * np.where(np.isfinite(self.high - self.low), (self.high - self.low) / 2, 1)

    def reset(self) -> None:
        self.policy.reset()

    def __call__(self, observation: Any, reward: float = 0.0) -> Any:
        action = self.policy(observation, reward=reward)
        spec = self.uniform.spec
        generator = self.uniform.generator
        if spec.kind != "continuous":
            return self.uniform(observation) if generator.random() < self.noise else action
        return np.clip(generator.normal(action, self.scale), self.low, self.high).astype(spec.dtype)
