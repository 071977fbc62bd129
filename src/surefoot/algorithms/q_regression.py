"""Fits a `QCritic` to λ-returns on replayed segments."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, PRNGKeyArray, Scalar, ScalarLike

from surefoot.algorithms.batch import Transitions
from surefoot.algorithms.kronecker import is_refresh_due
from surefoot.algorithms.q_critic import ActionInput, QCritic
from surefoot.algorithms.returns import Flags, PerStep, q_lambda_returns
from surefoot.algorithms.soap import SOAPState
from surefoot.envs.observations import Features
from surefoot.math import trees
from surefoot.math.statistics import masked_mean, safe_divide
from surefoot.policies.actor import Actor
from surefoot.policies.networks import Network

STEPS_IN_GROUP = 4
"""Only the last gradient of a group enters the optimizer's factors."""

_REFRESH_INTERVAL = 16  # updates
_FINAL_RATE_SHARE = 0.1
_PREDICTION_WEIGHT = 3.0  # times the recent squared error of Q, so that neither loss drowns
_MAX_CHANGE = 4.0  # in stds


class ActionValues(NamedTuple):
    """What the critic says of each step."""

    taken: PerStep
    """Q(s, a)."""
    following: PerStep
    """The mean of Q(s′, ·) under the actor."""
    chained: Flags
    """The next row is the next step of this episode."""
    valid: Flags
    agreement: PerStep
    """The chance that the valued policy makes the next row's choices. One where there are none."""

    @classmethod
    def of(
        cls,
        critic: QCritic,
        actor: Actor,
        steps: Transitions,
        key: PRNGKeyArray,
        pessimism: ScalarLike = 0,
        sharpness: ScalarLike = 1,
    ) -> Self:
        """A `pessimism` of 1 takes the smaller of the members' values for s′, and 0 their mean.
        The policy that is valued has the actor's logits times `sharpness`."""
        valid, after, actions = steps.valid, steps.next_features, actor.actions
        chained = valid & ~steps.ended & _next_row(valid).at[-1].set(False)
        if (mask := steps.features.mask) is not None:
            # A successor's mask is in the next row. At a time limit, the last one stands in.
            after = after._replace(mask=jnp.where(chained[..., None], _next_row(mask), mask))
            valid &= chained | steps.ended | mask.all()
            chained &= _next_row(valid)
        noise = jax.random.normal(key, (*valid.shape, actions.continuous))
        expected = ActionInput.expected(actions, actor.step(after)[0], noise, sharpness)
        members = critic(after, expected)
        following = members.mean(0) + pessimism * (members.min(0) - members.mean(0))
        action, agreement = ActionInput.taken(actions, steps.action), jnp.ones_like(following)
        if action.options is not None and expected.options is not None:
            agreement = (expected.options * _next_row(action.options)).sum(-1).mean(-1)
        return cls(critic(steps.features, action).mean(0), following, chained, valid, agreement)

    def returns(
        self, steps: Transitions, gamma: ScalarLike, lambda_: ScalarLike, correction: ScalarLike
    ) -> PerStep:
        discount = jnp.where(steps.terminated, 0, gamma)
        values = self.following, _next_row(self.taken)
        lambdas = jnp.where(self.chained, lambda_, 0)
        return q_lambda_returns(steps.reward, discount, *values, lambdas, correction)


def _next_row(rows: Array) -> Array:
    return jnp.roll(rows, -1, axis=0)


class Examples(NamedTuple):
    """Rows to fit, with their targets in the critic's units."""

    features: Features
    action: Array
    target: Float[Array, "*rows"]
    change: Float[Array, "*rows predicted"]
    valid: Bool[Array, "*rows"]

    @classmethod
    def of(cls, critic: QCritic, steps: Transitions, target: PerStep, valid: Flags) -> Self:
        change = jnp.zeros((*valid.shape, 0))
        if critic.predicted:
            change = (steps.next_features.vector - steps.features.vector)[..., : critic.predicted]
            change -= masked_mean(change, valid)[None, None]
            change /= jnp.sqrt(masked_mean(change**2, valid))[None, None] + 1e-3
        target = jnp.where(valid, safe_divide(target - critic.targets.mean, critic.targets.std), 0)
        features = critic.weighted(steps.features._replace(mask=None, restart=None))
        return cls(features, steps.action, target, change.clip(-_MAX_CHANGE, _MAX_CHANGE), valid)


class FitState(NamedTuple):
    """Of one member of the critic."""

    optimizer: SOAPState
    error: Scalar
    """The recent mean squared error."""


@dataclass(frozen=True)
class QRegression:
    """Steps of SOAP on one member of a `QCritic`, so that members can be fitted side by side."""

    minibatch_size: int
    learning_rate: float

    def init(self, member: Network) -> FitState:
        return FitState(SOAPState.create(member), jnp.float32(0.1))

    def minibatches(self, examples: Examples) -> Examples:
        """From [time, segment] to [group, step, row]. Neighbours in time go to different steps."""
        order = np.random.default_rng(0).permutation(examples.valid.size)
        size = STEPS_IN_GROUP * self.minibatch_size
        order = np.resize(order, (max(len(order) // size, 1), STEPS_IN_GROUP, self.minibatch_size))
        return trees.shard(trees.take(trees.merge_leading_axes(examples), order), axis=2)

    def fit(
        self,
        critic: QCritic,
        member: Network,
        state: FitState,
        minibatches: Examples,
        update: ScalarLike,
        remaining: ScalarLike,
    ) -> tuple[Network, FitState]:
        """A fit that is not finite is thrown away."""
        rate = self.learning_rate * jnp.maximum(remaining, _FINAL_RATE_SHARE)

        def loss(member: Network, rows: Examples) -> tuple[Scalar, Scalar]:
            action = ActionInput.taken(critic.actions, rows.action)
            value, change = critic.outputs(member, rows.features, action)
            error = masked_mean((value - rows.target) ** 2, rows.valid)
            missed = masked_mean(((change - rows.change) ** 2).sum(-1), rows.valid)
            weight = _PREDICTION_WEIGHT * state.error / max(critic.predicted, 1)
            return error + weight * missed, error

        def descend(carry: _Step, rows: Examples) -> tuple[_Step, Scalar]:
            gradient, error = jax.grad(loss, has_aux=True)(carry.member, rows)
            direction, optimizer = carry.optimizer.direction(gradient)
            member = optax.tree.add_scale(carry.member, -rate, direction)
            return _Step(member, optimizer, gradient), error

        def fit_group(carry: _Step, group: Examples) -> tuple[_Step, Array]:
            carry, errors = jax.lax.scan(descend, carry, group)
            return carry._replace(optimizer=carry.optimizer.observe(carry.gradient)), errors

        start = _Step(member, state.optimizer, member)
        (fitted, optimizer, _), errors = jax.lax.scan(fit_group, start, minibatches)
        is_due = is_refresh_due(update, _REFRESH_INTERVAL)
        optimizer = jax.lax.cond(is_due, SOAPState.rebased, lambda same: same, optimizer)
        fitted_state = FitState(optimizer, 0.9 * state.error + 0.1 * errors.mean())
        is_finite = jnp.isfinite(trees.squared_norm(fitted))
        return optax.tree.where(is_finite, (fitted, fitted_state), (member, state))


class _Step(NamedTuple):
    member: Network
    optimizer: SOAPState
    gradient: Network
