"""Distributions over actions, batched along any leading axes.

Sampling is a function of noise drawn beforehand, so that a rollout's noise can be drawn at once.
Zero noise gives the mode.
"""

import math
from typing import NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
from jax import Array

from surefoot.maths.arrays import for_rows, joined, library

# The logit of a choice that is ruled out. Infinity would turn 0 × log 0 into NaN.
IMPOSSIBLE = -1e30
_LEAST_LOGIT_CURVATURE = 0.05


class Distribution(Protocol):
    def sample(self, noise: Array) -> Array: ...

    def log_prob(self, action: Array) -> Array: ...

    def entropy(self) -> Array: ...

    def kl(self, other: Self) -> Array:
        """KL(self ‖ other)."""
        ...

    def distance(self, other: Self) -> Array:
        """What a KL budget limits: the KL, unless that is blind to a large change."""
        ...


class Categorical(NamedTuple):
    """Independent choices. An action is an index for each."""

    logits: Array
    """[..., choices, options]"""

    def sample(self, noise: Array) -> Array:
        """`noise` is standard Gumbel, and flat in the last two axes of the logits."""
        return (self.logits + noise.reshape(self.logits.shape)).argmax(-1).astype("int32")

    def log_prob(self, action: Array) -> Array:
        chosen = jax.nn.one_hot(action, self.logits.shape[-1], dtype=bool)
        return jnp.where(chosen, jax.nn.log_softmax(self.logits), 0).sum((-2, -1))

    def entropy(self) -> Array:
        log_probs = jax.nn.log_softmax(self.logits)
        return -(jnp.exp(log_probs) * log_probs).sum((-2, -1))

    def kl(self, other: Self) -> Array:
        log_probs = jax.nn.log_softmax(self.logits)
        return (jnp.exp(log_probs) * (log_probs - jax.nn.log_softmax(other.logits))).sum((-2, -1))

    def distance(self, other: Self) -> Array:
        # A saturated softmax hides its logits from the KL, until noise has carried one too far.
        drift = (other.logits - self.logits).var(-1, where=self.logits > IMPOSSIBLE)
        return jnp.maximum(self.kl(other), _LEAST_LOGIT_CURVATURE * drift.sum(-1))


class Gaussian(NamedTuple):
    """Independent normal components."""

    mean: Array
    """[..., size]"""
    log_std: Array
    """[size]"""

    def sample(self, noise: Array) -> Array:
        """`noise` is standard normal."""
        return self.mean + for_rows(library(self.log_std).exp(self.log_std), self.mean) * noise

    def log_prob(self, action: Array) -> Array:
        return self._log_density(self._in_stds(action))

    def log_prob_in_turn(self, action: Array, correlation: Array) -> Array:
        """Each row's log density given the row before, where noise follows `correlated_noise`.

        Time is the first axis, and `correlation` is zero on any row that starts afresh.
        """
        noise, share = self._in_stds(action), jnp.sqrt(1 - correlation**2)
        fresh = (noise - correlation[..., None] * jnp.roll(noise, 1, axis=0)) / share[..., None]
        return self._log_density(fresh) - len(self.log_std) * jnp.log(share)

    def entropy(self) -> Array:
        entropy = (self.log_std + math.log(2 * math.pi * math.e) / 2).sum()
        return jnp.broadcast_to(entropy, self.mean.shape[:-1])

    def kl(self, other: Self) -> Array:
        log_ratio = self.log_std - other.log_std
        shift = (other._in_stds(self.mean) ** 2).sum(-1) / 2
        return shift + (jnp.expm1(2 * log_ratio) / 2 - log_ratio).sum()

    def distance(self, other: Self) -> Array:
        return self.kl(other)

    def _in_stds(self, action: Array) -> Array:
        return (action - self.mean) * for_rows(jnp.exp(-self.log_std), self.mean)

    def _log_density(self, noise: Array) -> Array:
        return -(noise**2).sum(-1) / 2 - (self.log_std + math.log(2 * math.pi) / 2).sum()


class Mixed(NamedTuple):
    """An action, like its noise, is one float vector: the Gaussian's part, then the choices'."""

    gaussian: Gaussian
    categorical: Categorical

    def sample(self, noise: Array) -> Array:
        normal, gumbel = self._split(noise)
        chosen = self.categorical.sample(gumbel).astype("float32")
        return joined([self.gaussian.sample(normal), chosen])

    def log_prob(self, action: Array) -> Array:
        drawn, chosen = self._split(action)
        return self.gaussian.log_prob(drawn) + self.categorical.log_prob(chosen.astype(jnp.int32))

    def entropy(self) -> Array:
        return self.gaussian.entropy() + self.categorical.entropy()

    def kl(self, other: Self) -> Array:
        return self.gaussian.kl(other.gaussian) + self.categorical.kl(other.categorical)

    def distance(self, other: Self) -> Array:
        return self.gaussian.kl(other.gaussian) + self.categorical.distance(other.categorical)

    def _split(self, vector: Array) -> tuple[Array, Array]:
        size = len(self.gaussian.log_std)
        return vector[..., :size], vector[..., size:]


def correlated_noise(white: Array, correlation: Array) -> Array:
    """n_t = ρ n_{t−1} + √(1−ρ²) ε_t along the first axis. Each row is still standard normal."""

    def follow(last: Array, fresh: Array) -> tuple[Array, Array]:
        return correlation * last + jnp.sqrt(1 - correlation**2) * fresh, last

    return jax.lax.scan(follow, white[0], jnp.roll(white, -1, axis=0))[1]
