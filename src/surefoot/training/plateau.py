"""`steps="auto"`: a budget that recedes until the training return stops rising."""

import math
import operator
import sys
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from surefoot.algorithms import defaults

# Schedules wait here, since a return that rose only as the noise fell would look like learning.
_HELD_SHARE = 0.45
_ANNEALING = 0.25  # of the steps before it
_SPACING = 1.01  # between totals, so that their number grows as the logarithm of the steps
_WINDOW_ENDS = 0.8 ** np.arange(3, -1, -1)  # as shares of the steps
_MIN_EPISODES, _AMPLE_EPISODES = 4, 12  # in a window
_GAINS = np.array([0.12, 0.03])  # of the range of returns: the last window's over each other one
_UNEVEN, _RECORD = 0.15, 0.03  # of that range
_FULL_LENGTH = 0.7  # of the time limit
_NO_RETURN = -sys.float_info.max  # JSON has no infinity
_LEARNED = 6  # standard errors
_MIN_STEPS, _MIN_STEPS_IN_DOUBT, _STEPS_WITHOUT_LEARNING = 10_000, 50_000, 2 * defaults.STEPS


class Totals(NamedTuple):
    """Of the run up to a step. Each may be an array, for several steps or stretches."""

    step: Any = 0
    reward: Any = 0.0
    episodes: Any = 0
    returns: Any = 0.0
    squared_returns: Any = 0.0
    best: Any = _NO_RETURN


@dataclass
class AutoBudget:
    time_limit: int | None = None
    steps: int = 0
    is_final: bool = False
    history: list[Any] = field(default_factory=lambda: [Totals(), Totals()])

    def add(self, step: int, reward: float, returns: list[float], is_feasible: bool = True) -> None:
        """A rollout's total reward, and the returns of the episodes that ended in it."""
        previous, last = (Totals(*each) for each in self.history[-2:])
        if last.step < _SPACING * previous.step:
            self.history.pop()
        elif is_feasible or step >= _STEPS_WITHOUT_LEARNING:
            self.is_final = has_levelled_off(
                Totals(*np.array(self.history, float).T), self.time_limit
            )
        squares = np.vdot(returns, returns).item()
        added = step - last.step, reward, len(returns), sum(returns), squares
        sums = map(operator.add, last[:-1], added, strict=True)
        self.history.append((*sums, max([last.best, *returns])))

    def plan(self, step: int, batch: int) -> int:
        """The budget from here on. It leaves whole batches, so that no rollout is cut short."""
        left = _ANNEALING * step if self.is_final else max(step, _MIN_STEPS) / _HELD_SHARE - step
        self.steps = step + batch * math.ceil(left / batch)
        return self.steps


def has_levelled_off(history: Totals, time_limit: int | None) -> bool:
    """Whether the return has all but stopped rising over the run's last three windows."""
    start, stop = history.step[[0, -1]]  # a resumed run is watched from where it was resumed
    ends = np.searchsorted(history.step, start + (stop - start) * _WINDOW_ENDS)
    windows = Totals(*(np.diff(each[ends]) for each in history[:-1]))
    if stop - start < max(_MIN_STEPS, start / 2) or not windows.step.all():
        return False
    if (windows.episodes >= _MIN_EPISODES).all():
        levels = windows.returns / windows.episodes
        stds = np.sqrt(np.maximum(windows.squared_returns / windows.episodes - levels**2, 0))
        errors = stds / np.sqrt(windows.episodes)
        at = np.argmax(history.episodes >= _MIN_EPISODES)
        first = history.returns[at] / history.episodes[at]
        # Where time costs reward, the first episodes to end are the best. This counts the others.
        episodes = max(history.episodes[at], (history.step[at] - start) / (time_limit or math.inf))
        worst = history.reward[at] / episodes
    elif stop - start >= defaults.STEPS:  # episodes are too long to wait for
        levels, stds = windows.reward / windows.step, np.zeros(len(windows.step))
        errors, first = stds, history.reward[ends[0]] / (history.step[ends[0]] - start)
        worst = first
    else:
        return False
    highest = levels.max()
    if highest - min(first, *levels) <= _LEARNED * errors.max():
        return bool(stop - start >= _STEPS_WITHOUT_LEARNING)
    span = highest - min(first, worst, *levels)
    # After a disastrous start, the range would dwarf gains that matter.
    unit = np.clip(10 * abs(highest), span / 100, span)
    if highest - levels[-1] > _UNEVEN * span or (levels[-1] - levels[:-1] >= _GAINS * unit).any():
        return False
    # There may be more to learn where some episodes earn far more, or where longer ones would.
    is_short = time_limit and windows.step[-1] < _FULL_LENGTH * time_limit * windows.episodes[-1]
    is_uneven = stds[-2:].max() > _UNEVEN * span or (is_short and highest > 0)
    if stop - start >= defaults.STEPS or (
        windows.episodes[-1] >= _AMPLE_EPISODES and not is_uneven
    ):
        return True
    # Exploring holds the mean down, so gains show first in the episodes that it harmed least.
    earlier, best = history.best[[np.searchsorted(history.step, (start + stop) / 2), -1]]
    return bool(stop - start >= _MIN_STEPS_IN_DOUBT and best < earlier + _RECORD * unit)
