"""Comparing runs by the interquartile mean, which one lucky or failed seed does not move."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import scipy
from jaxtyping import Float


def iqm_with_interval(values: Float[np.ndarray, "seed ..."]) -> tuple[np.ndarray, ...]:
    """The interquartile mean over seeds, and the ends of its 95% percentile bootstrap interval."""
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
