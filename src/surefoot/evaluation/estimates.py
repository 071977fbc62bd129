"""What a set of episodes says of a policy, or of two that played the same ones."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Self

import numpy as np

from surefoot.collectors.episodes import Episode, mean_info, returns_of
from surefoot.math.intervals import mean_with_interval


@dataclass(frozen=True)
class Evaluation:
    """A policy's returns on whole episodes."""

    mean: float
    low: float | None
    high: float | None
    """`low` to `high` is Student's 95% interval for the mean. One episode gives none."""
    episodes: int
    mean_length: float
    capped: int
    """Episodes that were stopped at `max_steps`. They count with their return so far."""
    max_steps: int
    stochastic: bool
    """Whether the actions were sampled."""
    info: dict[str, float | None]
    """For each logged key, the mean of its last value in an episode."""
    info_intervals: dict[str, tuple[float, float] | None]
    """The 95% interval of each of those means."""
    info_sums: dict[str, tuple[float, float | None, float | None]]
    """For each logged key, the mean of its sum over an episode, then the ends of its interval."""
    returns: tuple[float, ...] = field(repr=False)

    @classmethod
    def of(
        cls, played: list[Episode], max_steps: int, stochastic: bool, keys: tuple[str, ...]
    ) -> Self:
        returns = returns_of(played)
        return cls(
            *mean_with_interval(returns),
            episodes=len(played),
            mean_length=fmean(each.length for each in played),
            capped=sum(each.abandoned for each in played),
            max_steps=max_steps,
            stochastic=stochastic,
            info=mean_info(played, keys),
            info_intervals={key: _info_interval(played, key) for key in keys},
            info_sums={
                key: mean_with_interval([each.info_sums[key] for each in played]) for key in keys
            },
            returns=tuple(returns),
        )


@dataclass(frozen=True)
class Comparison:
    """The first policy's return less the second's, on the same episodes."""

    mean: float
    low: float | None
    high: float | None
    """Student's 95% interval for the mean difference. Where it holds zero, either may be better."""
    episodes: int
    first: float
    second: float
    """The mean return of each."""
    differences: tuple[float, ...] = field(repr=False)

    @classmethod
    def of(cls, first: Sequence[float], second: Sequence[float]) -> Self:
        """Over the episodes that both have played."""
        count = min(len(first), len(second))
        differences = tuple(np.subtract(first[:count], second[:count]).tolist())
        means = fmean(first[:count]), fmean(second[:count])
        return cls(*mean_with_interval(differences), count, *means, differences)

    def is_above(self, margin: float = 0) -> bool:
        """Whether the first is ahead by more than the margin, and by more than chance."""
        return self.low is not None and self.low > 0 and self.mean > margin


def _info_interval(played: list[Episode], key: str) -> tuple[float, float] | None:
    values = [each.info[key] for each in played if key in each.info]
    _, low, high = mean_with_interval(values or [0])
    return None if low is None or high is None else (low, high)
