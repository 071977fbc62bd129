"""Keeps one freak reward from setting the scale of all that is learned."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jaxtyping import Scalar

from surefoot.algorithms.returns import Flags, PerStep
from surefoot.math.statistics import masked_mean

_MAX_GROWTH = 30.0
_CEILING = 1e28  # so that sums over a horizon and a batch stay within float32
_RECENT_DECAY = 0.5  # for each batch that has a reward
_SHRUNK = 0.1


class RewardRange(NamedTuple):
    """The size of the largest reward so far, and of the largest in the last few batches."""

    largest: Scalar
    recent: Scalar

    @classmethod
    def empty(cls) -> Self:
        return cls(jnp.float32(0), jnp.float32(0))

    def clip(self, reward: PerStep, valid: Flags) -> tuple[PerStep, Self]:
        """The rewards within 30 times the largest so far, and the range with them added.

        So a reward that recurs soon counts in full, however large. The batch's geometric mean
        stands in where that is more, as it is at first and after a change of units.
        """
        size = jnp.where(reward == 0, self.largest, jnp.minimum(jnp.abs(reward), _CEILING))
        typical = jnp.exp(masked_mean(jnp.log(size), valid & (size > 0)))
        limit = jnp.minimum(_MAX_GROWTH * jnp.maximum(self.largest, typical), _CEILING)
        reward = reward.clip(-limit, limit)
        newest = jnp.max(jnp.abs(reward), where=valid, initial=0)
        recent = jnp.maximum(newest, jnp.where(newest > 0, _RECENT_DECAY, 1) * self.recent)
        return reward, type(self)(jnp.maximum(self.largest, newest), recent)

    @property
    def shrinkage(self) -> Scalar:
        """One, or less where rewards have fallen below a tenth of what they once were."""
        return jnp.where(self.largest > 0, self.recent / (_SHRUNK * self.largest), 1).clip(max=1)
