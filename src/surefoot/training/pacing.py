"""How far along its schedules a run is, under a budget that may change."""

from dataclasses import asdict
from typing import Any, NamedTuple

from surefoot.algorithms.protocol import Progress
from surefoot.collectors.episodes import Episode, returns_of
from surefoot.collectors.trajectory import Trajectory
from surefoot.settings import AUTO_STEPS, Settings
from surefoot.training.budget import Budget, Usage
from surefoot.training.plateau import AutoBudget, Totals

# A trained policy needs neither the longest steps nor the widest search.
_WARM_START = 0.5


class Schedule(NamedTuple):
    """Runs in a straight line from `value`, at the budget's share `start`, to one at its end."""

    start: float = 0.0
    value: float = 0.0

    def at(self, share: float) -> float:
        if share >= 1:
            return 1.0
        return self.value + (1 - self.value) * (share - self.start) / (1 - self.start)


class Pacing:
    def __init__(self, settings: Settings, batch: int, time_limit: int | None = None) -> None:
        self.budget, self._batch = Budget.of(settings), batch
        self.schedule = self._first = Schedule()
        self._auto = AutoBudget(time_limit) if settings.steps == AUTO_STEPS else None
        self._plan(Usage())

    def start_warm(self) -> None:
        self.schedule = self._first = Schedule(value=_WARM_START)

    def progress(self, spent: float, after: Usage) -> Progress:
        """For an update that began at this share of the budget."""
        remaining = 1.0 - self.schedule.at(spent)
        return Progress(after.updates - 1, remaining, self.budget.planned_updates(after))

    def follow(
        self, usage: Usage, rows: Trajectory, episodes: list[Episode], is_feasible: bool
    ) -> None:
        if self._auto and not self._auto.is_final:
            reward = float(rows.reward[rows.valid].sum())
            self._auto.add(usage.steps, reward, returns_of(episodes), is_feasible)
            self._plan(usage)

    def snapshot(self) -> dict[str, Any]:
        auto = self._auto and asdict(self._auto)
        schedules = {"schedule": self.schedule, "first_schedule": self._first}
        return schedules | {"budget": self.budget, "auto_budget": auto}

    def restore(self, saved: dict[str, Any], usage: Usage) -> None:
        """Under a new budget, schedules go to where they would be had it been the first."""
        if self._auto and saved.get("auto_budget"):
            self._auto = AutoBudget(**saved["auto_budget"])
            self.budget = self.budget._replace(steps=self._auto.steps)
        elif self._auto:
            self._auto.history = [Totals(usage.steps)] * 2
            self._plan(usage)
        is_same = self.budget == Budget(*saved["budget"])
        self._first = Schedule(*saved.get("first_schedule", ()))
        self.schedule = Schedule(*saved["schedule"]) if is_same else self._first

    def _plan(self, usage: Usage) -> None:
        if self._auto is None:
            return
        old = self.budget
        self.budget = old._replace(steps=self._auto.plan(usage.steps, self._batch))
        if self._auto.is_final and self.budget.share(usage) < 1:
            self.schedule = Schedule(self.budget.share(usage), self.schedule.at(old.share(usage)))
