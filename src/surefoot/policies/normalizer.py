"""Standardizes observations by their running mean and std."""

from functools import partial
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from surefoot.envs.observations import Observations, StoredObs
from surefoot.math.arrays import broadcast_rows, clip
from surefoot.math.statistics import Moments, safe_divide
from surefoot.math.trees import pytree

_CLIP = 5.0  # in stds


@pytree
class Normalizer:
    moments: Moments
    scale: Array
    """One over the std, kept so that acting need not work it out. Zero for a constant feature."""

    @classmethod
    def empty(cls, size: int) -> Self:
        moments = Moments.empty((size,))
        return cls(moments, moments.variance)

    def update(self, values: Array, valid: Array) -> Self:
        moments = self.moments.merge(Moments.of(values, valid))
        return type(self)(moments, safe_divide(1, moments.std))

    def __call__(self, values: Array) -> Array:
        centred = values - broadcast_rows(self.moments.mean, values)
        return clip(centred * broadcast_rows(self.scale, values), -_CLIP, _CLIP)


def observe(
    policy: tuple[Observations, bool],
    normalizer: Normalizer | None,
    saw_masks: Array,
    obs: StoredObs,
    mask: Array | None,
    valid: Array,
) -> tuple[Normalizer | None, Normalizer | None, Array]:
    """The normalizer to learn from this rollout with, the one to act with next, and `saw_masks`."""
    observations, starts_blind = policy
    saw_masks = saw_masks if mask is None else saw_masks | ~mask.all()
    if normalizer is None:
        return None, None, saw_masks
    updated = normalizer.update(observations.box_values(obs), valid)
    # A new built-in policy ignores its observations, so the first rollout can be used at once.
    is_new = starts_blind & (normalizer.moments.count == 0)
    return jax.tree.map(partial(jnp.where, is_new), updated, normalizer), updated, saw_masks
