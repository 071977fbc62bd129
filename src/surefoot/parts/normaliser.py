"""Observed numbers in units of their own spread."""

from typing import Self

from jax import Array

from surefoot.maths.arrays import clipped, for_rows, pytree
from surefoot.maths.statistics import Moments, ratio

_LIMIT = 5.0  # in stds


@pytree
class Normaliser:
    moments: Moments
    scale: Array
    """One over the std, kept so that acting need not work it out. Zero for a constant feature."""

    @classmethod
    def empty(cls, size: int) -> Self:
        moments = Moments.empty((size,))
        return cls(moments, moments.variance)

    def including(self, numbers: Array, valid: Array) -> Self:
        moments = self.moments.merge(Moments.of(numbers, valid))
        return type(self)(moments, ratio(1, moments.std))

    def __call__(self, numbers: Array) -> Array:
        centred = numbers - for_rows(self.moments.mean, numbers)
        return clipped(centred * for_rows(self.scale, numbers), -_LIMIT, _LIMIT)
