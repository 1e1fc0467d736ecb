"""The seed of each episode, and the random generators that Gymnasium gives an env and its spaces."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sotarl.common.envs.spaces import ARRAY_SPACES, leaf_spaces

# Any large odd number spreads small seeds over PCG64's 128 bits.
SPREAD = 0x9E3779B97F4A7C15F39CC0605CEDC835


@dataclass(frozen=True)
class EnvSeeding:
    """What a set of envs is for. Envs that differ in seed or purpose share no random stream."""

    seed: int
    evaluation: bool = False
    # Episodes are truncated here, if nothing ends them sooner.
    step_limit: int | None = None

    def episode_seed(self, env: int, episode: int) -> int:
        entropy = np.random.SeedSequence([self.seed, int(self.evaluation), env, episode])
        return int(entropy.generate_state(1)[0] >> 1)  # Some simulators take only 31 bits.

    def constructor_seed(self, env: int) -> int:
        """For what an env draws from the global generators as it is built."""
        return self.episode_seed(env, 2**63)  # No episode has this number.


class SpaceGenerators:
    """Those behind `space.sample()`, which `reset(seed=...)` leaves unseeded."""

    def __init__(self, layers: list[Any]) -> None:
        spaces = [space for layer in layers for space in (layer.observation_space, layer.action_space)]
        leaves = [
            leaf for space in spaces for _, leaf in leaf_spaces(space) if isinstance(leaf, ARRAY_SPACES)
        ]
        found = dict.fromkeys(leaf.np_random.bit_generator for leaf in leaves)
        self.generators = [generator for generator in found if type(generator) is np.random.PCG64]

    def seed(self, seed: int) -> None:
        """`Space.seed` would build a new generator, which takes as long as a step of CartPole."""
        for index, generator in enumerate(self.generators):
            numbers: Any = {"state": (seed + 1 + (index << 32)) * SPREAD % 2**128, "inc": SPREAD}
            generator.state = {"bit_generator": "PCG64", "state": numbers, "has_uint32": 0, "uinteger": 0}


def has_unseeded_np_random(env: Any) -> bool:
    """Gymnasium makes `np_random` on its first use, with 128 bits from the operating system."""
    generator = vars(env).get("_np_random")  # The property would make one.
    if not isinstance(generator, np.random.Generator):
        return False
    entropy = getattr(generator.bit_generator.seed_seq, "entropy", None)
    return isinstance(entropy, int) and entropy >= 2**64
