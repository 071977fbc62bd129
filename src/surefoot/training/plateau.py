"""`steps="auto"`: a budget that recedes until the training return stops rising."""

import math
import operator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from surefoot.algorithms import defaults

# Schedules wait here, since a return that rose only as the noise fell would look like learning.
_HELD_SHARE = 0.45
_ANNEALING = 0.25  # of the steps before it
_SPACING = 1.01  # between totals, so that their number grows as the logarithm of the steps
_WINDOWS = 10
_PATIENCE, _UNEVEN_PATIENCE = 3, 5  # windows without a gain
_MIN_EPISODES = 4  # in a window
_GAIN, _UNEVEN = 0.02, 0.12  # of the range of returns
_LEARNED = 6  # standard errors
_MIN_STEPS, _MIN_UNEVEN_STEPS, _STEPS_WITHOUT_LEARNING = 10_000, 50_000, 2 * defaults.STEPS


class Totals(NamedTuple):
    """Of the run up to a step. Each may be an array, for several steps or stretches."""

    step: Any = 0
    reward: Any = 0.0
    episodes: Any = 0
    returns: Any = 0.0
    squared_returns: Any = 0.0


@dataclass
class AutoBudget:
    steps: int = 0
    is_final: bool = False
    history: list[Any] = field(default_factory=lambda: [Totals(), Totals()])

    def add(self, step: int, reward: float, returns: list[float]) -> None:
        """A rollout's total reward, and the returns of the episodes that ended in it."""
        previous, last = (Totals(*each) for each in self.history[-2:])
        if last.step < _SPACING * previous.step:
            self.history.pop()
        squares = np.vdot(returns, returns).item()
        added = Totals(step - last.step, reward, len(returns), sum(returns), squares)
        self.history.append(tuple(map(operator.add, last, added, strict=True)))

    def plan(self, step: int, batch: int) -> int:
        """The budget from here on. It leaves whole batches, so that no rollout is cut short."""
        if not self.is_final:
            self.is_final = has_levelled_off(Totals(*np.array(self.history, float).T))
            total = max(step, _MIN_STEPS) / _HELD_SHARE
            left = _ANNEALING * step if self.is_final else total - step
            self.steps = step + batch * math.ceil(left / batch)
        return self.steps


def has_levelled_off(history: Totals) -> bool:
    """Whether, beyond doubt, none of the run's last tenths gained 2% of its range."""
    start, stop = history.step[[0, -1]]  # a resumed run is watched from where it was resumed
    ends = np.searchsorted(history.step, np.linspace(start, stop, _WINDOWS + 1))
    windows = Totals(*(np.diff(each[ends]) for each in history))
    if stop - start < max(_MIN_STEPS, start / 2) or not windows.step.all():
        return False
    # Copies that end their episodes together leave some windows without any.
    known = windows.episodes >= _MIN_EPISODES
    if known[-_PATIENCE:].sum() > 1 and known[:-_UNEVEN_PATIENCE].any():
        episodes = np.where(known, windows.episodes, np.nan)
        levels = windows.returns / episodes
        stds = np.sqrt(np.maximum(windows.squared_returns / episodes - levels**2, 0))
        errors = stds / np.sqrt(episodes)
        first = np.argmax(history.episodes >= _MIN_EPISODES)
        lowest = min(np.nanmin(levels), history.returns[first] / history.episodes[first])
    elif stop - start >= defaults.STEPS:  # episodes are too long to wait for
        levels, stds = windows.reward / windows.step, np.zeros(_WINDOWS)
        errors, lowest = stds, levels.min()
    else:
        return False
    highest, error = np.nanmax(levels), np.nanmean(errors[-_PATIENCE:])
    if (span := highest - lowest) <= _LEARNED * np.nanmax(errors):
        return bool(stop - start >= _STEPS_WITHOUT_LEARNING)
    # Episodes that earn far more than others show that there may be more to learn.
    is_uneven = np.nanmean(stds[-_PATIENCE:]) > _UNEVEN * span
    if is_uneven and stop - start < _MIN_UNEVEN_STEPS:
        return False
    patience = _UNEVEN_PATIENCE if is_uneven else _PATIENCE
    gain = np.nanmax(levels[-patience:]) + error - np.nanmax(levels[:-patience])
    # After a disastrous start, the range would dwarf gains that matter.
    return bool(gain < _GAIN * np.clip(10 * abs(highest), span / 100, span))
