"""A small dataset of random actions, for runs that were given none."""

import numpy as np

from sotarl.common.datasets.dataset import Dataset
from sotarl.common.envs.base import Envs
from sotarl.common.spec import ActionSpec

# An env with no limit of its own is cut off after this many steps, or as many as were asked for.
MIN_CUTOFF = 1000


def random_action(spec: ActionSpec, generator: np.random.Generator) -> np.ndarray:
    """Uniform, in the agent's terms."""
    if spec.kind == "continuous":
        return generator.uniform(-1, 1, spec.size).astype(np.float32)
    return generator.integers(spec.counts)


def random_dataset(envs: Envs, steps: int) -> Dataset:
    """Whole episodes of the first of `envs`, until there are `steps` steps or more."""
    observation = envs.reset()
    # The first observation follows from the envs' seed, but may not differ between seeds.
    generator = np.random.default_rng([0, getattr(getattr(envs, "role", None), "seed", 0)])
    rows, length = [], 0
    while length or len(rows) < max(steps, 1):
        action = np.stack([random_action(envs.spec.action, generator) for _ in range(envs.count)])
        step = envs.step(action)
        length += 1
        done = step.done[0, 0] or length >= max(steps, MIN_CUTOFF)
        rows.append(
            (
                observation[0],
                action[0],
                step.next_observation[0],
                step.reward[0, 0],
                step.terminated[0, 0],
                done,
            )
        )
        observation, length = step.observation, 0 if done else length
    columns = [np.array(column) for column in zip(*rows, strict=True)]
    return Dataset(envs.spec, *columns, np.ones(len(rows), bool))
