"""How long a run lasts, and how far along its schedules are."""

import math
from typing import NamedTuple, Self

_GUESSED_STEPS_A_SECOND = 20_000


class Usage(NamedTuple):
    steps: int
    updates: int
    seconds: float


class Budget(NamedTuple):
    """A limit for each field of `Usage`, or None. The first to be reached ends the run."""

    steps: int | None
    updates: int | None
    seconds: float | None

    def share(self, usage: Usage) -> float:
        return min(max(used / limit for used, limit in zip(usage, self, strict=True) if limit), 1)

    def planned_updates(self, usage: Usage) -> float:
        """Updates in the whole run, at the pace so far."""
        if self.steps is self.seconds is None:
            return float(self.updates or 1)
        return usage.updates / self.share(usage)

    def expected_steps(self, batch: int) -> int:
        each = zip(self, (1, batch, _GUESSED_STEPS_A_SECOND), strict=True)
        return int(min(limit * steps for limit, steps in each if limit))

    def steps_left_each(self, steps: int, num_envs: int) -> int | None:
        """What each copy may still take, rounded up. None if steps are not limited."""
        return self.steps and math.ceil((self.steps - steps) / num_envs)


class Schedule(NamedTuple):
    """Runs in a straight line from `value`, at the budget's share `start`, to one at its end."""

    start: float = 0.0
    value: float = 0.0

    def at(self, share: float) -> float:
        if share >= 1:
            return 1.0
        return self.value + (1 - self.value) * (share - self.start) / (1 - self.start)

    def moved(self, old: Budget, new: Budget, usage: Usage) -> Self:
        """The one that goes on from its present value under a new budget."""
        return self if old == new else type(self)(new.share(usage), self.at(old.share(usage)))
