"""Scales observations by what has been seen of them, so that their units do not matter."""

import math
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from jaxtyping import Array, Float, Scalar, UInt32

from surefoot.envs.observations import Features, Items, Observations, Pixels, StoredObs
from surefoot.envs.sequences import repacked, unpacked
from surefoot.envs.spaces import Image, ItemSequence
from surefoot.math.arrays import LARGEST, array_module, broadcast_rows, clip
from surefoot.math.running_stats import USUAL_PACE, Pace, RunningStats
from surefoot.math.trees import pytree, take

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

    def shifts_like(self, other: Self) -> bool:
        return np.array_equal(self.unit, other.unit) and np.array_equal(self.origin, other.origin)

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
    sequences: tuple[Normalizer, ...]
    """All the items of a Sequence share one."""

    @classmethod
    def empty(cls, observations: Observations) -> Self:
        boxes = Standardizer.empty(observations.box_size) if observations.box_size else None
        images = tuple(map(PixelRange.declared, observations.images))
        return cls(boxes, images, tuple(map(cls.empty, observations.items)))

    @property
    def standardizers(self) -> list[Standardizer]:
        return [each.boxes for each in (self, *self.sequences) if each.boxes]

    @property
    def is_empty(self) -> bool:
        stats = [each.stats for each in self.standardizers] + [each.stats for each in self.images]
        return not any(np.asarray(each).any() for each in stats)

    def shift(self, observations: Observations, raw: StoredObs) -> StoredObs:
        if self.boxes:
            raw = observations.with_box_values(raw, self.boxes.shift(observations.box_values(raw)))
        shifted = (
            repacked(normalizer.shift(item, parts), present)
            for normalizer, item, parts, present in self._items(observations, raw)
        )
        pairs = zip(observations.leaves.values(), raw, strict=True)
        return tuple(next(shifted) if isinstance(leaf, ItemSequence) else a for leaf, a in pairs)

    def __call__(self, observations: Observations, stored: StoredObs) -> Features:
        values = self.boxes(observations.box_values(stored)) if self.boxes else None
        images = zip(self.images, observations.of_kind(Image, stored), strict=True)
        pixels = tuple(scale(*image) for scale, image in images)
        sequences = tuple(
            Items(normalizer(item, parts).vector, present)
            for normalizer, item, parts, present in self._items(observations, stored)
        )
        return Features(observations.vector(stored, values), pixels, sequences=sequences)

    def update(self, observations: Observations, raw: StoredObs, pace: Pace = USUAL_PACE) -> Self:
        """With these rows added, which are NumPy's."""
        images = zip(self.images, observations.of_kind(Image, raw), strict=True)
        boxes = self.boxes.update(observations.box_values(raw), pace) if self.boxes else None
        sequences = tuple(
            normalizer.update(item, take(parts, present), pace) if present.any() else normalizer
            for normalizer, item, parts, present in self._items(observations, raw)
        )
        return type(self)(boxes, tuple(scale.update(*image) for scale, image in images), sequences)

    def _items(
        self, observations: Observations, stored: StoredObs
    ) -> Iterator[tuple[Normalizer, Observations, StoredObs, Array]]:
        found = observations.of_kind(ItemSequence, stored) if self.sequences else []
        for normalizer, item, pair in zip(self.sequences, observations.items, found, strict=True):
            yield normalizer, item, *unpacked(*pair)


def _stored(stats: RunningStats, *derived: Any) -> list[Any]:
    floats = (np.array(np.clip(each, -LARGEST, LARGEST), np.float32) for each in derived)
    return [stats.to_bits(), *floats]
