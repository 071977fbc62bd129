"""Episodes pieced together from the trajectories that they span."""

from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from surefoot.collectors.trajectory import Trajectory


class Episode(NamedTuple):
    copy: int
    step: int
    """Steps in all envs together by the time that it ended."""
    total_reward: float
    length: int
    abandoned: bool
    info: dict[str, float]
    """The last value that each logged key had."""
    info_sums: dict[str, float] = {}  # noqa: RUF012 (it is never changed)

    def to_json(self) -> dict[str, float]:
        row = {"step": self.step, "copy": self.copy, "return": self.total_reward}
        return row | {"length": self.length} | {f"info/{k}": v for k, v in self.info.items()}


class EpisodeTracker:
    def __init__(self, num_envs: int) -> None:
        self.steps = 0
        self.steps_by_copy = np.zeros(num_envs, np.int64)
        self._returns = np.zeros(num_envs)
        self._lengths = np.zeros(num_envs, np.int64)
        self._info: dict[str, np.ndarray] = {}
        self._sums: dict[str, np.ndarray] = {}

    def snapshot(self) -> dict[str, Any]:
        arrays = {"by_copy": self.steps_by_copy, "returns": self._returns, "lengths": self._lengths}
        return arrays | {"steps": self.steps, "info": self._info, "sums": self._sums}

    def restore(self, saved: dict[str, Any]) -> None:
        self.steps, self.steps_by_copy, self._info = saved["steps"], saved["by_copy"], saved["info"]
        self._returns, self._lengths = saved["returns"], saved["lengths"]
        self._sums = saved.get("sums", {})

    def forget(self, envs: list[int]) -> None:
        """Drop the unfinished episodes of envs that have been restarted."""
        self._returns[envs] = self._lengths[envs] = 0
        for last in self._info.values():
            last[envs] = np.nan
        for total in self._sums.values():
            total[envs] = 0

    def add(self, rows: Trajectory) -> list[Episode]:
        """The episodes that end in these host arrays, oldest first."""
        length, num_envs = rows.valid.shape
        # Each env's column is cut after each ending. An extra row gives each a last, open piece.
        copy, time = np.nonzero(np.vstack([rows.ended, np.ones(num_envs, bool)]).T)
        ends = copy * (length + 1) + time + 1
        starts, is_unfinished = np.concatenate([[0], ends[:-1]]), time == length
        is_first = starts % (length + 1) == 0

        def flatten(values: Array, filler: float) -> np.ndarray:
            return np.vstack([values, np.full(num_envs, filler)]).T.ravel()

        def totals(values: Any, carried: np.ndarray) -> np.ndarray:
            summed = np.add.reduceat(flatten(values, 0), starts, dtype=carried.dtype)
            summed[is_first] += carried
            carried[:] = summed[is_unfinished]
            return summed

        def latest(key: str) -> np.ndarray:
            values = flatten(rows.info[key], np.nan)
            places = np.where(np.isfinite(values), np.arange(values.size), -1)
            at = np.maximum.reduceat(places, starts)
            last = np.where(at >= 0, values[at], np.nan)
            carried = self._info.get(key, np.nan)
            last[is_first] = np.where(at[is_first] >= 0, last[is_first], carried)
            self._info[key] = last[is_unfinished]
            return last

        returns, lengths = totals(rows.reward, self._returns), totals(rows.valid, self._lengths)
        info = {key: latest(key) for key in rows.info}
        sums = {
            key: totals(
                np.where(rows.valid & np.isfinite(np.asarray(values)), values, 0),
                self._sums.setdefault(key, np.zeros(num_envs)),
            )
            for key, values in rows.info.items()
        }
        steps_by_row = self.steps + np.cumsum(rows.valid.sum(1))
        self.steps = int(steps_by_row[-1])
        self.steps_by_copy += rows.valid.sum(0)

        order = np.argsort(time, kind="stable")[: len(time) - num_envs]
        copy, time = copy[order], time[order]
        abandoned = rows.abandoned[time, copy]
        columns = copy, steps_by_row[time], returns[order], lengths[order], abandoned
        logged = [
            {key: float(last[at]) for key, last in info.items() if not np.isnan(last[at])}
            for at in order.tolist()
        ]
        summed = [{key: float(each[at]) for key, each in sums.items()} for at in order.tolist()]
        fields = *(column.tolist() for column in columns), logged, summed
        return list(map(Episode, *fields, strict=True))


def returns_of(played: list[Episode]) -> list[float]:
    return [each.total_reward for each in played]


def mean_info(episodes: list[Episode], keys: tuple[str, ...]) -> dict[str, float | None]:
    """Each key's mean over the episodes that gave it."""
    given = {key: [each.info[key] for each in episodes if key in each.info] for key in keys}
    return {key: fmean(values) if values else None for key, values in given.items()}
