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
_WINDOW_START = 0.8  # as a share of the steps at its end
_MIN_EPISODES = 4  # in a window
# Shares of the range of returns. A gain is the last window's over each other one.
_GAINS, _GAINS_NEAR_BEST = (0.12, 0.03), (0.2, 0.1)
_DIP, _RECORD, _FAR_BELOW = 0.15, 0.03, 0.35
_NO_RETURN = -sys.float_info.max  # JSON has no infinity
_LEARNED = 6  # standard errors
_MIN_STEPS, _MIN_UNEVEN_STEPS, _STEPS_WITHOUT_LEARNING = 10_000, 50_000, 2 * defaults.STEPS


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
    steps, is_young = stop - start, stop - start < defaults.STEPS
    if steps < max(_MIN_STEPS, start / 2):
        return False
    ends = _window_ends(history, _MIN_EPISODES if is_young else 0)
    windows = Totals(*(np.diff(each[ends]) for each in history[:-1]))
    if (windows.episodes >= _MIN_EPISODES).all():
        levels = windows.returns / windows.episodes
        variances = np.maximum(windows.squared_returns / windows.episodes - levels**2, 0)
        error = np.sqrt(variances / windows.episodes)[-1]
        at = np.argmax(history.episodes >= _MIN_EPISODES)
        first = history.returns[at] / history.episodes[at]
        # Where time costs reward, the first episodes to end are the best. This counts the others.
        episodes = max(history.episodes[at], (history.step[at] - start) / (time_limit or math.inf))
        worst = history.reward[at] / episodes
    elif not is_young and windows.step.all():  # episodes are too long to wait for
        levels, error = windows.reward / windows.step, 0
        first = worst = history.reward[ends[0]] / (history.step[ends[0]] - start)
    else:
        return False
    highest, lowest = levels.max(), min(first, worst, *levels)
    if highest - min(first, *levels) <= _LEARNED * error:
        return bool(steps >= _STEPS_WITHOUT_LEARNING)
    if highest - levels[-1] > _DIP * (highest - lowest):
        return False
    # After a disastrous start, the range would dwarf gains that matter.
    unit = np.clip(10 * abs(highest), (highest - lowest) / 100, highest - lowest)
    gains = (levels[-1] - levels[:-1]) / unit
    if is_young:
        # Exploring holds the mean down, so gains show first in the episodes that it harmed least.
        earlier, best = history.best[[np.searchsorted(history.step, start + steps / 2), -1]]
        if best - earlier >= _RECORD * unit:
            return False
        if best - highest < _FAR_BELOW * (best - lowest):
            return bool((gains < _GAINS_NEAR_BEST).all())
    return bool(steps >= _MIN_UNEVEN_STEPS and (gains < _GAINS).all())


def _window_ends(history: Totals, episodes: int) -> list[int]:
    """Indices into the history. A window is stretched back until it has this many episodes."""
    steps, ends = history.step - history.step[0], [len(history.step) - 1]
    for _ in range(len(_GAINS) + 1):
        by_steps = np.searchsorted(steps, _WINDOW_START * steps[ends[0]])
        enough = np.searchsorted(history.episodes, history.episodes[ends[0]] - episodes, "right")
        ends.insert(0, int(max(min(by_steps, enough - 1), 0)))
    return ends
