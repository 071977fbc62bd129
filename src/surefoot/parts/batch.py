"""What an estimator hands to an update."""

import math
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from surefoot.maths.distributions import Gaussian
from surefoot.maths.statistics import masked_mean, ratio
from surefoot.parts.actor import Actor
from surefoot.parts.spaces.observations import Features


class Constants(NamedTuple):
    """What the stationarity bound needs, in the env's reward units."""

    beta: Array
    sigma2: Array
    gap: Array


class Tick(NamedTuple):
    """What an update may know beyond its batch."""

    number: Array
    """Of this update, from zero."""
    remaining: Array
    """How much of the schedules was left before this one."""
    unspent: Array
    """How much of the budget was. It is more than that in a run that has been extended."""
    planned: Array
    """How many updates the whole run is expected to take."""
    key: Array
    last_step: Actor
    """The change that the previous update made."""
    stakes: Array | float = 1.0
    """One, or less where this batch's advantages are tiny beside those of earlier batches."""
    constants: Constants | None = None
    """As measured so far, for updates that ask for them."""


class Batch(NamedTuple):
    """Weighted actions, [time, env copy, ...]. Σ weight × ∇log π(action) estimates ∇J."""

    features: Features
    action: Array
    weight: Array
    """In the env's reward units, and zero on padding."""
    valid: Array
    ended: Array
    correlation: Array | None = None
    """Of each action's noise with that of the row before, where there is any."""

    def in_pieces(self, count: int) -> Self:
        """Each copy's time cut into `count` pieces, which lie side by side like more copies."""
        length = math.ceil(len(self.valid) / count)

        def cut(leaf: Array) -> Array:
            filler = [(0, count * length - len(leaf))] + [(0, 0)] * (leaf.ndim - 1)
            pieces = jnp.pad(leaf, filler).reshape(count, length, *leaf.shape[1:])
            return pieces.swapaxes(0, 1).reshape(length, count * leaf.shape[1], *leaf.shape[2:])

        pieces = jax.tree.map(cut, self)
        if pieces.correlation is None:
            return pieces
        return pieces._replace(correlation=pieces.correlation.at[0].set(0))

    @property
    def unit(self) -> Array:
        """The root mean square of the weights."""
        return jnp.sqrt(self.mean(self.weight**2))

    def unitless(self) -> Self:
        return self._replace(weight=ratio(self.weight, self.unit))

    def log_probs(self, actor: Actor) -> Array:
        distribution = actor(self.features)
        if self.correlation is not None and isinstance(distribution, Gaussian):
            return distribution.log_prob_in_turn(self.action, self.correlation)
        return distribution.log_prob(self.action)

    def mean(self, per_step: Array) -> Array:
        return masked_mean(per_step, self.valid)

    def gain(self, old: Actor, new: Actor) -> Array:
        """The change in J that importance sampling predicts."""
        return (self.weight * jnp.expm1(self.log_probs(new) - self.log_probs(old))).sum()

    def kl(self, old: Actor, new: Actor) -> Array:
        return self.mean(old(self.features).kl(new(self.features)))

    def slopes(self, actor: Actor, direction: Actor) -> Array:
        """Each step's share of the slope of J along `direction`."""
        return self.weight * jax.jvp(self.log_probs, (actor,), (direction,))[1]
