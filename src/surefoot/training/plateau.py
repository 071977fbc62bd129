"""`steps="auto"`: a budget that recedes until the training return stops rising."""

import math
import operator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from surefoot.algorithms import defaults

_HELD_SHARE = 0.5  # of the schedules, for as long as the return rises
_ANNEALING = 0.25  # of the steps before it
_SPACING = 1.01  # between totals, so that their number grows as the logarithm of the steps
_WINDOWS, _WINDOWS_WITHOUT_GAIN = 10, 3
_MIN_EPISODES = 5  # in a window
_GAIN = 0.02  # of the range of returns
_MIN_STEPS = 10_000


class Totals(NamedTuple):
    """Of the run up to a step."""

    step: int = 0
    reward: float = 0.0
    episodes: int = 0
    returns: float = 0.0
    squared_returns: float = 0.0


@dataclass
class AutoBudget:
    steps: int = 0
    is_final: bool = False
    history: list[Any] = field(default_factory=lambda: [Totals(), Totals()])

    def add(self, step: int, reward: float, returns: list[float]) -> None:
        """A rollout's total reward, and the returns of the episodes that ended in it."""
        last = Totals(*self.history[-1])
        if last.step < _SPACING * self.history[-2][0]:
            self.history.pop()
        added = (
            step - last.step,
            reward,
            len(returns),
            sum(returns),
            np.vdot(returns, returns).item(),
        )
        self.history.append(tuple(map(operator.add, last, added, strict=True)))

    def plan(self, step: int, batch: int) -> int:
        """The budget from here on. It leaves whole batches, so that no rollout is cut short."""
        if not self.is_final:
            self.is_final = has_levelled_off(np.array(self.history, float))
            total = max(defaults.STEPS, step / _HELD_SHARE)
            left = _ANNEALING * step if self.is_final else total - step
            self.steps = step + batch * math.ceil(left / batch)
        return self.steps


def has_levelled_off(history: np.ndarray) -> bool:
    """Whether none of the run's last three tenths gained 2% of its range, beyond doubt."""
    start, stop = history[[0, -1], 0]
    ends = np.searchsorted(history[:, 0], np.linspace(start, stop, _WINDOWS + 1))
    steps = stop - start  # a run that had another budget at first is watched from its resuming
    lengths, rewards, episodes, returns, squares = np.diff(history[ends], axis=0).T
    if steps < max(_MIN_STEPS, start / 2) or not lengths.all():
        return False
    if episodes[-_WINDOWS_WITHOUT_GAIN - 1 :].min() >= _MIN_EPISODES and episodes.all():
        levels = returns / episodes
        errors = np.sqrt(np.maximum(squares / episodes - levels**2, 0) / episodes)
    elif steps < defaults.STEPS:
        return False
    else:  # episodes are too long to wait for
        levels, errors = rewards / lengths, np.zeros(_WINDOWS)
    first = history[np.argmax(history[:, 2] >= _MIN_EPISODES)]
    lowest = min(levels.min(), first[3] / first[2]) if errors.any() and first[2] else levels.min()
    span, before = levels.max() - lowest, levels[:-_WINDOWS_WITHOUT_GAIN].max()
    if span <= 6 * errors.max():  # nothing has been learned yet
        return bool(steps >= 2 * defaults.STEPS)
    # After a disastrous start, the range would dwarf gains that matter.
    unit = np.clip(10 * abs(levels.max()), span / 100, span)
    return bool(levels[-_WINDOWS_WITHOUT_GAIN:].max() + errors[-1] - before < _GAIN * unit)
