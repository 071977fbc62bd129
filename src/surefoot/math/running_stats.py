"""Running means and stds that an outlier cannot spoil, and that follow a change of scale.

They are kept in NumPy's float64, on the host, since they need a sort and JAX's floats are narrow.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from surefoot.math.statistics import Moments

type Floats = NDArray[np.float64]

_LARGEST = 1e60  # so that squares cannot overflow
_RESOLUTION = 2.0**-46  # a spread below this share of the mean is rounding
_USUAL_STDS = 20
_TRIMMED_SHARE = 1 / 32  # of a batch's distinct values, at each end
_EVEN_ROWS = 1024  # the first ones, which count alike
_FENCE = 4  # trimmed ranges

_NARROW, _RECOVERED, _TYPICAL = 0.1, 1.5, 4.0  # a streak's range, in stds
_STREAK_BATCHES, _STREAK_SHARE = 4, 1 / 8
_RECOVERING = 1e30  # a streak that is long enough whatever the count


class Pace(NamedTuple):
    """How fast the statistics follow the data."""

    recency: float = 0.0
    """A row's weight is about its place in the run, from 0 to 1, to this power."""
    recovery: float = 0.2
    """The share of the gap in log std that a batch closes, after a change of scale."""
    patience: float = 0.0
    """The fewest rows that can show a change of scale."""


USUAL_PACE = Pace()


