"""The policies that lie along one direction."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from surefoot.maths import trees
from surefoot.maths.statistics import ratio
from surefoot.parts.actor import Actor
from surefoot.parts.batch import Batch

_KL_TOLERANCE = 0.03
_KL_RESOLUTION = 1e-7  # of float32
_MOST_RESCALINGS = 10
_LONGEST_STEP = 30.0  # in weight space; it binds only where the policy has stopped responding


class Ray(NamedTuple):
    """The actors `start + size × direction`, as one batch sees them."""

    start: Actor
    direction: Actor
    batch: Batch
    least_log_std: Array | None = None
    """A floor for the mean log std, to which every actor on the ray is lifted."""

    def at(self, size: ArrayLike) -> Actor:
        moved = trees.add_scaled(self.start, size, self.direction)
        if self.least_log_std is None or moved.log_std is None:
            return moved
        lift = jnp.maximum(self.least_log_std - moved.log_std.mean(), 0)
        return replace(moved, log_std=moved.log_std + lift)

    def size_for(self, kl: ArrayLike) -> Array:
        """The size whose exact mean distance is `kl`, or zero if no step changes the policy."""
        before = self.start(self.batch.features)
        unit = ratio(1, jnp.sqrt(trees.dot(self.direction, self.direction)))

        def unsettled(carry: tuple[Array, Array, Array]) -> Array:
            tries, _, reached = carry
            return (tries < _MOST_RESCALINGS) & ~(jnp.abs(reached / kl - 1) < _KL_TOLERANCE)

        def rescale(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            tries, size, _ = carry
            reached = self.batch.mean(before.distance(self.at(size)(self.batch.features)))
            # KL is about quadratic in the size. Where it is steeper, corrections must shrink.
            power = 0.5 / jnp.maximum(1, tries - 2)
            factor = jnp.nan_to_num((kl / jnp.maximum(reached, 0)) ** power).clip(0.1, 10)
            return tries + 1, jnp.minimum(size * factor, _LONGEST_STEP * unit), reached

        start = (jnp.int32(0), unit, jnp.float32(0))
        _, size, reached = jax.lax.while_loop(unsettled, rescale, start)
        return jnp.where(reached > jnp.minimum(_KL_RESOLUTION, kl / 2), size, 0)
