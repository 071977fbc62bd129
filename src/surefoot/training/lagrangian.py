"""Constraints, as penalties on the reward whose weights are steered until the limits hold.

An algorithm learns from r − Σ λ c, with a multiplier λ for each cost c. With e the cost's relative
excess over its limit and s the share of the budget, log λ = P e + I ∫ e ds. The first term
damps the cycles that the second would set off, since a policy follows λ only slowly.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from surefoot.collectors.episodes import Episode
from surefoot.collectors.trajectory import Trajectory
from surefoot.errors import NonFiniteError, SettingError
from surefoot.math.arrays import LARGEST, array_module

_PROPORTIONAL, _INTEGRAL = 3.0, 25.0
# A sudden, heavy penalty would cost a policy its skill.
_MOST_PROPORTIONAL, _MOST_INTEGRATED = 0.25, 0.6
# In rewards per cost. Below the first, λ changes by steps and not by factors, so it can reach zero.
_SMALL, _LARGE = 0.2, 1000.0
_RATE_MEMORY, _LENGTH_MEMORIES = 0.02, (0.015, 0.1)  # as shares of the budget
_RATE_ERROR = 0.05
_SETTLING, _SLOWEST = 0.4, 0.07
_UNCONSTRAINED = 0.2  # of the schedule; a policy that has no skill yet would only learn to idle
_VANISHED = 0.05  # of a cost's peak; under a limit of zero, λ would otherwise rise for ever
_MARGIN = 0.01  # of the limit, so that chance alone does not leave half of all runs over it
_PATIENCE_EPISODES, _PATIENCE_STEPS = 10, 2000


def _clipped(value: float, most: float) -> float:
    return min(max(value, -most), most)


class RecentMean(NamedTuple):
    """An exponential average whose memory is as short as its noise allows."""

    samples: float = 0.0
    mean: float = 0.0
    variance: float = 0.0

    def add(self, value: float, error: float, longest: float) -> Self:
        """Its standard error is kept near `error` times the mean, by up to `longest` values."""
        allowed = (error * self.mean) ** 2
        memory = max(min(self.variance / allowed / 2, longest) if allowed else longest, 1)
        samples, miss = self.samples + 1, value - self.mean
        slow = 1 / min(samples, max(longest, 1))
        variance = self.variance + slow * (miss**2 - self.variance) if self.samples else 0
        return type(self)(samples, self.mean + miss / min(samples, memory), variance)


class EpisodeLength(NamedTuple):
    """A long average, which is kept within chance of a short one so that it follows a change."""

    mean: float = 0.0
    short: Any = (0.0, 0.0, 0.0)
    """Decayed sums of 1, of the length and of its square."""
    weight: float = 0.0
    """Of the long average."""

    def add(self, length: int, budget: float) -> Self:
        short, long = (math.exp(-length / (each * budget)) for each in _LENGTH_MEMORIES)
        sums = [max(short, 0.5) * total + length**power for power, total in enumerate(self.short)]
        recent, weight = sums[1] / sums[0], long * self.weight + 1
        error = math.sqrt(max(sums[2] / sums[0] - recent**2, 0) / sums[0])
        mean = self.mean + (length - self.mean) / weight
        return type(self)(min(max(mean, recent - error), recent + error), sums, weight)


class Multiplier(NamedTuple):
    value: float = 0.0
    integral: float = 0.0
    """The value without its proportional term, over `reward_unit`."""
    reward_unit: float = 0.0
    """The least `reward_size` so far. If it could rise, a costly λ would feed its own growth."""
    rate: RecentMean = RecentMean()
    """Of the cost in a step. It shows a change long before whole episodes would."""
    reward_size: float = 0.0
    cost_size: float = 0.0
    """The recent mean magnitudes in a step, which give λ its unit."""
    peak_cost_size: float = 0.0
    was_given: bool = False
    was_positive: bool = False

    def add(self, rewards: Any, costs: Any, share: float) -> Self:
        was_given, costs = self.was_given or not np.isnan(costs).all(), np.nan_to_num(costs)
        rate = self.rate.add(float(costs.mean()), _RATE_ERROR, _RATE_MEMORY / share)
        new = min(max(share / _RATE_MEMORY, 1 / rate.samples), 1)
        cost_size = (1 - new) * self.cost_size + new * float(np.abs(costs).mean())
        peak = max(self.peak_cost_size, cost_size)
        return self._replace(
            rate=rate,
            reward_size=(1 - new) * self.reward_size + new * float(np.abs(rewards).mean()),
            cost_size=cost_size,
            peak_cost_size=peak,
            was_given=was_given,
        )

    def steered(self, limit: float, length: float, share: float) -> Self:
        """`length` is an episode's."""
        cost, target = self.rate.mean * length, limit - _MARGIN * abs(limit)
        if not (self.cost_size and length):
            return self
        # The slower average sets the scale, or noise in the faster one would bias the integral.
        size = self.cost_size if target else max(self.cost_size, _VANISHED * self.peak_cost_size)
        excess = 2 * (cost - target) / (size * length + abs(target))
        unit = 1 / max(size, abs(target) / length)

        def moved(value: float, exponent: float) -> float:
            small, most = _SMALL * unit, max(_LARGE * unit, value)
            return min(max((value + small) * math.exp(exponent) - small, 0), most)

        rate = min(_INTEGRAL * share, 1)
        integral = moved(self.integral, rate * _clipped(excess, _MOST_INTEGRATED))
        reward = min(filter(None, (self.reward_unit, self.reward_size)), default=0)
        damping = _PROPORTIONAL * _clipped(excess, _MOST_PROPORTIONAL)
        value = (reward or 1) * moved(integral, damping)
        steered = self._replace(value=value, integral=integral, reward_unit=reward)
        return steered._replace(was_positive=self.was_positive or value > 0)


