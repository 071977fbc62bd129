"""Tests a Q critic on a rollout that it has not seen.

With G the return that followed an action, the true gradient less the critic's is
b = E Σ_t ∇log π(a_t) (G_t − Q(s_t, a_t)). The critic's bias is ‖b‖², which is measured as the
signal in a gradient is: from independent groups of envs.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray, Scalar

from surefoot.algorithms.batch import Batch, Transitions
from surefoot.algorithms.gae import discounted_length
from surefoot.algorithms.gradient_stats import (
    GROUP_AXIS,
    GradientStats,
    GradientStatsState,
    signal_and_noise,
)
from surefoot.algorithms.parts import Estimate, StepContext, max_objective
from surefoot.algorithms.protocol import Diagnostics
from surefoot.algorithms.q_critic import ActionInput, QCritic
from surefoot.algorithms.q_gradient import ActionSlopes
from surefoot.algorithms.q_regression import ActionValues
from surefoot.algorithms.returns import PerStep
from surefoot.math.statistics import explained_variance, masked_mean, safe_divide
from surefoot.policies.actor import Actor


class CriticCheck(NamedTuple):
    estimate: Estimate
    """Its batch is weighted by sampled advantages, G − V."""
    residual: PerStep
    """G − Q, in the same units."""
    step_weight: Scalar
    """Turns a sum over steps into the units of J."""

    @classmethod
    def of(
        cls, critic: QCritic, actor: Actor, steps: Transitions, gamma: Scalar, key: PRNGKeyArray
    ) -> Self:
        """G follows the rewards to the end of the rollout, and the critic from there."""
        actions, (next_key, own_key) = actor.actions, jax.random.split(key)
        values = ActionValues.of(critic, actor, steps, next_key)
        valid, returns = values.valid, values.returns(steps, gamma, lambda_=1, correction=1)
        noise = jax.random.normal(own_key, (*valid.shape, actions.continuous))
        usual = ActionInput.expected(actions, actor(steps.features), noise)
        advantage, length = (
            returns - critic(steps.features, usual).mean(0),
            discounted_length(steps, gamma),
        )
        weight = length / jnp.maximum(valid.sum(), 1)
        advantage, residual = (
            jnp.where(valid, weight * (each - masked_mean(each, valid)), 0)
            for each in (advantage, returns - values.taken)
        )
        estimate = Estimate(
            steps.weighted(advantage),
            objective=length * masked_mean(steps.reward, steps.valid),
            max_objective=max_objective(steps, jnp.maximum(safe_divide(1, 1 - gamma), length)),
            explained_variance=explained_variance(values.taken, returns, valid),
            gamma=gamma,
            start_decay=gamma,
        )
        return cls(estimate, residual, weight)


@dataclass(frozen=True)
class CriticStats:
    """The gradient's statistics where it comes from a critic, and that critic's bias."""

    stats: GradientStats = GradientStats(whole_episodes=False)

    def init(self, actor: Actor, shape: tuple[int, ...]) -> GradientStatsState:
        return self.stats.init(actor, shape)

    def measure(
        self,
        state: GradientStatsState,
        actor: Actor,
        critic: QCritic,
        fresh: CriticCheck,
        context: StepContext,
    ) -> tuple[GradientStatsState, Diagnostics]:
        def through_critic(at: Actor, group: Batch) -> Scalar:
            key = jax.random.fold_in(context.key, jax.lax.axis_index(GROUP_AXIS))
            q = ActionSlopes.of(
                lambda action: critic(group.features, action).mean(0),
                *(at.actions, actor(group.features), key),
            )
            surrogate = q.surrogate(at.actions, at(group.features))
            return fresh.step_weight * surrogate.sum(where=group.valid)

        state, found = self.stats.measure(state, actor, fresh.estimate, context, through_critic)
        errors = fresh.estimate.batch._replace(weight=fresh.residual)
        gradients = self.stats.group_gradients(actor, errors)
        has_groups = len(jax.tree.leaves(gradients)[0]) > 1
        bias = signal_and_noise(gradients)[0] if has_groups else jnp.float32(jnp.nan)
        return state, found | {"critic_bias": bias}
