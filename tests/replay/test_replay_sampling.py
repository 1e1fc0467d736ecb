"""Each way of sampling draws the right rows, at the right rates."""

import itertools

import pytest
import torch
from replay_model import drawn, episodes, numbered

from sotarl.common.errors import UserError
from sotarl.common.replay import ReplayBuffer
from sotarl.common.replay.rng import MODULUS, RandomStream


def filled(size, count, **options):
    buffer = ReplayBuffer(size, **{"seed": 0, **options})
    buffer.extend(numbered(0, count))
    return buffer


def frequencies(buffer, count=40_000):
    return torch.bincount(buffer.sample(count)["number"]) / count


def assert_evenly_spread(cells, count):
    """A two-sided chi-squared test at five standard deviations."""
    expected = len(cells) / count
    statistic = ((torch.bincount(cells, minlength=count) - expected) ** 2 / expected).sum()
    assert abs(statistic - (count - 1)) < 5 * (2 * count) ** 0.5


@pytest.mark.parametrize("rows", [30, 32])
def test_uniform_draws_are_independent_within_and_between_batches(rows):
    buffer = filled(rows, rows, batch_size=256)
    draws = torch.stack([batch["number"] for batch in itertools.islice(buffer, 400)])
    assert_evenly_spread((draws[:, 0::2] * rows + draws[:, 1::2]).flatten(), rows**2)
    assert_evenly_spread((draws[0::2] * rows + draws[1::2]).flatten(), rows**2)


def test_the_stream_follows_its_seed_and_leaves_torchs_alone():
    state = torch.get_rng_state()
    first, same, other = (filled(100, 100, seed=seed).sample(64)["number"] for seed in (1, 1, 2))
    assert torch.equal(first, same)
    assert not torch.equal(first, other)
    assert torch.equal(state, torch.get_rng_state())


def test_a_new_row_gets_the_largest_priority_with_the_exponent_applied_once():
    buffer = filled(10, 1, prioritized=True, alpha=0.5)
    buffer.update_priority(torch.tensor([0]), torch.tensor([100.0]))
    buffer.extend(numbered(1, 1))
    assert frequencies(buffer).tolist() == pytest.approx([0.5, 0.5], abs=0.01)


@pytest.mark.parametrize(
    ("alpha", "expected"), [(0, [1 / 3] * 3), (0.5, [0, 0.25, 0.75]), (1, [0, 0.1, 0.9])]
)
def test_rows_are_drawn_by_priority_to_the_exponent(alpha, expected):
    buffer = filled(10, 3, prioritized=True, alpha=alpha)
    buffer.update_priority(torch.arange(3), torch.tensor([[0.0], [-1.0], [9.0]]))
    assert frequencies(buffer).tolist() == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("size", [500, 5000, 100_000])
@pytest.mark.parametrize(("fraction", "row"), [(1.0, 99), (1 / MODULUS, 0)])
def test_a_draw_at_either_end_of_the_mass_is_a_filled_row(monkeypatch, size, fraction, row):
    buffer = filled(size, 100, prioritized=True)
    monkeypatch.setattr(
        RandomStream, "fractions", lambda _, count: torch.ones(count).double().numpy() * fraction
    )
    for seed in range(20):
        priorities = 10 ** (6 * torch.rand(100, generator=torch.Generator().manual_seed(seed)) - 3)
        buffer.update_priority(torch.arange(100), priorities)
        batch = buffer.sample(1)
        assert batch["number"].item() == batch["index"].item() == row
        assert 0 < batch["priority_weight"].item() <= 1


@pytest.mark.parametrize("size", [10, 100_000])
def test_the_least_likely_row_keeps_its_share_at_the_start_of_the_tree(size):
    buffer = filled(size, 2, prioritized=True, alpha=1)
    for priority in torch.linspace(0.5, 0.9, 20).double():
        buffer.update_priority(torch.arange(2), torch.stack([priority, 3 * priority]))
        assert frequencies(buffer, 4000).tolist() == pytest.approx([0.25, 0.75], abs=0.03)


def test_annealing_beta_in_place_changes_the_weights():
    buffer = filled(2, 2, prioritized=True, alpha=1)
    buffer.update_priority(torch.arange(2), torch.tensor([1.0, 4.0]))
    for beta, weight in [(0, 1), (0.5, 0.5), (1, 0.25)]:
        buffer.beta.fill_(beta)
        batch = buffer.sample(50)
        torch.testing.assert_close(batch["priority_weight"], torch.tensor([1.0, weight])[batch["index"]])


