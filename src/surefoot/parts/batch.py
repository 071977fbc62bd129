"""What an estimator hands to an update."""

from typing import NamedTuple, Self

import jax
from jax import Array

from surefoot.maths.statistics import masked_mean, standardise
from surefoot.parts.policy import Actor


class Tick(NamedTuple):
    """Where an update stands in its run."""

    number: Array
    """Of this update, from zero."""
    remaining: Array
    """The share of the budget that was left before this one."""
    key: Array


class Batch(NamedTuple):
    """Weighted actions, [time, env copy, ...]. Σ weight × ∇log π(action) estimates ∇J."""

    features: Array
    action: Array
    weight: Array
    """In the env's reward units, and zero on padding."""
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

    def kl(self, old: Actor, new: Actor) -> Array:
        return self.mean(old(self.features).kl(new(self.features)))

    def slopes(self, actor: Actor, direction: Actor) -> Array:
        """Each step's share of the slope of J along `direction`."""
        return self.weight * jax.jvp(self.log_probs, (actor,), (direction,))[1]
