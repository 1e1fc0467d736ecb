"""Means and interquartile means over seeds, with percentile-bootstrap intervals."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

TRIMMED_SHARE = {"mean": 0.0, "iqm": 0.25}  # Of the seeds, at each end, rounded down.
BLOCK = 1000  # Resamples drawn at once, which bounds the memory.
MAX_CURVE_POINTS = 200


class Estimate(NamedTuple):
    """Numbers, or arrays along a curve. One seed has no interval: its ends are None."""

    value: Any
    low: Any
    high: Any


def estimate(values: ArrayLike, statistic: str, resamples: int = 10_000) -> Estimate:
    """Over the first axis, with a 95% interval that is the same at every call."""
    ranked = np.sort(np.asarray(values, dtype=float), axis=0)
    count = len(ranked)
    cut = int(TRIMMED_SHARE[statistic] * count)
    value = ranked[cut : count - cut].mean(axis=0)
    if count == 1 or not resamples:
        return Estimate(value, None, None)
    # A resample is how often it draws each rank. Either statistic is then a weighted sum of the ranked
    # values, so a whole curve takes one matrix product and no more sorting.
    rng = np.random.default_rng(0)
    blocks = []
    for _ in range(resamples // BLOCK):
        draws = rng.multinomial(count, np.full(count, 1 / count), size=BLOCK)
        kept = np.diff(draws.cumsum(axis=1).clip(cut, count - cut), axis=1, prepend=cut)
        blocks.append(kept / (count - 2 * cut) @ (ranked - value))  # Centred: equal values give exactly 0.
    low, high = value + np.percentile(np.concatenate(blocks), [2.5, 97.5], axis=0)
    return Estimate(value, low, high)


def align(curves: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    """The x values that every curve spans, and each curve interpolated there. None is extrapolated."""
    start = max(x[0] for x, _ in curves)
    end = min(x[-1] for x, _ in curves)
    grid = np.unique(np.concatenate([x for x, _ in curves]))
    grid = grid[(grid >= start) & (grid <= end)]
    if len(grid) > MAX_CURVE_POINTS:
        grid = grid[np.linspace(0, len(grid) - 1, MAX_CURVE_POINTS).round().astype(int)]
    return grid, np.array([np.interp(grid, x, y) for x, y in curves])
