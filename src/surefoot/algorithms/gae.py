"""Generalized advantage estimation (GAE)."""

from dataclasses import dataclass, replace
from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Scalar

from surefoot.algorithms.batch import Transitions
from surefoot.algorithms.critics import Critic
from surefoot.algorithms.parts import Estimate, max_objective
from surefoot.algorithms.returns import PerStep, discounted_sum, td_errors
from surefoot.math import trees
from surefoot.math.statistics import (
    Moments,
    explained_variance,
    masked_mean,
    masked_rms,
    safe_divide,
)

_ROUNDING = 1e-4  # of a sum of rewards in float32


@dataclass(frozen=True)
class GAE:
    """A_t = Σ_k (γλ)^k δ_{t+k}, on rollouts that may begin and end inside episodes."""

    gamma: float | Array
    gae_lambda: float
    continuing_gamma: float | None = None
    """The discount until an episode has terminated. Without terminations any horizon is safe. With
    them, a near one hides an ending and a far one lets it outweigh every other difference.
    None keeps `gamma` whatever the run shows."""

    is_unbiased = False

    def given(self, has_terminated: Scalar, is_immediate: Scalar) -> Self:
        if self.continuing_gamma is None:
            return self
        gamma = jnp.where(has_terminated, self.gamma, self.continuing_gamma)
        return replace(self, gamma=jnp.where(is_immediate, 0, gamma))

    def estimate(self, critic: Critic | None, steps: Transitions) -> Estimate:
        assert critic is not None
        valid, value = steps.valid, critic(steps.features)
        errors = self._td_errors(critic, value, steps)
        # A constant error c in V adds c(1 − γ) to δ, or c at termination. Summed over unequal
        # lengths that would be noise, so subtract the c at which the mean δ is zero.
        effect = 1 - self.gamma * ~steps.terminated
        errors -= effect * safe_divide(masked_mean(errors, valid), masked_mean(effect, valid))
        advantage = self._advantages(errors, steps)
        length = discounted_length(steps, self.gamma)
        return Estimate(
            steps.weighted((advantage - masked_mean(advantage, valid)) * length / valid.sum()),
            objective=length * masked_mean(steps.reward, valid),
            max_objective=max_objective(steps, jnp.maximum(safe_divide(1, 1 - self.gamma), length)),
            explained_variance=self._explained_variance(value, effect, steps),
            gamma=self.gamma,
            start_decay=self.gamma,
        )

    def value_targets(self, critic: Critic, value: PerStep, steps: Transitions) -> PerStep:
        return value + self._advantages(self._td_errors(critic, value, steps), steps)

    def _explained_variance(self, value: PerStep, effect: PerStep, steps: Transitions) -> Scalar:
        """Of the rewards that really followed. A λ-return would score the critic against itself.

        Where a rollout cuts an episode, a constant stands for the rest. The values then vary more
        than what is left, so they may be scaled down, at most to the share of it that was seen.
        """
        valid = steps.valid
        terms = jnp.where(valid[..., None], jnp.stack([steps.reward, effect], axis=-1), 0)
        earned, seen = jnp.unstack(
            discounted_sum(terms, steps.ended[..., None], self.gamma), axis=-1
        )
        returns = earned - seen * safe_divide(*masked_mean(terms, valid))
        of_value, of_returns = Moments.of(value, valid), Moments.of(returns, valid)
        product = of_value.standardize(value) * of_returns.standardize(returns)
        slope = masked_mean(product, valid) * safe_divide(of_returns.scale, of_value.scale)
        score = explained_variance(slope.clip(masked_mean(seen, valid), 1) * value, returns, valid)
        return jnp.where(of_returns.std > _ROUNDING * masked_rms(earned, valid), score, jnp.nan)

    def _td_errors(self, critic: Critic, value: Array, steps: Transitions) -> Array:
        next_value = next_values(critic, value, steps)
        return td_errors(steps.reward, value, next_value, steps.terminated, self.gamma)

    def _advantages(self, errors: Array, steps: Transitions) -> Array:
        errors = jnp.where(steps.valid, errors, 0)
        return discounted_sum(errors, steps.ended, self.gamma * self.gae_lambda)


def discounted_length(steps: Transitions, gamma: float | Array) -> Scalar:
    """Roughly E Σ γ^t over an episode, which turns a mean over steps into the units of J."""
    stopping = 1 - gamma * (1 - masked_mean(steps.ended, steps.valid))
    return 1 / jnp.where(stopping > 0, stopping, 1 / steps.valid.size)


def next_values(critic: Critic, value: PerStep, steps: Transitions) -> PerStep:
    """V of each successor. Most are the next row's `value`, which need not be computed again."""
    if jax.default_backend() != "cpu":  # there a loop of unknown length asks the host each turn
        return critic(steps.next_features)
    followed = ~steps.ended & jnp.roll(steps.valid, -1, axis=0).at[-1].set(False)
    unknown = (steps.valid & ~followed & ~steps.terminated).any(1)
    times = jnp.flatnonzero(unknown, size=len(unknown))

    def fill(number: Array, values: Array) -> Array:
        return values.at[times[number]].set(critic(trees.take(steps.next_features, times[number])))

    return jax.lax.fori_loop(0, unknown.sum(), fill, jnp.roll(value, -1, axis=0))
