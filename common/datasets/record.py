"""A small dataset of random actions, for runs that were given none."""

import zlib

import numpy as np

from sotarl.common.datasets.dataset import Dataset
from sotarl.common.envs.base import Envs, check_finite
from sotarl.common.spec import ActionSpec

LONGEST_EPISODE = 10_000  # For an env that has no time limit.


def random_action(spec: ActionSpec, generator: np.random.Generator) -> np.ndarray:
    """Uniform, in the agent's terms."""
    if spec.kind == "continuous":
        return generator.uniform(-1, 1, spec.size).astype(np.float32)
    return generator.integers(spec.counts)


def random_dataset(envs: Envs, steps: int) -> Dataset:
    """Whole episodes of the first of `envs`, until there are `steps` steps or more."""
    observation = envs.reset()
    generator = np.random.default_rng(zlib.crc32(observation.tobytes()))  # It follows from the envs' seed.
    rows: list[tuple] = []
    length = 0
    while length or len(rows) < max(steps, 1):
        action = np.stack([random_action(envs.spec.action, generator) for _ in range(envs.count)])
        step = envs.step(action)
        check_finite(envs.spec, step.next_observation, step.reward, f"at random step {len(rows) + 1}")
        length += 1
        done = step.done[0, 0] or length >= max(steps, LONGEST_EPISODE)
        outcome = step.next_observation[0], step.reward[0, 0], step.terminated[0, 0], done
        rows.append((observation[0], action[0], *outcome))
        observation = step.observation
        length = 0 if done else length
    seen, actions, following, reward, terminated, ended = map(np.array, zip(*rows, strict=True))
    return Dataset(envs.spec, seen, actions, following, reward, terminated, ended, np.ones_like(ended))
