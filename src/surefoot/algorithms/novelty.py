"""A bonus for reaching seldom seen states, which is paid only while rewards are rare.

With φ a state's random Fourier features and Σ their second moment over the run, φᵀΣ⁻¹φ is about one
over the share of visits that were near that state. The bonus is its logarithm.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Scalar, ScalarLike

from surefoot.algorithms.batch import Transitions
from surefoot.algorithms.q_critic import ActionInput
from surefoot.algorithms.returns import PerStep
from surefoot.envs.actions import Actions
from surefoot.envs.observations import Observations
from surefoot.math.statistics import Moments, masked_mean

_FEATURES = 128
_RIDGE = 1e-4
_MOSTLY, _WHOLLY = 0.5, 0.99
_NEW_RARITY_SHARE = 0.05
# The bonus's size before any reward has given it a unit. The first reward then outweighs it.
_NO_UNIT = 1e-12


class Novelty(NamedTuple):
    frequencies: Float[Array, "inputs features"]
    phases: Float[Array, " features"]
    moment: Float[Array, "features features"]
    rarity: Scalar
    """The share of recent updates in which rewards were rare."""

    @classmethod
    def create(cls, observations: Observations, rng: np.random.Generator) -> Self:
        std = 1 if observations.is_index else max(observations.width, 1) ** -0.5
        frequencies = std * rng.standard_normal((observations.width, _FEATURES), np.float32)
        phases = 2 * np.pi * rng.random(_FEATURES, np.float32)
        moment = np.zeros((_FEATURES, _FEATURES), np.float32)
        return cls(*jax.device_put([frequencies, phases, moment, np.float32(0)]))

    def add(self, fresh: Transitions, is_rare: Scalar, update: ScalarLike) -> Self:
        """Later rollouts count a little more, since the scaling of observations drifts."""
        features = jnp.where(fresh.valid[..., None], self._features(fresh), 0)
        moment = jnp.einsum("tei,tej->ij", features, features) / jnp.maximum(fresh.valid.sum(), 1)
        share = jnp.maximum(1 / (update + 1), _NEW_RARITY_SHARE)
        return self._replace(
            moment=self.moment + 2 / (update + 2) * (moment - self.moment),
            rarity=self.rarity + share * (is_rare - self.rarity),
        )

    def bonus(self, steps: Transitions, weight: ScalarLike) -> PerStep:
        """For each successor. Its std is `weight` times the rewards' mean deviation, and its mean
        is zero, so that it neither pays for staying alive nor for ending an episode."""
        rewards = Moments.of(steps.reward, steps.valid)
        deviation = masked_mean(jnp.abs(steps.reward - rewards.mean), steps.valid)
        unit = jnp.where(rewards.scale > 0, deviation, jnp.abs(rewards.mean))
        weight = weight * jnp.where(self.rarity > _NEW_RARITY_SHARE, self.rarity, 0)

        def computed() -> PerStep:
            features = self._features(steps)
            precision = jnp.linalg.inv(self.moment + _RIDGE * jnp.eye(_FEATURES))
            novelty = jnp.log(jnp.maximum(((features @ precision) * features).sum(-1), _RIDGE))
            standardized = Moments.of(novelty, steps.valid).standardize(novelty)
            return weight * jnp.where(unit > 0, unit, _NO_UNIT) * standardized

        return jax.lax.cond(weight > 0, computed, lambda: jnp.zeros_like(steps.reward))

    def _features(self, steps: Transitions) -> Float[Array, "time env features"]:
        vector = steps.next_features.vector
        angles = self.frequencies[vector] if vector.ndim == 2 else vector @ self.frequencies
        return jnp.cos(angles + self.phases[None, None]) * (2 / _FEATURES) ** 0.5


def are_rewards_rare(steps: Transitions, actions: Actions, has_terminated: Scalar) -> Scalar:
    """Whether most rewards say nothing of the state: they repeat, or only charge for the action.

    A constant reward for staying alive does say something, once episodes end early.
    """
    reward, pairs = steps.reward, steps.valid[1:] & steps.valid[:-1]
    repeats = pairs & (reward[1:] == reward[:-1])
    pays_for_living = has_terminated & (masked_mean(reward[1:] > 0, repeats) > _MOSTLY)
    is_rare = (masked_mean(repeats, pairs) > _MOSTLY) & ~pays_for_living
    if (continuous := ActionInput.taken(actions, steps.action).continuous) is None:
        return is_rare
    effort = (continuous**2).sum(-1)
    both = (Moments.of(each, steps.valid).standardize(each) for each in (reward, effort))
    return is_rare | (masked_mean(jnp.multiply(*both), steps.valid) < -_WHOLLY)
