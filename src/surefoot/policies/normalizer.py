"""Scales observations by what has been seen of them, so that their units do not matter."""

import math
from typing import Any, Self

import numpy as np
from jaxtyping import Array, Float, Scalar, UInt32

from surefoot.envs.observations import Features, Observations, Pixels, StoredObs
from surefoot.envs.spaces import Image
from surefoot.math.arrays import LARGEST, array_module, broadcast_rows, clip
from surefoot.math.running_stats import USUAL_PACE, Pace, RunningStats
from surefoot.math.trees import pytree

_KNEE = 5.0  # in stds
_MAX_OFFSET = 2.0**14  # in stds; float32 then resolves a thousandth of one
_UNIT_BITS = 60
_CONSTANT_SCALE = 1e-3  # for a feature that has never varied, and whose weights are untrained


def compressed(values: Array, knee: Any, tail: Any = 1.0) -> Array:
    """Linear up to `knee`, then logarithmic: far values keep their order, and stay within 5 of it.

    A `tail` of zero clips instead.
    """
    xp = array_module(values)
    if xp is np and (np.abs(values) <= knee).all():
        return values
    inside = clip(values, -knee, knee)
    beyond = _KNEE - _KNEE**2 / (_KNEE + xp.log1p(xp.abs(values - inside)))
    return inside + tail * xp.sign(values) * beyond


@pytree
class Standardizer:
    """For the numbers of the Boxes, in two parts.

    `shift` takes raw values to ones that float32 can tell apart. For most envs it changes nothing,
    and it seldom changes, so a replay can keep its results. A call then standardizes those.
    """

    stats: UInt32[Array, "fields bits"]
    """A `RunningStats` of the raw values."""
    unit: Float[Array, " features"]
    origin: Float[Array, " features"]
    mean: Float[Array, " features"]
    scale: Float[Array, " features"]
    tail: Scalar
    """One, or zero in a policy of format 1, which clipped."""

    @classmethod
    def empty(cls, size: int) -> Self:
        zeros = np.zeros(size)
        return cls(*_stored(RunningStats.empty(size), zeros + 1, zeros, zeros, zeros, 1))

    @property
    def shifts(self) -> bool:
        return bool(np.asarray(self.origin).any() or (np.asarray(self.unit) != 1).any())

    def shift(self, raw: Array) -> Array:
        with np.errstate(over="ignore"):
            shifted = raw * broadcast_rows(self.unit, raw) - broadcast_rows(self.origin, raw)
        return clip(shifted, -LARGEST, LARGEST).astype("float32")

    def __call__(self, values: Array) -> Array:
        with np.errstate(over="ignore"):
            centred = values - broadcast_rows(self.mean, values)
            scaled = centred * broadcast_rows(self.scale, values)
        return compressed(scaled, _KNEE, self.tail).astype("float32")

    def update(self, raw: Any, pace: Pace = USUAL_PACE) -> Self:
        stats = RunningStats.from_bits(self.stats).update(raw, pace)
        size = np.where(stats.std > 0, stats.std, np.abs(stats.mean) + (stats.mean == 0))
        unit = np.exp2(-_UNIT_BITS * np.trunc(np.log2(size) / _UNIT_BITS).clip(-2, 2))
        mean, size = stats.mean * unit, np.maximum(size * unit, 4 / LARGEST)
        origin = np.where(unit == np.asarray(self.unit), self.origin, 0)
        if (is_far := np.abs(mean - origin) > _MAX_OFFSET * size).any():
            is_far &= (raw.clip(-LARGEST, LARGEST).astype(np.float32) != raw).any(0)
            origin = np.where(is_far, mean.astype(np.float32), origin)
        scale = np.where(stats.std > 0, 1, _CONSTANT_SCALE) / size
        return type(self)(*_stored(stats, unit, origin, mean - origin, scale, 1))


@pytree
class PixelRange:
    """For an image: each channel's usual darkest and brightest values become 0 and 1."""

    stats: UInt32[Array, "fields bits"]
    """A `RunningStats` of each channel's least value in an image, and then of its greatest."""
    low: Float[Array, " channels"]
    scale: Float[Array, " channels"]
    knee: Scalar
    """Out of reach in a policy of format 1, which keeps the range that its space declares."""

    @classmethod
    def declared(cls, image: Image) -> Self:
        low = np.zeros(image.plane[2])
        stats = RunningStats.empty(2 * len(low))
        return cls(*_stored(stats, low, low + 1 / image.max_value, _KNEE))

    def __call__(self, image: Image, stored: Array) -> Pixels:
        xp, batch = array_module(stored), stored.shape[: stored.ndim - len(image.shape)]
        each = (self.low, self.scale, self.knee[None])
        return Pixels(stored, *(xp.broadcast_to(part, batch + part.shape) for part in each))

    def update(self, image: Image, stored: Any) -> Self:
        if np.asarray(self.knee) > _KNEE:
            return self
        before, (height, width, _) = math.prod(image.shape[: image.height_axis]), image.plane
        planes = stored.reshape(len(stored), before, height * width, -1).swapaxes(-2, -1)
        planes = np.ascontiguousarray(planes).reshape(len(stored), -1, height * width)
        stats = RunningStats.from_bits(self.stats).update(np.hstack([planes.min(2), planes.max(2)]))
        low, high = np.split(stats.mean - stats.std, 2)[0], np.split(stats.mean + stats.std, 2)[1]
        extent = np.where(high > low, high - low, image.max_value)
        return type(self)(*_stored(stats, low, 1 / extent, _KNEE))


@pytree
class Normalizer:
    boxes: Standardizer | None
    images: tuple[PixelRange, ...]

    @classmethod
    def empty(cls, observations: Observations) -> Self:
        boxes = Standardizer.empty(observations.box_size) if observations.box_size else None
        return cls(boxes, tuple(map(PixelRange.declared, observations.images)))

    @property
    def is_empty(self) -> bool:
        return not any(np.asarray(part.stats).any() for part in (self.boxes, *self.images) if part)

    def shift(self, observations: Observations, raw: StoredObs) -> StoredObs:
        if self.boxes is None:
            return raw
        return observations.with_box_values(raw, self.boxes.shift(observations.box_values(raw)))

    def shifts_like(self, other: Self) -> bool:
        if not (self.boxes and other.boxes):
            return True
        pairs = (self.boxes.unit, other.boxes.unit), (self.boxes.origin, other.boxes.origin)
        return all(np.array_equal(*pair) for pair in pairs)

    def __call__(self, observations: Observations, stored: StoredObs) -> Features:
        values = self.boxes(observations.box_values(stored)) if self.boxes else None
        images = zip(self.images, observations.of_kind(Image, stored), strict=True)
        pixels = tuple(scale(*image) for scale, image in images)
        return Features(observations.vector(stored, values), pixels)

    def update(self, observations: Observations, raw: StoredObs, pace: Pace = USUAL_PACE) -> Self:
        """With these rows added, which are NumPy's."""
        images = zip(self.images, observations.of_kind(Image, raw), strict=True)
        boxes = self.boxes.update(observations.box_values(raw), pace) if self.boxes else None
        return type(self)(boxes, tuple(scale.update(*image) for scale, image in images))


def _stored(stats: RunningStats, *derived: Any) -> list[Any]:
    floats = (np.array(np.clip(each, -LARGEST, LARGEST), np.float32) for each in derived)
    return [stats.to_bits(), *floats]