class Lagrangian:
    def __init__(self, limits: Mapping[str, float]) -> None:
        self._limits, self._length = limits, EpisodeLength()
        self._multipliers = dict.fromkeys(limits, Multiplier())

    @property
    def costs(self) -> dict[str, float]:
        """Each one's recent sum in an episode."""
        return {key: each.rate.mean * self._length.mean for key, each in self._multipliers.items()}

    def actor_share(self, spent: float) -> float:
        """How much of its step the actor takes. At a limit it is drawn both ways, and would swing
        from side to side if it moved faster than its cost can be measured."""
        if not any(each.was_positive for each in self._multipliers.values()):
            return 1
        return min(max((1 - spent) / _SETTLING, _SLOWEST), 1) ** 1.5

    def penalized(self, rows: Trajectory) -> Trajectory:
        if not self._multipliers:
            return rows
        xp = array_module(rows.reward)
        with np.errstate(over="ignore", invalid="ignore"):  # an infinity is about to be reported
            penalty = sum(
                each.value * xp.nan_to_num(rows.info[key])
                for key, each in self._multipliers.items()
            )
        reward = xp.where(rows.valid, rows.reward - penalty, 0).clip(-LARGEST, LARGEST)
        return rows._replace(reward=reward.astype(rows.reward.dtype))

    def follow(
        self, rows: Trajectory, episodes: list[Episode], budget: float, spent: float
    ) -> None:
        """`budget` is the run's steps in all, and `spent` the share of its schedule."""
        for episode in episodes:
            self._length = self._length.add(episode.length, budget)
        if not (share := float(rows.valid.sum()) / budget):
            return
        for key, each in self._multipliers.items():
            if np.isinf(costs := np.asarray(rows.info[key][rows.valid], float)).any():
                raise NonFiniteError(f"The env gave a cost info[{key!r}] that is not finite.")
            added = each.add(rows.reward[rows.valid], costs, share)
            if spent >= _UNCONSTRAINED:
                added = added.steered(self._limits[key], self._length.mean, share)
            self._multipliers[key] = added

    def require_costs(self, episodes: int, steps: int, is_last: bool) -> None:
        is_late = is_last or (episodes >= _PATIENCE_EPISODES and steps >= _PATIENCE_STEPS)
        for key, each in self._multipliers.items():
            if is_late and not each.was_given:
                raise SettingError(
                    f"constraints: the env's info had no {key!r} in {steps:,} steps. Check the "
                    "name. If the cost is rare, give it as 0 on the other steps."
                )

    def columns(self) -> dict[str, float | None]:
        columns: dict[str, float | None] = {}
        for key, cost in self.costs.items():
            columns[f"cost/{key}"] = cost if self._length.mean else None
            columns[f"multiplier/{key}"] = self._multipliers[key].value
        return columns

    def snapshot(self) -> dict[str, Any]:
        return {"length": self._length, "multipliers": self._multipliers}

    def restore(self, saved: Mapping[str, Any]) -> None:
        self._length = EpisodeLength(*saved["length"])
        for key, fields in saved["multipliers"].items():
            found = Multiplier(*fields)
            self._multipliers[key] = found._replace(rate=RecentMean(*found.rate))
