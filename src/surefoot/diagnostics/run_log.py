"""A run's rows as columns, and the few summaries of them that findings rest on."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from surefoot.io.run_folder import Row
from surefoot.settings import ALGORITHM_SETTINGS, STARTS

RECENT_EPISODES = 10
"""A row's `episode_return` is over at least these, once there are so many."""

_WINDOWS = 10
_TASK_SETTINGS = ("algo", "env_kwargs", "wrappers", "eval_env", "memory", "actor", "critic")


def settled_return(row: Row) -> float | None:
    """The row's return, once it is a mean over enough episodes to act on."""
    return row["episode_return"] if row["episodes"] >= RECENT_EPISODES else None


def has_reached_target(row: Row, target: float | None, limits: dict[str, float]) -> bool:
    """By evaluation, or by the training return in a run that has no evaluations along it."""
    is_evaluated = "eval_return" in row
    reached = row.get("target_check") if is_evaluated else settled_return(row)
    if target is None or reached is None or reached < target:
        return False
    return is_evaluated or all(row[f"cost/{key}"] <= limit for key, limit in limits.items())


class Level(NamedTuple):
    """The mean training return over a stretch of the run."""

    mean: float
    error: float
    step: int

    def is_above(self, other: Level, margin: float = 0) -> bool:
        """By more than the margin, and by more than chance."""
        return self.mean - other.mean > max(margin, 3 * math.hypot(self.error, other.error))


@dataclass(frozen=True)
class RunLog:
    config: dict[str, Any]
    """As in `config.json`."""
    rows: list[Row]
    is_finished: bool
    outcome: dict[str, Any] = field(default_factory=dict)
    """The summary's `policy`, `evaluation` and `comparisons`, where it has them."""
    behaviour: dict[str, Any] | None = None
    path: Path | None = None
    _columns: dict[str, NDArray[np.float64]] = field(default_factory=dict)

    @property
    def settings(self) -> dict[str, Any]:
        return self.config["settings"]

    @property
    def traits(self) -> dict[str, Any]:
        """The algorithm's `whole_episodes`, `plain_gradient`, and the `settings` that it takes."""
        return self.config["algorithm"]

    @property
    def algorithm_name(self) -> str:
        algo = self.settings["algo"]
        return algo if isinstance(algo, str) else self.config["algorithm"]["name"]

    @property
    def given(self) -> list[str]:
        """The settings that the user set. Format 1 does not say, so there these name the task."""
        return self.config.get("given", [name for name in _TASK_SETTINGS if self.settings[name]])

    @property
    def comparisons(self) -> dict[str, Any]:
        return self.outcome.get("comparisons", {})

    @property
    def is_warm(self) -> bool:
        return any(map(self.settings.get, STARTS))

    @property
    def limits(self) -> dict[str, float]:
        return self.settings.get("constraints") or {}

    @property
    def has_own_eval_env(self) -> bool:
        return bool(self.settings["eval_env"] or self.settings.get("eval_env_kwargs"))

    @property
    def has_reached_target(self) -> bool:
        target = self.settings["target_return"]
        return bool(self.rows) and has_reached_target(self.rows[-1], target, self.limits)

    def takes(self, setting: str) -> bool:
        """Whether `train` would accept this setting with the run's algorithm."""
        return setting in self.traits["settings"] or setting not in ALGORITHM_SETTINGS

    def column(self, name: str) -> NDArray[np.float64]:
        """NaN where a row does not know."""
        if name not in self._columns:
            self._columns[name] = np.array([row.get(name) for row in self.rows], float)
        return self._columns[name]

    def between(self, name: str, start: float = 0, end: float = 1) -> NDArray[np.float64]:
        """The known values between two shares of the run so far."""
        count = len(self.rows)
        values = self.column(name)[int(start * count) : math.ceil(end * count)]
        return values[np.isfinite(values)]

    def median(self, name: str, start: float = 0, end: float = 1) -> float:
        """Their median. With none it is NaN, which fails every comparison."""
        values = self.between(name, start, end)
        return float(np.median(values)) if values.size else math.nan

    @cached_property
    def batch(self) -> int:
        return round(self.rows[-1]["step"] / len(self.rows))

    @cached_property
    def score(self) -> str:
        """The column that progress is judged by. Where episodes are too few, it is each step's."""
        return "episode_return" if self.rows[-1]["episodes"] >= 2 * _WINDOWS else "reward"

    @property
    def score_name(self) -> str:
        return "training return" if self.score == "episode_return" else "reward for a step"

    def level(self, start: float, end: float) -> Level:
        values, count = self.between(self.score, start, end), len(self.rows)
        last = self.rows[math.ceil(end * count) - 1]
        if not values.size:
            return Level(math.nan, math.nan, last["step"])
        # Neighbouring rows share episodes, so they count as fewer.
        independent, luck = values.size, 0.0
        if self.score == "episode_return":
            first = int(start * count)
            episodes = last["episodes"] - (self.rows[first - 1]["episodes"] if first else 0)
            independent = min(independent, max(episodes // RECENT_EPISODES, 1))
            # A few rows may agree by chance, so the spread of their episodes counts too.
            spread = np.nan_to_num(self.median("episode_return_std", start, end))
            luck = spread / math.sqrt(max(episodes, RECENT_EPISODES))
        error = max(float(values.std()) / math.sqrt(independent), luck)
        return Level(float(values.mean()), error, last["step"])

    @cached_property
    def levels(self) -> list[Level]:
        """Each tenth's, where it is known. The first is the opening's alone."""
        tenths = (self.level(at / _WINDOWS, (at + 1) / _WINDOWS) for at in range(_WINDOWS))
        known = [each for each in tenths if math.isfinite(each.mean)]
        opening = self.between(self.score)[:3]
        return [known[0]._replace(mean=float(opening.mean())), *known] if known else []

    @cached_property
    def has_improved(self) -> bool:
        levels = self.levels
        return len(levels) > 1 and levels[-1].mean > levels[0].mean + 3 * levels[-1].error

    @cached_property
    def randomness(self) -> NDArray[np.float64]:
        """The share of the first policy's that is left: of its entropy, or of a Gaussian's std."""
        entropy, continuous = self.column("entropy"), self.config["continuous_actions"]
        if continuous:
            return np.exp((entropy - entropy[0]) / continuous)
        return entropy / entropy[0] if entropy[0] > 0 else np.ones_like(entropy)
