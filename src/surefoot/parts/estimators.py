"""Estimators: from transitions to a weight for each action. They own the critic."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
from jax import Array

from surefoot.maths import trees
from surefoot.maths.returns import discounted_sum, leave_one_out_mean, td_errors
from surefoot.maths.statistics import explained_variance, masked_mean, ratio
from surefoot.parts.batch import Batch
from surefoot.parts.critic import Critic, CriticFit
from surefoot.parts.policy import Policy
from surefoot.parts.spaces.observations import Features
from surefoot.parts.trajectory import Trajectory


class Transitions(NamedTuple):
    """A trajectory as the networks read it."""

    features: Features
    next_features: Features
    action: Array
    reward: Array
    terminated: Array
    ended: Array
    valid: Array
    correlation: Array | None

    @classmethod
    def of(cls, rows: Trajectory, policy: Policy) -> Self:
        features = policy.features(rows.obs, rows.mask, rows.memory)
        if rows.memory is not None:
            features = features._replace(fresh=jnp.roll(rows.ended | ~rows.valid, 1, axis=0))
        return cls(
            features,
            policy.features(rows.next_obs, None, rows.next_memory),
            rows.action,
            rows.reward.astype(jnp.float32),
            rows.terminated,
            rows.ended,
            rows.valid,
            rows.correlation,
        )

    def followed_by(self, newer: Self) -> Self:
        """Earlier batches lie side by side like more env copies. The oldest makes room."""
        copies = newer.valid.shape[1]
        return jax.tree.map(lambda old, new: jnp.hstack([old[:, copies:], new]), self, newer)

    def next_values(self, critic: Critic, value: Array) -> Array:
        """V of each successor. Most are the next row's `value`, which need not be found again."""
        if jax.default_backend() != "cpu":  # there a loop of unknown length asks the host each turn
            return critic(self.next_features)
        followed = ~self.ended & jnp.roll(self.valid, -1, axis=0).at[-1].set(False)
        unknown = (self.valid & ~followed & ~self.terminated).any(1)
        times = jnp.flatnonzero(unknown, size=len(unknown))

        def fill(number: Array, values: Array) -> Array:
            return values.at[times[number]].set(
                critic(trees.take(self.next_features, times[number]))
            )

        return jax.lax.fori_loop(0, unknown.sum(), fill, jnp.roll(value, -1, axis=0))

    def weighted(self, weight: Array) -> Batch:
        weight = jnp.where(self.valid, weight, 0)
        return Batch(self.features, self.action, weight, self.valid, self.ended, self.correlation)

    def ceiling(self, longest: Array | float) -> Array:
        """The J of always earning the best reward here, for a discounted length up to `longest`."""
        best = jnp.max(self.reward, where=self.valid, initial=-jnp.inf)
        return jnp.maximum(best, best * longest)


class Estimate(NamedTuple):
    batch: Batch
    objective: Array
    """J, the expected discounted return."""
    ceiling: Array
    """A guess at the most that J could be."""
    explained_variance: Array
    gamma: float | Array
    start_decay: float | Array
    """The weight of an action one step back in the episode, beside the present one's. It is 1
    where weights carry γ^t. Without γ^t every step counts as a start, and it is γ."""


class Estimator(Protocol):
    @property
    def critic_fit(self) -> CriticFit | None: ...

    @property
    def whole_episodes(self) -> bool:
        """Whether each env copy must bring exactly one episode."""
        ...

    def given(self, terminates: Array) -> Self:
        """This estimator for an env that has, or has not, been seen to terminate."""
        ...

    def estimate(self, critic: Critic | None, steps: Transitions) -> Estimate: ...

    def value_targets(self, critic: Critic, value: Array, steps: Transitions) -> Array:
        """`value` is the critic's, at each step."""
        ...


