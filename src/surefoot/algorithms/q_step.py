"""The actor's step along the natural gradient of Q plus entropy."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Scalar, ScalarLike

from surefoot.algorithms.batch import Batch
from surefoot.algorithms.critic_bias import CriticCheck
from surefoot.algorithms.parts import Direction, StepContext, adopt_if_finite
from surefoot.algorithms.protocol import Diagnostics
from surefoot.algorithms.q_critic import QCritic
from surefoot.algorithms.q_gradient import ActionSlopes, Temperatures
from surefoot.algorithms.single_step import SingleStepState
from surefoot.algorithms.step_size import FixedKL, MeasuredKL, SearchLine, StepRule
from surefoot.math.statistics import safe_divide
from surefoot.policies.actor import Actor

_LOG_STD_RATE, _LOG_STD_KL_SHARE = 0.02, 0.05
_LOG_STD_RANGE = (-7.0, 0.5)
_FINAL_KL_SHARE = 0.1
_MIN_TRUST = 0.15


@dataclass(frozen=True)
class QStep:
    direction: Direction
    rule: StepRule
    temperature: tuple[float, float]
    max_noise: tuple[float, float]
    entropy: tuple[float, float]
    """The first and last values of what `Temperatures.of` takes."""
    trusted_agreement: float

    @staticmethod
    def rule_for(target_kl: float | None, initial_kl: float | None, gain: float) -> StepRule:
        if initial_kl is None:
            assert target_kl is not None
            return FixedKL(target_kl)
        return MeasuredKL(initial_kl, 0.3, 0.01, gain)

    def init(self, actor: Actor) -> SingleStepState:
        return SingleStepState(self.direction.init(actor), self.rule.init())

    def step(
        self,
        state: SingleStepState,
        actor: Actor,
        critic: QCritic,
        batch: Batch,
        fresh: CriticCheck,
        context: StepContext,
    ) -> tuple[Actor, Any, Actor, Diagnostics]:
        actions, remaining = actor.actions, context.progress.remaining
        noise_key, factors_key = jax.random.split(context.key)
        distribution = actor(batch.features)
        first, second = (
            ActionSlopes.of(each, actions, distribution, noise_key)
            for each in critic.members_at(batch.features)
        )
        q = jax.tree.map(lambda one, other: (one + other) / 2, first, second)
        shares = (
            _between(*each, remaining) for each in (self.temperature, self.max_noise, self.entropy)
        )
        temperatures = Temperatures.of(q, actions, distribution, batch.valid, *shares)
        unit = temperatures.continuous if actions.continuous else temperatures.choices

        def objective(actor: Actor) -> Scalar:
            distribution = actor(batch.features)
            bonus = temperatures.bonus(actions, distribution, q.noise, batch.valid)
            return safe_divide(batch.mean(q.surrogate(actions, distribution) + bonus), unit)

        gradient = jax.grad(objective)(actor)
        sampled = fresh.estimate.batch
        context = context._replace(
            progress=context.progress._replace(remaining=jnp.maximum(remaining, _FINAL_KL_SHARE)),
            key=factors_key,
            slope=sampled.slope(sampled.derivative_along(actor, context.last_step)),
        )
        measured = fresh.estimate.diagnostics
        if actions.continuous:
            measured["critic_agreement"] = agreement = first.agreement(second, batch.valid)
            if self.trusted_agreement:
                trust = (agreement / self.trusted_agreement).clip(_MIN_TRUST, 1)
                context = context._replace(trust=trust)
        direction, carry = self.direction.propose(state.direction, actor, gradient, batch, context)
        direction = replace(direction, log_std=optax.tree.zeros_like(actor.log_std))
        line = SearchLine(actor, direction, batch)
        size, rule_state, diagnostics = self.rule.size(state.rule, line, context)
        if not actions.continuous:
            size = jnp.minimum(size, 1)  # a whole natural step arrives at softmax(Q / temperature)
        moved = _with_new_std(line.at(size), gradient, diagnostics["kl_budget"])
        diagnostics |= {"step_size": size, "kl": batch.kl(actor, moved)} | measured
        states = state, SingleStepState(carry, rule_state)
        return adopt_if_finite(actor, moved, *states, sampled, diagnostics)


def _between(first: float, last: float, remaining: ScalarLike) -> Scalar:
    return last * jnp.power(first / last, remaining)


def _with_new_std(actor: Actor, gradient: Actor, kl: Scalar) -> Actor:
    """The std has a slow rate of its own, since its gradient from a few states is mostly noise."""
    if actor.log_std is None or gradient.log_std is None:
        return actor
    limit = jnp.minimum(jnp.sqrt(_LOG_STD_KL_SHARE * kl / len(actor.log_std)), 2 * _LOG_STD_RATE)
    step = (_LOG_STD_RATE * gradient.log_std).clip(-limit, limit)
    least, most = _LOG_STD_RANGE  # an actor that starts outside them is not pulled in
    moved = (actor.log_std + step).clip(actor.log_std.clip(max=least), actor.log_std.clip(most))
    return replace(actor, log_std=moved)
