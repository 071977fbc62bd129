"""What an estimator hands to an update."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from surefoot.maths.statistics import masked_mean, standardise
from surefoot.parts.policy import Actor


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
    """The share of the budget that was left before this one."""
    planned: Array
    """How many updates the whole run is expected to take."""
    key: Array
    last_step: Actor
    """The change that the previous update made."""
    constants: Constants | None = None
    """As measured so far, for updates that ask for them."""


class Batch(NamedTuple):
    """Weighted actions, [time, env copy, ...]. Σ weight × ∇log π(action) estimates ∇J."""

    features: Array
    action: Array
    weight: Array
    """In the env's reward units, and zero on padding."""
    value_target: Array
    """What the critic should have predicted."""
    valid: Array
    ended: Array

    def standardised(self) -> Self:
        """With weights of zero mean and unit spread, for updates that have no use for units."""
        return self._replace(weight=standardise(self.weight, self.valid))

    def log_probs(self, actor: Actor) -> Array:
        return actor(self.features).log_prob(self.action)

    def mean(self, per_step: Array) -> Array:
        return masked_mean(per_step, self.valid)

    def surrogate(self, actor: Actor, entropy_coef: float) -> Array:
        """A mean over steps whose gradient is the policy gradient, plus an entropy bonus."""
        distribution = actor(self.features)
        per_step = self.weight * distribution.log_prob(self.action)
        return self.mean(per_step + entropy_coef * distribution.entropy())

    def gain(self, old: Actor, new: Actor) -> Array:
        """The change in J that importance sampling predicts."""
        return (self.weight * jnp.expm1(self.log_probs(new) - self.log_probs(old))).sum()

    def kl(self, old: Actor, new: Actor) -> Array:
        return self.mean(old(self.features).kl(new(self.features)))

    def slopes(self, actor: Actor, direction: Actor) -> Array:
        """Each step's share of the slope of J along `direction`."""
        return self.weight * jax.jvp(self.log_probs, (actor,), (direction,))[1]