@dataclass(frozen=True)
class GeneralisedAdvantage:
    """GAE, on segments that may begin and end inside episodes."""

    gamma: float | Array
    gae_lambda: float
    critic_fit: CriticFit
    endless_gamma: float | None = None
    """The discount until an episode has terminated. Where nothing ends the values' level cancels,
    and any horizon is safe. Elsewhere a near one hides an ending, and a far one lets it outweigh
    every other difference."""

    whole_episodes = False

    def given(self, terminates: Array) -> Self:
        if self.endless_gamma is None:
            return self
        return replace(self, gamma=jnp.where(terminates, self.gamma, self.endless_gamma))

    def estimate(self, critic: Critic | None, steps: Transitions) -> Estimate:
        assert critic is not None
        valid, value = steps.valid, critic(steps.features)
        errors = self._errors(critic, value, steps)
        # A critic whose level lags adds to every error, most of all at termination. Summed over
        # unequal lengths that would be noise, so take the level at which errors cancel.
        per_level = 1 - self.gamma * ~steps.terminated
        errors -= per_level * ratio(masked_mean(errors, valid), masked_mean(per_level, valid))
        advantage = self._summed(errors, steps)

        # Roughly E Σ γ^t over an episode, which turns a mean over steps into the units of J.
        stopping = 1 - self.gamma * (1 - masked_mean(steps.ended, valid))
        length = 1 / jnp.where(stopping > 0, stopping, 1 / valid.size)
        return Estimate(
            steps.weighted((advantage - masked_mean(advantage, valid)) * length / valid.sum()),
            objective=length * masked_mean(steps.reward, valid),
            ceiling=steps.ceiling(jnp.maximum(ratio(1, 1 - self.gamma), length)),
            explained_variance=explained_variance(value, value + advantage, valid),
            gamma=self.gamma,
            start_decay=self.gamma,
        )

    def value_targets(self, critic: Critic, value: Array, steps: Transitions) -> Array:
        return value + self._summed(self._errors(critic, value, steps), steps)

    def _errors(self, critic: Critic, value: Array, steps: Transitions) -> Array:
        next_value = steps.next_values(critic, value)
        return td_errors(steps.reward, value, next_value, steps.terminated, self.gamma)

    def _summed(self, errors: Array, steps: Transitions) -> Array:
        errors = jnp.where(steps.valid, errors, 0)
        return discounted_sum(errors, steps.ended, self.gamma * self.gae_lambda)


@dataclass(frozen=True)
class MonteCarlo:
    """REINFORCE: each action is weighted by the return that followed it, less a baseline.

    Neither baseline adds bias: one comes from the other episodes, and one from earlier batches.
    """

    gamma: float
    discounted: bool
    """Weight step t by γ^t. Without that the mean is not the gradient of J."""
    leave_one_out: bool
    critic_fit: CriticFit | None

    whole_episodes = True

    def given(self, terminates: Array) -> Self:
        return self

    def estimate(self, critic: Critic | None, steps: Transitions) -> Estimate:
        returns = discounted_sum(steps.reward, steps.ended, self.gamma)
        baseline = jnp.zeros_like(returns)
        if critic is not None:
            baseline = critic(steps.features)
        elif self.leave_one_out:
            baseline = leave_one_out_mean(returns, steps.valid)

        length, episodes = steps.valid.shape
        discounts = jnp.float32(self.gamma) ** jnp.arange(length, dtype=jnp.float32)[:, None]
        return Estimate(
            steps.weighted((returns - baseline) * (discounts if self.discounted else 1) / episodes),
            objective=returns[0].mean(),
            ceiling=steps.ceiling(discounts.sum()),
            explained_variance=explained_variance(baseline, returns, steps.valid),
            gamma=self.gamma,
            start_decay=1.0 if self.discounted else self.gamma,
        )

    def value_targets(self, critic: Critic, value: Array, steps: Transitions) -> Array:
        return discounted_sum(steps.reward, steps.ended, self.gamma)
