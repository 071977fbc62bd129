"""Distributions over actions, batched along any leading axes.

Sampling is a function of noise drawn beforehand, so that a rollout's noise can be drawn at once.
Zero noise gives the mode.
"""

import math
from typing import NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from surefoot.math.arrays import array_module, broadcast_rows, concatenate

# The logit of a choice that is ruled out. Infinity would turn 0 × log 0 into NaN.
MASKED = -1e30
_MIN_LOGIT_CURVATURE = 0.05


class Distribution(Protocol):
    """What an `Actor` gives: a Gaussian, a categorical, or both for a mixed action space."""

    def sample(self, noise: Float[Array, "*batch noise"]) -> Array:
        """`noise` comes from `policy.actions.draw_noise`."""
        ...

    def log_prob(self, action: Array) -> Float[Array, "*batch"]:
        """Of samples, as a `Trajectory` stores them."""
        ...

    def entropy(self) -> Float[Array, "*batch"]:
        """In nats."""
        ...

    def kl(self, other: Self) -> Float[Array, "*batch"]:
        """KL(self ‖ other)."""
        ...

    def distance(self, other: Self) -> Float[Array, "*batch"]:
        """What a KL budget limits: the KL, or the logits' change where a softmax is saturated."""
        ...


class Categorical(NamedTuple):
    """Independent choices. An action is an index for each."""

    logits: Float[Array, "*batch choices options"]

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
        drift = (other.logits - self.logits).var(-1, where=self.logits > MASKED)
        return jnp.maximum(self.kl(other), _MIN_LOGIT_CURVATURE * drift.sum(-1))


class Gaussian(NamedTuple):
    """Independent normal components."""

    mean: Float[Array, "*batch size"]
    log_std: Float[Array, " size"]

    def sample(self, noise: Array) -> Array:
        """`noise` is standard normal."""
        std = array_module(self.log_std).exp(self.log_std)
        return self.mean + broadcast_rows(std, self.mean) * noise

    def log_prob(self, action: Array) -> Array:
        return self._log_density(self._standardize(action))

    def conditional_log_prob(self, action: Array, correlation: Array) -> Array:
        """Each row's log density given the row before, for noise with this correlation.

        Time is the first axis, and `correlation` is zero on any row that starts afresh.
        """
        noise, share = self._standardize(action), jnp.sqrt(1 - correlation**2)
        fresh = (noise - correlation[..., None] * jnp.roll(noise, 1, axis=0)) / share[..., None]
        return self._log_density(fresh) - len(self.log_std) * jnp.log(share)

    def entropy(self) -> Array:
        entropy = (self.log_std + math.log(2 * math.pi * math.e) / 2).sum()
        return jnp.broadcast_to(entropy, self.mean.shape[:-1])

    def kl(self, other: Self) -> Array:
        log_ratio = self.log_std - other.log_std
        shift = (other._standardize(self.mean) ** 2).sum(-1) / 2
        return shift + (jnp.expm1(2 * log_ratio) / 2 - log_ratio).sum()

    def distance(self, other: Self) -> Array:
        return self.kl(other)

    def _standardize(self, action: Array) -> Array:
        return (action - self.mean) * broadcast_rows(jnp.exp(-self.log_std), self.mean)

    def _log_density(self, noise: Array) -> Array:
        return -(noise**2).sum(-1) / 2 - (self.log_std + math.log(2 * math.pi) / 2).sum()


class Mixed(NamedTuple):
    """An action, like its noise, is one float vector: the Gaussian's part, then the choices'."""

    gaussian: Gaussian
    categorical: Categorical

    def sample(self, noise: Array) -> Array:
        normal, gumbel = self._split(noise)
        chosen = self.categorical.sample(gumbel).astype("float32")
        return concatenate([self.gaussian.sample(normal), chosen])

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


def parts_of(distribution: Distribution) -> tuple[Gaussian | None, Categorical | None]:
    if isinstance(distribution, Mixed):
        return distribution
    if isinstance(distribution, Gaussian):
        return distribution, None
    assert isinstance(distribution, Categorical)
    return None, distribution
