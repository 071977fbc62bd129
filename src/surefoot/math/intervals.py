"""95% intervals: of a mean over episodes, and of an interquartile mean over seeds."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import scipy
from jaxtyping import Float


def mean_with_interval(values: Sequence[float]) -> tuple[float, float | None, float | None]:
    """The mean, and the ends of Student's interval if there are two values or more."""
    mean, count = float(np.mean(values)), len(values)
    if count < 2:
        return mean, None, None
    margin = float(scipy.special.stdtrit(count - 1, 0.975) * np.std(values, ddof=1) / count**0.5)
    return mean, mean - margin, mean + margin


def iqm_with_interval(values: Float[np.ndarray, "seed ..."]) -> tuple[np.ndarray, ...]:
    """The interquartile mean over seeds, which one failure does not move, with its bootstrap."""
    iqm = partial(scipy.stats.trim_mean, proportiontocut=0.25)
    if len(values) == 1:
        return values[0], values[0], values[0]
    found = scipy.stats.bootstrap(
        [values], iqm, n_resamples=2000, vectorized=True, method="percentile", rng=0
    )
    return iqm(values), *found.confidence_interval


@dataclass(frozen=True)
class AcrossSeeds:
    """The evaluated return over several seeds."""

    iqm: float
    """The interquartile mean."""
    low: float | None
    high: float | None
    """`low` to `high` is the 95% bootstrap interval of the `iqm`. One seed gives none."""
    returns: tuple[float, ...]
    """Each seed's mean."""

    @classmethod
    def of(cls, returns: Sequence[float]) -> Self:
        iqm, low, high = map(float, iqm_with_interval(np.array(returns)))
        if len(returns) == 1:
            return cls(iqm, None, None, tuple(returns))
        return cls(iqm, low, high, tuple(returns))
