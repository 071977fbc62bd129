"""Comparing runs: the interquartile mean, which one lucky or failed seed does not move."""

import numpy as np
from numpy.typing import NDArray

_RESAMPLES = 2000


def interquartile_mean(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Over the first axis, without its lowest and highest quarters, each rounded down."""
    cut = len(values) // 4
    return np.sort(values, axis=0)[cut : len(values) - cut].mean(0)


def with_interval(values: NDArray[np.float64]) -> tuple[NDArray[np.float64], ...]:
    """The interquartile mean, and the ends of its 95% percentile bootstrap interval."""
    draws = np.random.default_rng(0).integers(len(values), size=(_RESAMPLES, len(values)))
    means = [interquartile_mean(values[each]) for each in draws]
    return interquartile_mean(values), *np.percentile(means, [2.5, 97.5], axis=0)
