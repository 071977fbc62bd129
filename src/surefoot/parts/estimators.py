"""Estimators: from a trajectory to a weight for each action. They own the critic."""

from dataclasses import dataclass
from typing import Any, Protocol

import jax.numpy as jnp
import numpy as np
from jax import Array

from surefoot.maths.returns import discounted_sum, td_errors
from surefoot.maths.statistics import explained_variance, masked_mean
from surefoot.parts.batch import Batch, Tick
from surefoot.parts.critic import CriticFit, CriticState
from surefoot.parts.policy import Policy
from surefoot.parts.spaces import Space
from surefoot.parts.trajectory import Trajectory


class Estimator(Protocol):
    def init(self, observation_space: Space, rng: np.random.Generator) -> Any: ...

    def estimate(
        self, state: Any, policy: Policy, trajectory: Trajectory, tick: Tick
    ) -> tuple[Batch, Any, dict[str, Array]]:
        """The batch, the next state and diagnostics."""
        ...


@dataclass(frozen=True)
class GeneralisedAdvantage:
    """GAE, on segments that may begin and end inside episodes."""

    gamma: float
    gae_lambda: float
    critic_fit: CriticFit

    def init(self, observation_space: Space, rng: np.random.Generator) -> CriticState:
        return self.critic_fit.init(observation_space, rng)

    def estimate(
        self, state: CriticState, policy: Policy, trajectory: Trajectory, tick: Tick
    ) -> tuple[Batch, CriticState, dict[str, Array]]:
        features, valid = policy.features(trajectory.obs), trajectory.valid
        value = state.critic(features)
        next_value = state.critic(policy.features(trajectory.next_obs))
        errors = td_errors(trajectory.reward, value, next_value, trajectory.terminated, self.gamma)
        advantage = discounted_sum(
            jnp.where(valid, errors, 0), trajectory.ended, self.gamma * self.gae_lambda
        )
        target = value + advantage

        centred = jnp.where(valid, advantage - masked_mean(advantage, valid), 0)
        weight = centred * _discounted_length(trajectory, self.gamma) / valid.sum()
        return (
            Batch(features, trajectory.action, weight, valid, trajectory.ended),
            self.critic_fit.fit(state, features, target, valid, tick),
            {"explained_variance": explained_variance(value, target, valid)},
        )


def _discounted_length(trajectory: Trajectory, gamma: float) -> Array:
    """Roughly E Σ γ^t over an episode, which turns a mean over steps into the units of J."""
    ending = masked_mean(trajectory.ended, trajectory.valid)
    return 1 / jnp.maximum(1 - gamma * (1 - ending), 1 / trajectory.valid.size * (gamma == 1))
