"""Constraints, as penalties on the reward whose weights are steered until the limits hold.

An algorithm learns from r − Σ λ c, with a multiplier λ for each cost c. With e the cost's relative
excess over its limit and s the share of the budget, log λ = P e + I ∫ e ds. The first term damps
the cycles that the second would set off, since a policy follows λ only slowly.
"""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from surefoot.collectors.episodes import Episode
from surefoot.collectors.trajectory import Trajectory
from surefoot.errors import NonFiniteError, SettingError
from surefoot.math.arrays import LARGEST, array_module

_PROPORTIONAL, _INTEGRAL = 1.0, 20.0
# In rewards per cost. Below the first, λ changes by steps and not by factors, so it can reach zero.
_SMALL, _LARGE = 0.2, 1000.0
_MEMORY, _SLOW_MEMORY = 0.01, 0.02  # shares of the budget
_MIN_EPISODES = 4
_MARGIN = 0.01  # of the limit, so that chance alone does not leave half of all runs over it
_PATIENCE_EPISODES, _PATIENCE_STEPS = 10, 2000


@dataclass
class Multiplier:
    limit: float
    value: float = 0.0
    integral: float = 0.0
    """The value without its proportional term, over the rewards' size, so that it follows that."""
    cost: float = 0.0
    """The recent episodes' mean sum, and `episodes` is how many count."""
    episodes: float = 0.0
    reward_size: float = 0.0
    cost_size: float = 0.0
    """Recent sums of magnitudes over `steps`. They give λ its unit."""
    steps: float = 0.0
    was_given: bool = False

    def add_steps(self, rewards: Any, costs: Any, share: float) -> None:
        self.was_given |= not np.isnan(costs).all()
        kept = math.exp(-share / _SLOW_MEMORY)
        self.steps = kept * self.steps + len(rewards)
        self.reward_size = kept * self.reward_size + float(np.abs(rewards).sum())
        self.cost_size = kept * self.cost_size + float(np.nansum(np.abs(costs)))

    def add_episodes(self, sums: list[float], memory: float) -> None:
        self.episodes = self.episodes * math.exp(-len(sums) / memory) + len(sums)
        self.cost += (sum(sums) - len(sums) * self.cost) / self.episodes

    def steer(self, share: float) -> None:
        target = self.limit - _MARGIN * abs(self.limit)
        if not (self.episodes and self.cost_size and (size := abs(self.cost) + abs(target))):
            return
        excess, unit = 2 * (self.cost - target) / size, self.steps / self.cost_size

        def moved(value: float, exponent: float) -> float:
            small, most = _SMALL * unit, max(_LARGE * unit, value)
            return min(max((value + small) * math.exp(exponent) - small, 0), most)

        self.integral = moved(self.integral, _INTEGRAL * share * excess)
        reward = self.reward_size / self.steps or 1
        self.value = reward * moved(self.integral, _PROPORTIONAL * excess)


class Lagrangian:
    def __init__(self, limits: Mapping[str, float]) -> None:
        self._multipliers = {key: Multiplier(limit) for key, limit in limits.items()}

    @property
    def costs(self) -> dict[str, float]:
        return {key: each.cost for key, each in self._multipliers.items()}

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

    def follow(self, rows: Trajectory, episodes: list[Episode], budget: float) -> None:
        """`budget` is the run's steps in all."""
        share = min(float(rows.valid.sum()) / budget, 1 / _INTEGRAL)
        for key, each in self._multipliers.items():
            if np.isinf(costs := np.asarray(rows.info[key][rows.valid])).any():
                raise NonFiniteError(f"The env gave a cost info[{key!r}] that is not finite.")
            each.add_steps(rows.reward[rows.valid], costs, share)
            if episodes:
                fitting = _MEMORY * budget * len(episodes) / sum(one.length for one in episodes)
                sums = [one.info_sums[key] for one in episodes]
                each.add_episodes(sums, max(fitting, _MIN_EPISODES))
            each.steer(share)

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
        for key, each in self._multipliers.items():
            columns[f"cost/{key}"] = each.cost if each.episodes else None
            columns[f"multiplier/{key}"] = each.value
        return columns

    def snapshot(self) -> dict[str, Any]:
        return {key: asdict(each) for key, each in self._multipliers.items()}

    def restore(self, saved: Mapping[str, Any]) -> None:
        self._multipliers = {key: Multiplier(**each) for key, each in saved.items()}
