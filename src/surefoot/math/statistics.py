"""Means and spreads over the valid rows of a batch.

Nothing here adds an epsilon in the data's units, so results do not depend on those units.
"""

from typing import Self

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Scalar

from surefoot.math.arrays import broadcast_rows, host_zeros
from surefoot.math.trees import pytree

# A float32 spread below this share of the mean is rounding, not variation.
_RESOLUTION = 1e-6


def safe_divide(numerator: ArrayLike, denominator: ArrayLike) -> Array:
    """The quotient, or zero where the denominator is not positive."""
    positive = jnp.greater(denominator, 0)
    return jnp.where(positive, numerator / jnp.where(positive, denominator, 1), 0)


def masked_mean(values: Array, valid: Bool[Array, "*rows"]) -> Array:
    """The mean over the leading axes of `values`, which are those of `valid`."""
    axes = tuple(range(valid.ndim))
    mask = jnp.expand_dims(valid, tuple(range(valid.ndim, values.ndim)))
    return jnp.where(mask, values, 0).sum(axes) / jnp.maximum(valid.sum(), 1)


@pytree
class Moments:
    """The mean and variance of each feature over `count` rows."""

    count: Array
    mean: Array
    variance: Array

    @classmethod
    def empty(cls, shape: tuple[int, ...] = ()) -> Self:
        return cls(host_zeros(()), host_zeros(shape), host_zeros(shape))

    @classmethod
    def of(cls, values: Array, valid: Array) -> Self:
        # Summing offsets from one row makes a constant's mean exact and its variance zero.
        origin = values[(slice(1),) * valid.ndim]
        offsets = values - origin
        mean = masked_mean(offsets, valid)
        variance = masked_mean((offsets - mean.reshape(origin.shape)) ** 2, valid)
        return cls(valid.sum(dtype=jnp.float32), origin.reshape(mean.shape) + mean, variance)

    def merge(self, other: Self) -> Self:
        """The moments of both sets of rows together."""
        count = self.count + other.count
        share, shift = safe_divide(other.count, count), other.mean - self.mean
        within = (1 - share) * self.variance + share * other.variance
        between = share * (1 - share) * shift**2
        return type(self)(count, self.mean + share * shift, within + between)

    @property
    def std(self) -> Array:
        std = jnp.sqrt(self.variance)
        return jnp.where(std > _RESOLUTION * jnp.abs(self.mean), std, 0)

    def standardize(self, values: Array) -> Array:
        """Distance from the mean in stds. A feature that has never varied reads as zero."""
        scale = broadcast_rows(safe_divide(1, self.std), values)
        return (values - broadcast_rows(self.mean, values)) * scale


def explained_variance(
    prediction: Float[Array, "*rows"], target: Float[Array, "*rows"], valid: Bool[Array, "*rows"]
) -> Scalar:
    """1 − Var(target − prediction) / Var(target). NaN for a constant target."""
    return 1 - Moments.of(target - prediction, valid).variance / Moments.of(target, valid).variance


def t_statistic(terms: Float[Array, "*rows"]) -> Scalar:
    """Σx / √(Σx²): the sum of uncorrelated terms over its standard error, were their mean zero."""
    return safe_divide(terms.sum(), jnp.sqrt((terms**2).sum()))
