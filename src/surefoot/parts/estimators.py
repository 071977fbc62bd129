"""Estimators: from a trajectory to a weight for each action. They own the critic."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import jax.numpy as jnp
from jax import Array

from surefoot.maths.returns import discounted_sum, leave_one_out_mean, td_errors
from surefoot.maths.statistics import explained_variance, masked_mean
from surefoot.parts.batch import Batch
from surefoot.parts.critic import Critic, CriticFit
from surefoot.parts.policy import Policy
from surefoot.parts.trajectory import Trajectory


class Estimate(NamedTuple):
    batch: Batch
    objective: Array
    """J, the expected discounted return."""
    ceiling: Array
    """The J of a policy that always earned this trajectory's best reward."""
    explained_variance: Array


class Estimator(Protocol):
    @property
    def critic_fit(self) -> CriticFit | None: ...

    @property
    def whole_episodes(self) -> bool:
        """Whether each env copy must bring exactly one episode."""
        ...

    @property
    def start_decay(self) -> float:
        """The weight of an action one step back in the episode, beside the present one's.

        It is 1 where weights carry γ^t. Without γ^t every step counts as a start, and it is γ.
        """
        ...

    def estimate(
        self, critic: Critic | None, policy: Policy, trajectory: Trajectory
    ) -> Estimate: ...


@dataclass(frozen=True)
class GeneralisedAdvantage:
    """GAE, on segments that may begin and end inside episodes."""

    gamma: float
    gae_lambda: float
    critic_fit: CriticFit

    whole_episodes = False

    @property
    def start_decay(self) -> float:
        return self.gamma

    def estimate(self, critic: Critic | None, policy: Policy, trajectory: Trajectory) -> Estimate:
        assert critic is not None
        features, valid, ended = policy.features(trajectory.obs), trajectory.valid, trajectory.ended
        value, next_value = critic(features), critic(policy.features(trajectory.next_obs))
        errors = td_errors(trajectory.reward, value, next_value, trajectory.terminated, self.gamma)
        advantage = discounted_sum(jnp.where(valid, errors, 0), ended, self.gamma * self.gae_lambda)
        target = value + advantage

        # Roughly E Σ γ^t over an episode, which turns a mean over steps into the units of J.
        stopping = 1 - self.gamma * (1 - masked_mean(ended, valid))
        length = 1 / jnp.where(stopping > 0, stopping, 1 / valid.size)
        centred = jnp.where(valid, advantage - masked_mean(advantage, valid), 0)
        return Estimate(
            Batch(
                features, trajectory.action, centred * length / valid.sum(), target, valid, ended
            ),
            objective=length * masked_mean(trajectory.reward, valid),
            ceiling=_ceiling(trajectory, 1 / (1 - self.gamma) if self.gamma < 1 else length),
            explained_variance=explained_variance(value, target, valid),
        )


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

    @property
    def start_decay(self) -> float:
        return 1 if self.discounted else self.gamma

    def estimate(self, critic: Critic | None, policy: Policy, trajectory: Trajectory) -> Estimate:
        features, valid, ended = policy.features(trajectory.obs), trajectory.valid, trajectory.ended
        returns = discounted_sum(trajectory.reward, ended, self.gamma)
        baseline = jnp.zeros_like(returns)
        if critic is not None:
            baseline = critic(features)
        elif self.leave_one_out:
            baseline = leave_one_out_mean(returns, valid)

        length, episodes = valid.shape
        discounts = jnp.float32(self.gamma) ** jnp.arange(length, dtype=jnp.float32)[:, None]
        weight = jnp.where(valid, returns - baseline, 0) * (discounts if self.discounted else 1)
        return Estimate(
            Batch(features, trajectory.action, weight / episodes, returns, valid, ended),
            objective=returns[0].mean(),
            ceiling=_ceiling(trajectory, discounts.sum()),
            explained_variance=explained_variance(baseline, returns, valid),
        )


def _ceiling(trajectory: Trajectory, longest: Array | float) -> Array:
    best = jnp.max(trajectory.reward, where=trajectory.valid, initial=-jnp.inf)
    return jnp.maximum(best, best * longest)
