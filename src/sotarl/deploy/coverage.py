"""How often a policy does what the data never did in a similar state."""

import numpy as np
import torch

from sotarl.common.datasets.dataset import Dataset

CHECKED_STATES = 1_000
NEIGHBOURS = 20
# Neighbours are sought among at most this many rows, and this many of their values.
MAX_ROWS = 50_000
MAX_VALUES = 2**24
QUERIES_AT_ONCE = 100
# The root mean square difference, in half-ranges, up to which two continuous actions are alike.
ALIKE_WITHIN = 0.3


class Coverage:
    """Some of the dataset's observations, each with the actions that were logged at the nearest ones."""

    def __init__(self, dataset: Dataset) -> None:
        count = min(MAX_ROWS, max(NEIGHBOURS, MAX_VALUES // dataset.observation[0].size))
        rows = np.random.default_rng(0).permutation(len(dataset))[:count]
        observations = dataset.observation[rows]
        spec = dataset.spec.observation
        features = spec.state(observations) if spec.state_size else observations.reshape(len(rows), -1)
        spread = features.std(0)
        points = torch.from_numpy((features - features.mean(0)) / np.where(spread > 0, spread, 1)).float()
        nearest = [
            torch.cdist(queries, points).topk(min(NEIGHBOURS, len(rows)), largest=False).indices
            for queries in points[:CHECKED_STATES].split(QUERIES_AT_ONCE)
        ]
        self.observations = observations[:CHECKED_STATES]
        self.logged_actions = dataset.action[rows][torch.cat(nearest).numpy()]
        self.is_continuous = dataset.spec.action.kind == "continuous"

    def far_share(self, actions: np.ndarray) -> float:
        """The share of `observations` at which no neighbour's action is like the given one."""
        distances = np.sqrt(np.square(self.logged_actions - actions[:, None]).mean(-1))
        return float((distances.min(1) > (ALIKE_WITHIN if self.is_continuous else 0)).mean())