def test_non_finite_priorities_and_unfilled_slots_are_ignored():
    buffer = filled(10, 3, prioritized=True, alpha=1)
    buffer.update_priority(torch.tensor([0, 1, 2, 7]), torch.tensor([torch.nan, torch.inf, 2.0, 50.0]))
    buffer.extend(numbered(3, 1))
    assert frequencies(buffer).tolist() == pytest.approx([1 / 6, 1 / 6, 1 / 3, 1 / 3], abs=0.01)


@pytest.mark.parametrize(
    ("prioritized", "index", "named"),
    [
        (False, [0], "prioritized=True"),
        (True, [0, 1], "one priority"),
        (True, [-1], "outside"),
        (True, [4], "outside"),
    ],
)
def test_a_bad_priority_update_is_refused(prioritized, index, named):
    with pytest.raises(UserError, match=named):
        filled(4, 4, prioritized=prioritized).update_priority(torch.tensor(index), torch.ones(1))


def slices(buffer):
    return set(map(tuple, buffer.sample(500)["number"].tolist()))


def test_no_slice_spans_episodes_or_the_write_cursor():
    buffer = ReplayBuffer(10, seed=0, slice_length=4)
    rows = episodes([7, 7, 7, 7])[0]
    buffer.extend(rows[:3])
    for written in range(4, 29):
        buffer.extend(rows[written - 1 : written])
        starts = [start for start in range(max(written - 10, 0), written - 3) if start % 7 <= 3]
        assert slices(buffer) == {tuple(range(start, start + 4)) for start in starts}


def test_no_slice_spans_envs_and_every_start_is_equally_likely():
    buffer = ReplayBuffer(16, seed=0, num_envs=2, slice_length=3)
    buffer.extend(episodes([1, 3, 4], [4, 1, 3]))
    starts = [1, 4, 5, 1000, 1001, 1005]
    assert slices(buffer) == {(start, start + 1, start + 2) for start in starts}
    counts = buffer.sample(30_000)["number"][:, 0].unique(return_counts=True)[1]
    assert (counts / 30_000).tolist() == pytest.approx([1 / 6] * 6, abs=0.01)


def test_a_slice_takes_the_largest_priority_of_its_steps():
    buffer = ReplayBuffer(4, seed=0, slice_length=2, prioritized=True, alpha=1)
    buffer.extend(episodes([2, 2]))
    batch = buffer.sample(20)
    buffer.update_priority(batch["index"], batch["number"].float())
    assert (buffer.sample(20_000)["number"][:, 0] == 2).float().mean() == pytest.approx(0.75, abs=0.01)


def test_no_nan_crosses_an_episodes_end_in_an_n_step_reward():
    rows = episodes([2, 2])
    rows["next", "reward"][0, 2:] = torch.nan
    buffer = ReplayBuffer(4, 4, n_step=3, gamma=0.5, replacement=False)
    buffer.extend(rows)
    batch = buffer.sample()
    assert batch["next", "reward"][batch["number"].argsort()][:2].tolist() == [[1.5], [1.0]]


def test_iterating_without_replacement_gives_every_row_once_in_a_new_order():
    buffer = filled(50, 70, batch_size=16, replacement=False)
    buffer.sample()
    first, second = ([batch["number"].tolist() for batch in buffer] for _ in range(2))
    assert [len(batch) for batch in first] == [16, 16, 16, 2]
    assert sorted(itertools.chain(*first)) == sorted(itertools.chain(*second)) == list(range(20, 70))
    assert first != second


def test_sampling_without_replacement_reshuffles_when_rows_run_out_or_change():
    buffer = filled(20, 10, batch_size=5, replacement=False)
    for _ in range(3):
        assert len(drawn(buffer, 5) | drawn(buffer, 5)) == 10
    buffer.sample()
    buffer.extend(numbered(10, 5))
    assert drawn(buffer, 5) | drawn(buffer, 5) | drawn(buffer, 5) == set(range(15))
    with pytest.raises(UserError, match="too few rows"):
        buffer.sample(16)


def test_a_shuffle_favours_no_pair_of_neighbours():
    buffer = filled(8, 8, batch_size=8, replacement=False)
    pairs = torch.stack([buffer.sample()["number"][:2] for _ in range(1500)])
    assert_evenly_spread(pairs[:, 0] * 7 + (pairs[:, 1] - pairs[:, 0] - 1) % 8, 56)
