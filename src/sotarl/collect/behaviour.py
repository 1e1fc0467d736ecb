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
class RandomActions:
    spec: ActionSpec
    generator: np.random.Generator

    def reset(self) -> None:
        """It has no memory."""

    def __call__(self, observation: Any, reward: float = 0.0) -> Any:
        return self.spec.decode(random_action(self.spec, self.generator))


class NoisyPolicy:
    """`noise` is a standard deviation in half-ranges or, for discrete actions, the chance of a random one."""

    def __init__(
        self, policy: Behaviour, noise: float, spec: ActionSpec, generator: np.random.Generator
    ) -> None:
        if spec.kind != "continuous" and noise > 1:
            raise UserError(f"For discrete actions --noise is a chance, not {noise}. Give one from 0 to 1.")
        self.policy = policy
        self.noise = noise
        self.spec = spec
        self.generator = generator

    def reset(self) -> None:
        self.policy.reset()

    def __call__(self, observation: Any, reward: float = 0.0) -> Any:
        action = self.policy(observation, reward=reward)
        if self.spec.kind == "continuous":
            return self._with_gaussian_noise(action)
        if self.generator.random() < self.noise:
            return self.spec.decode(random_action(self.spec, self.generator))
        return action

    def _with_gaussian_noise(self, action: Any) -> Any:
        _, half_range, low, high = self.spec.affine
        values = np.clip(self.generator.normal(self.spec.flatten(action), self.noise * half_range), low, high)
        if self.spec.parts:
            return self.spec.unflatten(values)
        return values.astype(self.spec.dtype).reshape(self.spec.shape)
