"""Numbers of any scale, as weights on bins."""

import math

import pytest
import torch

from sotarl.common.nn.two_hot import TwoHot, symexp, symlog

SIZES = [(65, 10), (255, 20), (3, 10)]
VALUES = torch.tensor([[-20_000], [-3.7], [-0.001], [0], [0.02], [1], [1000]])


def test_symexp_undoes_symlog():
    assert symlog(torch.tensor(1 - math.e)).item() == pytest.approx(-1)
    torch.testing.assert_close(symexp(symlog(VALUES)), VALUES)


@pytest.mark.parametrize(("count", "limit"), SIZES)
def test_a_value_is_the_mean_of_its_two_nearest_bins(count, limit):
    code = TwoHot(count, limit)
    bins, order = code.bins.sort()
    torch.testing.assert_close(
        bins, symexp(torch.linspace(-limit, limit, count, dtype=torch.float64)).float()
    )
    for value, weights in zip(VALUES, code.encode(VALUES)[:, order], strict=True):
        above = torch.searchsorted(bins, value).item()
        share = ((value - bins[above - 1]) / (bins[above] - bins[above - 1])).item()
        expected = torch.zeros(count)
        expected[above - 1 : above + 1] = torch.tensor([1 - share, share])
        torch.testing.assert_close(weights, expected)


@pytest.mark.parametrize(("count", "limit"), SIZES)
def test_a_value_on_a_bin_or_past_the_last_keeps_its_weight(count, limit):
    code = TwoHot(count, limit)
    assert torch.equal(code.encode(code.bins[:, None]), torch.eye(count))
    assert torch.equal(code.encode(torch.tensor([1e12])), code.encode(code.bins.max()[None]))


def test_huge_bins_do_not_drown_a_small_mean():
    code = TwoHot(255, 20)
    assert code.mean(torch.zeros(255)).item() == 0
    torch.testing.assert_close(code.mean((code.encode(VALUES) + 1e-6).log()), VALUES, rtol=1e-3, atol=1e-6)
