"""A trajectory as the networks read it, the same with weighted actions, and its minibatches."""

import math
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Scalar, Shaped

from surefoot.collectors.trajectory import Trajectory
from surefoot.envs.observations import Features
from surefoot.math.statistics import masked_mean, masked_rms, safe_divide, t_statistic
from surefoot.policies.actor import Actor
from surefoot.policies.distributions import Gaussian
from surefoot.policies.policy import Policy


class Batch(NamedTuple):
    """Weighted actions, such that Σ weight × ∇log π(action) estimates ∇J."""

    features: Features
    action: Shaped[Array, "time env action"]
    weight: Float[Array, "time env"]
    """An advantage or a return, in the env's reward units. Zero on padding."""
    valid: Bool[Array, "time env"]
    ended: Bool[Array, "time env"]
    correlation: Float[Array, "time env"] | None = None

    def log_probs(self, actor: Actor) -> Float[Array, "time env"]:
        """log π(action), with masks, memory and correlated noise accounted for."""
        distribution = actor(self.features)
        if self.correlation is not None and isinstance(distribution, Gaussian):
            return distribution.conditional_log_prob(self.action, self.correlation)
        return distribution.log_prob(self.action)

    def mean(self, per_step: Float[Array, "time env"]) -> Scalar:
        """The mean over the valid rows."""
        return masked_mean(per_step, self.valid)

    def kl(self, old: Actor, new: Actor) -> Scalar:
        """The mean of KL(old ‖ new)."""
        return self.mean(old(self.features).kl(new(self.features)))

    @property
    def weight_rms(self) -> Scalar:
        return masked_rms(self.weight, self.valid)

    def normalized(self) -> Self:
        """With weights whose root mean square is 1, whatever the rewards' units."""
        return self._replace(weight=safe_divide(self.weight, self.weight_rms))

    def derivative_along(self, actor: Actor, direction: Actor) -> Float[Array, "time env"]:
        return jax.jvp(self.log_probs, (actor,), (direction,))[1]

    def slope(self, derivative: Float[Array, "time env"]) -> Scalar:
        """The slope of J as a t-statistic, from a `derivative_along` of log π."""
        return t_statistic(self.normalized().weight * derivative)

    def split_time(self, count: int) -> Self:
        """Cut each env's rows into `count` pieces, which lie side by side like more envs."""
        length = math.ceil(len(self.valid) / count)

        def cut(leaf: Array) -> Array:
            padding = [(0, count * length - len(leaf))] + [(0, 0)] * (leaf.ndim - 1)
            pieces = jnp.pad(leaf, padding).reshape(count, length, *leaf.shape[1:])
            return pieces.swapaxes(0, 1).reshape(length, count * leaf.shape[1], *leaf.shape[2:])

        pieces = jax.tree.map(cut, self)
        if pieces.correlation is None:
            return pieces
        return pieces._replace(correlation=pieces.correlation.at[0].set(0))


class Transitions(NamedTuple):
    """A `Trajectory` whose observations have become `Features`."""

    features: Features
    next_features: Features
    action: Shaped[Array, "time env action"]
    reward: Float[Array, "time env"]
    terminated: Bool[Array, "time env"]
    ended: Bool[Array, "time env"]
    valid: Bool[Array, "time env"]
    correlation: Float[Array, "time env"] | None

    @classmethod
    def of(cls, trajectory: Trajectory, policy: Policy) -> Self:
        """Normalize a trajectory's observations as `policy` does."""
        ended, valid = trajectory.ended, trajectory.valid
        features = policy.features(trajectory.obs, trajectory.mask, trajectory.memory)
        if trajectory.memory is not None:
            features = features._replace(restart=jnp.roll(ended | ~valid, 1, axis=0))
        next_features = policy.features(trajectory.next_obs, None, trajectory.next_memory)
        outcome = trajectory.reward.astype(jnp.float32), trajectory.terminated, ended, valid
        return cls(features, next_features, trajectory.action, *outcome, trajectory.correlation)

    def weighted(self, weight: Float[Array, "time env"]) -> Batch:
        """The actions with these weights, such as advantages."""
        weight = jnp.where(self.valid, weight, 0)
        return Batch(self.features, self.action, weight, self.valid, self.ended, self.correlation)


def minibatch_rows(key: Array, rows: int, epochs: int, minibatches: int) -> Int[Array, "step row"]:
    """Row numbers that cover every row in each epoch, without a sort, which is slow on a CPU.

    Rows are laid out in lines of one row per minibatch, and each line is rotated at random. So
    every minibatch is a stratified sample of the rollout. Where the count does not divide the
    rows, a few of them appear twice.
    """
    size = math.ceil(rows / minibatches)
    turn = (jax.random.bits(key, (epochs, 1, size)) % minibatches).astype(jnp.int32)
    place = (jnp.arange(minibatches)[None, :, None] + turn) % minibatches
    line_start = minibatches * jnp.arange(size)[None, None, :]
    return ((line_start + place) % rows).reshape(-1, size)
