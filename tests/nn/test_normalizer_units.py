"""A column's unit makes no difference to what the networks see."""

import numpy as np
import pytest
import torch

from sotarl.common.nn.normalizer import RunningMoments
from sotarl.common.storage import migrations

# The second column has a large offset, and the third never varies.
VALUES = np.random.default_rng(0).normal(size=(50, 3)) * [1, 1, 0] + [0, 1000, 2]


def standardized(values, as_input):
    moments = RunningMoments(3, least_spread=1e-3)
    for rows in np.split(np.float32(values), 5):
        moments.observe(as_input(rows))
    return moments.standardize(torch.tensor(values, dtype=torch.float32))


@pytest.mark.parametrize("as_input", [np.asarray, torch.from_numpy])
@pytest.mark.parametrize("unit", [1e-12, 1e-6, 1, 1e9])
def test_any_unit_gives_standard_scores(unit, as_input):
    expected = (VALUES - VALUES.mean(0)) / [*VALUES.std(0)[:2], 1]
    np.testing.assert_allclose(standardized(unit * VALUES, as_input), expected, atol=1e-3)


@pytest.mark.parametrize("had_floor", [False, True])
def test_stored_statistics_keep_their_scale_as_training_goes_on(had_floor):
    saved, loaded = RunningMoments(3), RunningMoments(3)
    saved.observe(1e-6 * VALUES)
    stored = saved.state_dict(prefix="states.")
    if had_floor:
        saved.gain.copy_((saved.variance + 1e-8).rsqrt())
        del stored["states.has_floor"]
        stored = migrations.tensor_file({"weights": stored, "config": {"network": {}}})["weights"]
    torch.nn.ModuleDict({"states": loaded}).load_state_dict(stored)
    loaded.observe(1e-6 * VALUES)
    torch.testing.assert_close(loaded.gain, saved.gain)
