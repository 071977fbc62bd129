"""One row of metrics for each update."""

import math
import time
from collections import deque
from statistics import fmean
from typing import Any

import numpy as np

from surefoot.collectors.episodes import Episode, mean_info, returns_of
from surefoot.collectors.trajectory import Trajectory
from surefoot.diagnostics.run_log import RECENT_EPISODES
from surefoot.envs.actions import Actions
from surefoot.io.run_folder import Row

_ACTIVITIES = ("starting", "collecting", "learning", "evaluating", "logging")
_FLAT_TANH = 3.0  # its slope there is 0.01


class Metrics:
    def __init__(self, log_info: tuple[str, ...], actions: Actions) -> None:
        self.updates = self.episodes = 0
        self.times = dict.fromkeys(_ACTIVITIES, 0.0)
        """Seconds spent on each. They are not in the rows, which must be repeatable."""
        self._log_info, self._actions = log_info, actions
        self._started = self._lap = time.perf_counter()
        self._unreported: list[Episode] = []
        self._recent: deque[Episode] = deque(maxlen=RECENT_EPISODES)

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._started

    @property
    def recent_means(self) -> tuple[float | None, float | None]:
        """The latest episodes' return, once they are enough to act on, and their length."""
        recent, is_settled = self._recent, len(self._recent) >= RECENT_EPISODES
        length = fmean(each.length for each in recent) if recent else None
        return fmean(each.total_reward for each in recent) if is_settled else None, length

    def lap(self, activity: str) -> None:
        """The time since the last lap went on this."""
        self._lap, began = time.perf_counter(), self._lap
        self.times[activity] += self._lap - began

    def add_episodes(self, episodes: list[Episode]) -> None:
        self.episodes += len(episodes)
        self._unreported += episodes
        self._recent += episodes

    def take_row(self, step: int, trajectory: Trajectory, diagnostics: dict[str, float]) -> Row:
        episodes = max(self._unreported, list(self._recent), key=len)
        self._unreported = []
        rewards = np.asarray(trajectory.reward[trajectory.valid])
        returns = returns_of(episodes)
        row = {
            "update": self.updates,
            "step": step,
            "seconds": self.seconds,
            "episodes": self.episodes,
            "episode_return": fmean(returns) if returns else None,
            "episode_return_std": _std(returns),
            "episode_return_max": max(returns, default=None),
            "episode_length": fmean([each.length for each in episodes]) if episodes else None,
            "reward": _mean(rewards),
            "reward_spread": float(np.ptp(rewards)) if rewards.size else None,
            "saturation": self._saturation(trajectory),
            **{
                name: value if math.isfinite(value) else None for name, value in diagnostics.items()
            },
        }
        for key, last in mean_info(episodes, self._log_info).items():
            values = np.asarray(trajectory.info[key][trajectory.valid])
            row |= {f"info/{key}": last, f"info_per_step/{key}": _mean(values[np.isfinite(values)])}
        return row

    def snapshot(self) -> dict[str, Any]:
        counts = {"updates": self.updates, "episodes": self.episodes, "seconds": self.seconds}
        return counts | {"times": self.times, "recent": list(self._recent)}

    def restore(self, saved: dict[str, Any]) -> None:
        self.updates, self.episodes = saved["updates"], saved["episodes"]
        self._started = time.perf_counter() - saved["seconds"]
        self._recent.extend(Episode(*each) for each in saved["recent"])
        self.times |= saved["times"]

    def _saturation(self, rows: Trajectory) -> float | None:
        """For the bounded element that is most often out where tanh is flat."""
        bounded = self._actions.bounded
        if not (bounded.any() and rows.valid.any()):
            return None
        samples = rows.action[rows.valid][:, : len(bounded)]
        return float((np.abs(samples) > _FLAT_TANH).mean(0)[bounded].max())


def _std(values: list[float]) -> float | None:
    with np.errstate(over="ignore"):
        std = float(np.std(values, ddof=1)) if len(values) > 1 else math.nan
    return std if math.isfinite(std) else None


def _mean(values: np.ndarray) -> float | None:
    return float(values.mean(dtype=np.float64)) if values.size else None
