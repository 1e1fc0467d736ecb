"""Runs in d3rlpy's own venv. Each turn is a few updates, with none of the logging that `fit` adds."""

import sys

import d3rlpy
import numpy as np
import torch

from benchmarks.peers.stopwatch import wait_for_turn

HIDDEN = d3rlpy.models.VectorEncoderFactory([256, 256])
NORMALIZED_HIDDEN = d3rlpy.models.VectorEncoderFactory([256, 256], use_layer_norm=True)
SHARED = {
    "actor_encoder_factory": HIDDEN,
    "critic_encoder_factory": HIDDEN,
    "batch_size": 256,
    "n_critics": 2,
}
CONFIGS = {
    "iql": d3rlpy.algos.IQLConfig(**SHARED, value_encoder_factory=HIDDEN),
    "td3_bc": d3rlpy.algos.TD3PlusBCConfig(
        **SHARED, observation_scaler=d3rlpy.preprocessing.StandardObservationScaler()
    ),
    # At a rate of 0, it leaves out the Lagrange multiplier's update.
    "cql": d3rlpy.algos.CQLConfig(**SHARED, n_action_samples=10, alpha_learning_rate=0.0),
    "bc": d3rlpy.algos.BCConfig(encoder_factory=HIDDEN, batch_size=256),
    "rebrac": d3rlpy.algos.ReBRACConfig(**SHARED | {"critic_encoder_factory": NORMALIZED_HIDDEN}),
}


def build(name: str, dataset: d3rlpy.dataset.MDPDataset) -> d3rlpy.algos.QLearningAlgoBase:
    if name == "estimate":
        config = d3rlpy.ope.FQEConfig(encoder_factory=HIDDEN, batch_size=256, n_critics=1)
        algorithm = d3rlpy.ope.FQE(algo=build("bc", dataset), config=config, device="cpu")
    else:
        algorithm = CONFIGS[name].create(device="cpu")
    # Builds the networks and fits the scaler.
    algorithm.fit(dataset, 1, 1, logger_adapter=d3rlpy.logging.NoopAdapterFactory(), show_progress=False)
    return algorithm


def main(name: str, path: str, updates: int) -> None:
    torch.set_flush_denormal(True)  # As sotarl does.
    dataset = d3rlpy.dataset.MDPDataset(**np.load(path))
    algorithm = build(name, dataset)
    while wait_for_turn():
        for _ in range(updates):
            algorithm.update(dataset.sample_transition_batch(algorithm.batch_size))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
