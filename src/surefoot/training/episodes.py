"""Episodes pieced together from the trajectories that they span."""

from collections import defaultdict
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from surefoot.parts.trajectory import Trajectory


@dataclass(frozen=True, slots=True)
class Episode:
    copy: int
    step: int
    """Steps in all copies together by the time that it ended."""
    total_reward: float
    length: int
    abandoned: bool
    info: dict[str, float]
    """The last value that each logged key had."""

    def to_json(self) -> dict[str, float]:
        row = {"step": self.step, "copy": self.copy, "return": self.total_reward}
        return row | {"length": self.length} | {f"info/{k}": v for k, v in self.info.items()}


class EpisodeTracker:
    def __init__(self, num_envs: int) -> None:
        self.steps = 0
        self.steps_by_copy = np.zeros(num_envs, np.int64)
        self._returns = np.zeros(num_envs)
        self._lengths = np.zeros(num_envs, np.int64)
        self._info: dict[str, np.ndarray] = defaultdict(lambda: np.full(num_envs, np.nan))

    def add(self, trajectory: Trajectory) -> list[Episode]:
        """The episodes that end in this trajectory, oldest first."""
        valid, abandoned = np.asarray(trajectory.valid), np.asarray(trajectory.abandoned)
        ended = np.asarray(trajectory.terminated) | np.asarray(trajectory.truncated)
        rewards = np.asarray(trajectory.reward, np.float64)
        info = {key: np.asarray(values) for key, values in trajectory.info.items()}
        steps_by_row = self.steps + np.cumsum(valid.sum(1))

        episodes, start = [], 0
        for time in np.flatnonzero(ended.any(1)).tolist():
            self._advance(slice(start, time + 1), rewards, valid, info)
            start = time + 1
            for copy in np.flatnonzero(ended[time]).tolist():
                step, cut = int(steps_by_row[time]), bool(abandoned[time, copy])
                episodes.append(self._finish(copy, step, cut))
        self._advance(slice(start, None), rewards, valid, info)
        self.steps = int(steps_by_row[-1])
        self.steps_by_copy += valid.sum(0)
        return episodes

    def _advance(
        self, rows: slice, rewards: np.ndarray, valid: np.ndarray, info: dict[str, np.ndarray]
    ) -> None:
        self._returns += rewards[rows].sum(0)
        self._lengths += valid[rows].sum(0)
        for key, values in info.items():
            for row in values[rows]:
                np.copyto(self._info[key], row, where=np.isfinite(row))

    def _finish(self, copy: int, step: int, abandoned: bool) -> Episode:
        given = {key: float(last[copy]) for key, last in self._info.items()}
        info = {key: value for key, value in given.items() if not np.isnan(value)}
        total, length = float(self._returns[copy]), int(self._lengths[copy])
        self._returns[copy] = self._lengths[copy] = 0
        for last in self._info.values():
            last[copy] = np.nan
        return Episode(copy, step, total, length, abandoned, info)


def mean_info(episodes: list[Episode], keys: tuple[str, ...]) -> dict[str, float | None]:
    """Each key's mean over the episodes that gave it."""
    given = {key: [each.info[key] for each in episodes if key in each.info] for key in keys}
    return {key: fmean(values) if values else None for key, values in given.items()}
