"""Distributions over actions, batched along any leading axes.

Sampling is a function of noise drawn beforehand, so that a rollout's noise can be drawn at once.
Zero noise gives the mode.
"""

import math
from typing import Protocol, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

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


class Categorical(eqx.Module):
    logits: Float[Array, "*batch choices"]

    def sample(self, noise: Array) -> Array:
        """`noise` is standard Gumbel."""
        return jnp.argmax(self.logits + noise, axis=-1).astype(jnp.int32)

    def log_prob(self, action: Array) -> Array:
        chosen = jax.nn.one_hot(action, self.logits.shape[-1], dtype=bool)
        return jnp.where(chosen, jax.nn.log_softmax(self.logits), 0).sum(-1)

    def entropy(self) -> Array:
        log_probs = jax.nn.log_softmax(self.logits)
        return -(jnp.exp(log_probs) * log_probs).sum(-1)

    def kl(self, other: Self) -> Array:
        log_probs = jax.nn.log_softmax(self.logits)
        return (jnp.exp(log_probs) * (log_probs - jax.nn.log_softmax(other.logits))).sum(-1)

    def distance(self, other: Self) -> Array:
        # A saturated softmax hides its logits from the KL, until noise has carried one too far.
        drift = (other.logits - self.logits).var(-1)
        return jnp.maximum(self.kl(other), _LEAST_LOGIT_CURVATURE * drift)


class Gaussian(eqx.Module):
    """Independent normal components."""

    mean: Float[Array, "*batch size"]
    log_std: Float[Array, "*batch size"]

    def sample(self, noise: Array) -> Array:
        """`noise` is standard normal."""
        return self.mean + jnp.exp(self.log_std) * noise

    def log_prob(self, action: Array) -> Array:
        noise = (action - self.mean) * jnp.exp(-self.log_std)
        return -(noise**2 / 2 + self.log_std + math.log(2 * math.pi) / 2).sum(-1)

    def log_prob_in_turn(self, action: Array, correlation: Array) -> Array:
        """Each row's log density given the row before, where noise follows `correlated_noise`.

        Time is the first axis, and `correlation` is zero on any row that starts afresh.
        """
        noise, kept = (action - self.mean) * jnp.exp(-self.log_std), correlation[..., None]
        share = jnp.sqrt(1 - kept**2)
        fresh = (noise - kept * jnp.roll(noise, 1, axis=0)) / share
        return -(fresh**2 / 2 + self.log_std + jnp.log(share * math.sqrt(2 * math.pi))).sum(-1)

    def entropy(self) -> Array:
        return (self.log_std + math.log(2 * math.pi * math.e) / 2).sum(-1)

    def kl(self, other: Self) -> Array:
        log_ratio = self.log_std - other.log_std
        shift = (self.mean - other.mean) * jnp.exp(-other.log_std)
        return ((jnp.expm1(2 * log_ratio) + shift**2) / 2 - log_ratio).sum(-1)

    def distance(self, other: Self) -> Array:
        return self.kl(other)


def correlated_noise(white: Array, correlation: Array) -> Array:
    """n_t = ρ n_{t−1} + √(1−ρ²) ε_t along the first axis. Each row is still standard normal."""

    def follow(last: Array, fresh: Array) -> tuple[Array, Array]:
        return correlation * last + jnp.sqrt(1 - correlation**2) * fresh, last

    return jax.lax.scan(follow, white[0], jnp.roll(white, -1, axis=0))[1]
