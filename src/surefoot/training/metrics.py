"""One row of metrics for each update."""

import math
import time
from collections import deque
from statistics import fmean
from typing import Any, TypeAlias

import numpy as np

from surefoot.parts.trajectory import Trajectory
from surefoot.training.episodes import Episode, mean_info

Row: TypeAlias = dict[str, Any]

_RECENT_EPISODES = 10


class Metrics:
    def __init__(self, log_info: tuple[str, ...]) -> None:
        self.rows: list[Row] = []
        self._log_info = log_info
        self._started = time.perf_counter()
        self._episodes = 0
        self._unreported: list[Episode] = []
        self._recent: deque[Episode] = deque(maxlen=_RECENT_EPISODES)

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._started

    def add_episodes(self, episodes: list[Episode]) -> None:
        self._episodes += len(episodes)
        self._unreported += episodes
        self._recent += episodes

    def add_row(self, step: int, trajectory: Trajectory, learned: dict[str, float]) -> Row:
        episodes = max(self._unreported, list(self._recent), key=len)
        self._unreported = []
        row = {
            "update": len(self.rows) + 1,
            "step": step,
            "seconds": self.seconds,
            "episodes": self._episodes,
            "episode_return": fmean(each.total_reward for each in episodes) if episodes else None,
            "episode_length": fmean(each.length for each in episodes) if episodes else None,
            "reward": _mean(np.asarray(trajectory.reward)[np.asarray(trajectory.valid)]),
            **{name: value if math.isfinite(value) else None for name, value in learned.items()},
        }
        for key, last in mean_info(episodes, self._log_info).items():
            values = np.asarray(trajectory.info[key])[np.asarray(trajectory.valid)]
            row |= {f"info/{key}": last, f"info_per_step/{key}": _mean(values[np.isfinite(values)])}
        self.rows.append(row)
        return row


def _mean(values: np.ndarray) -> float | None:
    return float(values.mean(dtype=np.float64)) if values.size else None
