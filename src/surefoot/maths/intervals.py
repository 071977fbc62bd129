"""Comparing runs: the interquartile mean, which one lucky or failed seed does not move."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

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
    means = interquartile_mean(values[draws.T])
    return interquartile_mean(values), *np.percentile(means, [2.5, 97.5], axis=0)


@dataclass(frozen=True)
class AcrossSeeds:
    iqm: float
    low: float | None
    high: float | None
    """`low` to `high` is the 95% bootstrap interval of the `iqm`. One seed gives none."""
    returns: tuple[float, ...]
    """Each seed's mean."""

    @classmethod
    def of(cls, returns: Sequence[float]) -> Self:
        iqm, low, high = map(float, with_interval(np.array(returns)))
        if len(returns) == 1:
            return cls(iqm, None, None, tuple(returns))
        return cls(iqm, low, high, tuple(returns))