class RunningStats(NamedTuple):
    """Each field has a number for each feature."""

    rows: Floats
    mean: Floats
    std: Floats
    streak: Floats
    """How many of the latest rows have stayed within a range that is narrow beside the std."""
    streak_low: Floats
    streak_high: Floats
    strays: Floats
    """How many rows have differed from what is otherwise a constant."""

    @classmethod
    def empty(cls, size: int) -> Self:
        return cls(*np.zeros((len(cls._fields), size)))

    @classmethod
    def from_bits(cls, bits: ArrayLike) -> Self:
        return cls(*np.ascontiguousarray(bits).view(np.float64))

    def to_bits(self) -> NDArray[np.uint32]:
        """In a form that passes through JAX unrounded."""
        return np.array(self).view(np.uint32)

    def update(self, values: NDArray[np.generic], pace: Pace = USUAL_PACE) -> Self:
        """`values` is [rows, features], with at least one row."""
        columns = np.array(values.T, np.float64, order="C").clip(-_LARGEST, _LARGEST)
        columns.sort()
        strays = self._drop_first_stray(columns)
        batch = _Spread.of(columns)
        before: Any = self.rows, self.mean, self.std
        merged: Any = Moments(*before).merge(Moments(*self._inliers(columns, batch)))
        std = np.where(merged.std > _RESOLUTION * np.abs(merged.mean), merged.std, 0)
        # A count that grows more slowly leaves a larger share to each new batch.
        uncounted = (
            (merged.count - self.rows) * (self.rows > _EVEN_ROWS) * (1 - 1 / (1 + pace.recency))
        )
        updated = self._replace(
            rows=merged.count - uncounted, mean=merged.mean, std=std, strays=strays
        )
        return updated._with_streak(batch, len(values))._recovered(len(values), pace)

    def _drop_first_stray(self, columns: Floats) -> Floats:
        """A constant has no spread to judge a glitch by, so it must vary twice to count."""
        strays, at = self.strays.copy(), np.flatnonzero(self.std == 0)
        if len(at):
            constant = np.where(
                self.rows[at] > 0, self.mean[at], columns[at, columns.shape[1] // 2]
            )
            strays[at] += (columns[at] != constant[:, None]).sum(1)
            columns[at[strays[at] == 1]] = constant[strays[at] == 1, None]
        return strays

    def _inliers(self, columns: Floats, batch: _Spread) -> tuple[Any, ...]:
        """The count, mean and std of the values that are usual for this batch or for the rest."""
        reach = _USUAL_STDS * self.std
        lowest, highest = self.mean - reach, self.mean + reach
        is_known = self.std > 0
        lower = np.minimum(batch.lower_fence, lowest, out=batch.lower_fence.copy(), where=is_known)
        upper = np.maximum(batch.upper_fence, highest, out=batch.upper_fence.copy(), where=is_known)
        kept = (lower[:, None] <= columns) & (columns <= upper[:, None])
        # Of two values, neither is the odd one. A far one is drawn in, so it counts if it recurs.
        if (few := is_known & (batch.distinct < 3)).any():
            columns[few] = columns[few].clip(lowest[few, None], highest[few, None])
        # Offsets from one of the values make a constant's mean exact.
        origin, count = columns[:, columns.shape[1] // 2], kept.sum(1)
        origin = np.where(few, origin, origin.clip(batch.low, batch.high))
        offsets = (columns - origin[:, None]) * kept
        mean = offsets.sum(1) / count
        variance = np.vecdot(offsets, offsets) / count - mean**2
        return count, origin + mean, np.sqrt(variance.clip(0))

    def _with_streak(self, batch: _Spread, rows: int) -> Self:
        low, high = np.minimum(self.streak_low, batch.low), np.maximum(self.streak_high, batch.high)
        widest = np.where(self.streak < _RECOVERING, _NARROW, _RECOVERED) * self.std
        goes_on = high - low < widest
        return self._replace(
            streak=np.where(goes_on, self.streak + rows, 0),
            streak_low=np.where(goes_on, low, batch.low),
            streak_high=np.where(goes_on, high, batch.high),
        )

    def _recovered(self, rows: int, pace: Pace) -> Self:
        """After a long streak the past is forgotten, by steps that a policy can follow."""
        width = self.streak_high - self.streak_low
        centre = self.streak_low + width / 2
        least = max(_STREAK_BATCHES * rows, pace.patience)
        is_due = self.streak >= np.maximum(least, _STREAK_SHARE * self.rows)
        is_due &= width > _RESOLUTION * np.abs(centre)
        if not is_due.any():
            return self
        shrink = (width / np.where(is_due, _TYPICAL * self.std, 1)) ** pace.recovery
        mean = centre + (self.mean - centre) * shrink * (1 - pace.recovery)
        # Unless old rows fade anyway, the count starts again, or they would outweigh new ones.
        changed: Any = (
            self.rows if pace.recency else rows,
            mean,
            self.std * shrink,
            _RECOVERING,
            *self[4:],
        )
        return type(self)(*(np.where(is_due, *pair) for pair in zip(changed, self, strict=True)))


class _Spread(NamedTuple):
    """Of a batch's distinct values, so that a sentinel is an outlier however often it comes."""

    distinct: NDArray[np.int64]
    lower_fence: Floats
    upper_fence: Floats
    low: Floats
    high: Floats
    """`low` to `high` is their range, without any outliers."""

    @classmethod
    def of(cls, columns: Floats) -> Self:
        """Each of `columns` is sorted."""
        is_new = np.ones(columns.shape, bool)
        np.not_equal(columns[:, 1:], columns[:, :-1], out=is_new[:, 1:])
        values, distinct = columns[is_new], np.count_nonzero(is_new, axis=1)
        last = distinct.cumsum() - 1
        trimmed = np.maximum(distinct * _TRIMMED_SHARE, distinct >= 3).astype(int)
        lowest, highest = columns[:, 0], columns[:, -1]
        low, high = values[last - distinct + 1 + trimmed], values[last - trimmed]
        # A handful of values cannot spare one at each end.
        width = np.where(distinct < 8, np.minimum(highest - low, high - lowest), high - low)
        lower, upper = low - _FENCE * width, high + _FENCE * width
        low, high = np.where(lowest < lower, low, lowest), np.where(highest > upper, high, highest)
        return cls(distinct, lower, upper, low, high)
