"""Means and spreads over the valid rows of a batch.

Nothing here adds an epsilon in the data's units, or squares them, so those units do not matter.
"""

from typing import Self

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Scalar

from surefoot.math.arrays import array_module, host_zeros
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


def masked_rms(values: Float[Array, "*rows"], valid: Bool[Array, "*rows"]) -> Scalar:
    """The root mean square."""
    largest = jnp.max(jnp.abs(values), where=valid, initial=0)
    return largest * jnp.sqrt(masked_mean(safe_divide(values, largest) ** 2, valid))


@pytree
class Moments:
    """The mean and std of `count` numbers."""

    count: Array
    mean: Array
    std: Array

    @classmethod
    def empty(cls) -> Self:
        return cls(host_zeros(()), host_zeros(()), host_zeros(()))

    @classmethod
    def of(cls, values: Float[Array, "*rows"], valid: Bool[Array, "*rows"]) -> Self:
        # Summing offsets from one row makes a constant's mean exact and its std zero.
        origin = values.ravel()[0]
        mean = masked_mean(values - origin, valid)
        std = masked_rms(values - origin - mean, valid)
        return cls(valid.sum(dtype=jnp.float32), origin + mean, std)

    def merge(self, other: Self) -> Self:
        """The moments of both sets together. Each field may be an array, NumPy's or JAX's."""
        xp, count = array_module(other.mean), self.count + other.count
        share, shift = other.count / xp.maximum(count, 1), other.mean - self.mean
        within = xp.hypot(xp.sqrt(1 - share) * self.std, xp.sqrt(share) * other.std)
        between = xp.sqrt(share * (1 - share)) * shift
        return type(self)(count, self.mean + share * shift, xp.hypot(within, between))

    @property
    def scale(self) -> Scalar:
        """The std, or zero if that is only rounding."""
        return jnp.where(self.std > _RESOLUTION * jnp.abs(self.mean), self.std, 0)

    def standardize(self, values: Array) -> Array:
        """Distance from the mean in stds, or zero if nothing has varied."""
        return safe_divide(values - self.mean, self.scale)


def explained_variance(
    prediction: Float[Array, "*rows"], target: Float[Array, "*rows"], valid: Bool[Array, "*rows"]
) -> Scalar:
    """1 − Var(target − prediction) / Var(target). NaN for a constant target."""
    return 1 - (Moments.of(target - prediction, valid).std / Moments.of(target, valid).std) ** 2


def t_statistic(terms: Float[Array, "*rows"]) -> Scalar:
    """Σx / √(Σx²): the sum of uncorrelated terms over its standard error, were their mean zero."""
    return safe_divide(terms.sum(), jnp.sqrt((terms**2).sum()))
