"""Finds out whether an action changes only its own reward, as an answer to a question does.

There every later reward is noise in the gradient, and γ = 0 loses nothing. The random part of an
action is independent of all that came before it, so whatever it is correlated with, it has caused.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Scalar

from surefoot.algorithms.batch import Transitions
from surefoot.algorithms.returns import PerStep
from surefoot.math.statistics import safe_divide
from surefoot.policies.actor import Actor
from surefoot.policies.distributions import parts_of
from surefoot.policies.policy import Policy

_PROJECTIONS = 8
_LAGS = (0, 1, 2, 4, 8)
_ONE_TEST, _MANY_TESTS = 4.0, 5.5  # t-statistics that chance does not reach


class Influence(NamedTuple):
    """Over the run, sums of products of the action's random part with what followed it.

    The first cause is how much likelier than usual the action was. The first effect is on its own
    reward, and the rest are on later rewards, on termination and on the next observation.
    """

    sums: Float[Array, "causes effects"]
    squares: Float[Array, "causes effects"]

    @classmethod
    def create(cls, policy: Policy) -> Self:
        observations = policy.observations
        seen = _PROJECTIONS if observations.is_index else observations.width
        zeros = jnp.zeros((1 + _PROJECTIONS, len(_LAGS) + 1 + seen))
        return cls(zeros, zeros)

    def add(self, actor: Actor, fresh: Transitions) -> Self:
        """`actor` chose these steps' actions."""

        def added() -> Influence:
            causes = jnp.where(fresh.valid[..., None], _causes(actor, fresh), 0)
            effects = jnp.where(fresh.valid[..., None], _effects(fresh), 0)
            sums, squares = (jnp.einsum("tec,tef->cf", causes**n, effects**n) for n in (1, 2))
            return Influence(self.sums + sums, self.squares + squares)

        if fresh.features.images or fresh.features.sequences:  # which could hide an effect
            return self
        return jax.lax.cond(self._is_lasting, lambda: self, added)

    @property
    def is_immediate(self) -> Scalar:
        return (self._t_statistics[0, 0] > _ONE_TEST) & ~self._is_lasting

    @property
    def _is_lasting(self) -> Scalar:
        return jnp.abs(self._t_statistics[:, 1:]).max() > _MANY_TESTS

    @property
    def _t_statistics(self) -> Array:
        return safe_divide(self.sums, jnp.sqrt(self.squares))


def _causes(actor: Actor, steps: Transitions) -> Float[Array, "time env causes"]:
    distribution, size = actor(steps.features), actor.actions.continuous
    (gaussian, categorical), deviations = parts_of(distribution), []
    if gaussian:
        std = jnp.exp(gaussian.log_std)[None, None]
        deviations.append((steps.action[..., :size] - gaussian.mean) / std)
    if categorical:
        chosen = jax.nn.one_hot(steps.action[..., size:].astype(int), categorical.logits.shape[-1])
        deviations.append(jax.lax.collapse(chosen - jax.nn.softmax(categorical.logits), 2))
    deviation = jnp.concatenate(deviations, axis=-1)
    likelihood = distribution.log_prob(steps.action) + distribution.entropy()
    return jnp.dstack([likelihood, deviation @ _fixed_noise(deviation.shape[-1])])


def _effects(steps: Transitions) -> Float[Array, "time env effects"]:
    before, after = steps.features.vector, steps.next_features.vector
    if before.ndim == 2:
        before, after = (
            jnp.cos(each[..., None] * _fixed_noise(1)[None]) for each in (before, after)
        )
    # The reward before the action is a baseline that it cannot have changed. Signs have no units.
    reward = jnp.where(steps.valid, steps.reward, jnp.nan)
    rises = [jnp.sign(jnp.nan_to_num(_later(reward, lag) - _later(reward, -1))) for lag in _LAGS]
    return jnp.dstack([*rises, steps.terminated, after - before])


def _later(rows: PerStep, lag: int) -> PerStep:
    """NaN beyond the rollout."""
    return rows.at[np.arange(len(rows)) + lag].get(mode="fill", wrap_negative_indices=False)


def _fixed_noise(rows: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((rows, _PROJECTIONS), np.float32)
