"""Measures how far a Q critic should look ahead: the horizon, 1 / (1 − γ).

A far horizon is nearer the undiscounted return, and a near one has less noise. It starts from the
episodes' length, and grows by 2% an update while the run's own rewards show that it is too near.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Int, Scalar, ScalarLike

from surefoot.algorithms.batch import Transitions
from surefoot.algorithms.returns import Flags, PerStep
from surefoot.math.statistics import Moments

USUAL_STEPS = 100

_EPISODE_SHARE, _LEAST_FOR_EPISODES = 0.2, 20
_RATE, _MAX_STRETCH = 0.02, 5.0
_EARLY_SAMPLES, _LATE_SAMPLES = 400, 4000
_CLEAR_GAP = 0.3  # in stds of the reward


class StageRewards(NamedTuple):
    """Of one part of each episode, at the run's start and lately."""

    first: Moments
    recent: Moments

    def add(self, reward: PerStep, inside: Flags, samples: ScalarLike) -> Self:
        kept = Moments(self.recent.count.clip(max=samples), self.recent.mean, self.recent.std)
        recent = kept.merge(Moments.of(reward, inside))
        return type(self)(optax.tree.where(self.first.count < samples, recent, self.first), recent)

    @property
    def gain(self) -> Scalar:
        return self.recent.mean - self.first.mean


class Horizon(NamedTuple):
    stretch: Scalar
    """The horizon over the one that it starts from."""
    ages: Int[Array, " env"]
    longest_episode: Scalar
    early: StageRewards
    late: StageRewards

    @classmethod
    def create(cls, envs: int) -> Self:
        rewards = StageRewards(Moments.empty(), Moments.empty())
        return cls(jnp.float32(1), jnp.zeros(envs, jnp.int32), jnp.int32(0), rewards, rewards)

    def steps(self, needs_foresight: Scalar) -> Scalar:
        """`needs_foresight`, from 0 to 1, says that endings or rare rewards must be seen coming."""
        share = (_EPISODE_SHARE * self.longest_episode).clip(_LEAST_FOR_EPISODES, USUAL_STEPS)
        share = jnp.where(self.longest_episode > 0, share, USUAL_STEPS)
        return self.stretch * (share + needs_foresight * (USUAL_STEPS - share))

    def add(self, fresh: Transitions, may_grow: ScalarLike) -> Self:
        def count(age: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
            valid, ended = row
            return jnp.where(valid & ended, 0, age + valid), age

        valid, reward = fresh.valid, fresh.reward
        next_ages, ages = jax.lax.scan(count, self.ages, (valid, fresh.ended))
        return type(self)(
            jnp.minimum(self.stretch * (1 + _RATE * may_grow * self._is_myopic), _MAX_STRETCH),
            next_ages,
            jnp.max(ages + 1, where=valid & fresh.ended, initial=self.longest_episode),
            self.early.add(reward, valid & (ages < USUAL_STEPS // 2), _EARLY_SAMPLES),
            self.late.add(reward, valid & (ages >= USUAL_STEPS), self._late_samples),
        )

    @property
    def _late_samples(self) -> Scalar:
        """From no more episodes than the early ones, or they would lag behind as learning goes."""
        as_many = _EARLY_SAMPLES * (self.longest_episode - USUAL_STEPS) / (USUAL_STEPS // 2)
        return jnp.where(as_many > 0, as_many.clip(_EARLY_SAMPLES, _LATE_SAMPLES), _LATE_SAMPLES)

    @property
    def _is_myopic(self) -> Scalar:
        """The policy has learned to gain at an episode's start in a way that it cannot keep up."""
        early, late = self.early, self.late
        gap = _CLEAR_GAP * early.recent.std
        return (
            (late.first.count >= self._late_samples)
            & (early.gain > jnp.maximum(gap, 3 * late.gain))
            & (early.recent.mean - late.recent.mean > gap)
        )
