"""The policy gradient through a Q critic, with no noise from returns, and its entropy bonus.

For choices it is Σ_a ∇π(a) Q(s, a). For a Gaussian it is ∇_θ a(θ, ε) ∇_a Q(s, a), at one sample.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, Scalar, ScalarLike

from surefoot.algorithms.q_critic import ActionInput
from surefoot.algorithms.returns import Flags, PerStep
from surefoot.envs.actions import Actions
from surefoot.math.statistics import masked_mean, safe_divide
from surefoot.policies.distributions import MASKED, Categorical, Distribution, Gaussian, parts_of

_LOG_SHARPNESS_RANGE, _BISECTIONS = (-3.0, 8.0), 10
_FADING = 6.0  # in logs of the temperature, for each log of excess noise
_BARRIER = 0.2  # beside the choices' entropy


class ActionSlopes(NamedTuple):
    """Q to first order in the action, at each state. The actor's gradient needs no more of it."""

    slopes: ActionInput
    noise: Float[Array, "time env continuous"]
    value: PerStep
    """The mean of Q over actions."""

    @classmethod
    def of(
        cls,
        q: Callable[[ActionInput], PerStep],
        actions: Actions,
        distribution: Distribution,
        key: PRNGKeyArray,
    ) -> Self:
        noise = jax.random.normal(key, (*distribution.entropy().shape, actions.continuous))
        value, pull_back = jax.vjp(q, ActionInput.expected(actions, distribution, noise))
        return cls(pull_back(jnp.ones_like(value))[0], noise, value)

    def agreement(self, other: Self, valid: Flags) -> Scalar:
        """Of two critics' slopes in the continuous actions: 1 if equal, and 0 if unrelated. Where
        their errors are independent, it is the share of each one's square that is no error."""
        own, others = self.slopes.continuous, other.slopes.continuous
        assert own is not None and others is not None
        apart, whole = (own - others) ** 2, own**2 + others**2
        return 1 - safe_divide(*(masked_mean(each.sum(-1), valid) for each in (apart, whole)))

    def surrogate(self, actions: Actions, distribution: Distribution) -> PerStep:
        """Its gradient in the distribution is that of the mean of Q."""
        action = ActionInput.expected(actions, distribution, self.noise)
        products = jax.tree.leaves(jax.tree.map(jnp.multiply, action, self.slopes))
        return sum(each.reshape(*self.value.shape, -1).sum(-1) for each in products)  # type: ignore[return-value]


class Temperatures(NamedTuple):
    """The weights of the entropies of the continuous actions and of the choices, in Q's units."""

    continuous: Scalar
    choices: Scalar

    @classmethod
    def of(
        cls,
        q: ActionSlopes,
        actions: Actions,
        distribution: Distribution,
        valid: Flags,
        slope_share: ScalarLike,
        max_noise: ScalarLike,
        entropy_share: ScalarLike,
    ) -> Self:
        """The first is `slope_share` of Q's usual slope. So the std settles where Q's curvature
        puts it, however wide the bounds are. Where Q is flat that would be far, so it fades once
        the actions' std passes `max_noise`. At the second, softmax(Q) has `entropy_share` of the
        most entropy that the legal options allow."""
        continuous = choices = jnp.float32(0)
        (gaussian, categorical), slopes = parts_of(distribution), q.slopes
        if gaussian and slopes.continuous is not None:
            continuous = slope_share * masked_mean(jnp.sqrt((slopes.continuous**2).mean(-1)), valid)
            log_noise = masked_mean(_log_stds(actions, gaussian, q.noise).mean(-1), valid)
            continuous *= jnp.exp(-_FADING * (log_noise - jnp.log(max_noise)).clip(0, 1))
        if categorical and slopes.options is not None:
            choices = _temperature(
                slopes.options, categorical.logits > MASKED, valid, entropy_share
            )
        return cls(continuous, choices)

    def bonus(
        self, actions: Actions, distribution: Distribution, noise: Array, valid: Flags
    ) -> PerStep:
        """The weighted entropies, less a constant."""
        (gaussian, categorical), bonus = parts_of(distribution), jnp.zeros(valid.shape)
        if categorical:
            # Entropy lets an underrated option fall so low that the critic never sees it again.
            legal = categorical.logits > MASKED
            barrier = jax.nn.log_softmax(categorical.logits).mean(-1, where=legal).sum(-1)
            bonus += self.choices * (categorical.entropy() + _BARRIER * barrier)
        if gaussian:
            log_stds = _log_stds(actions, gaussian, noise)
            bonus += self.continuous * log_stds @ _room(actions, gaussian, noise, valid)
        return bonus


def _room(actions: Actions, gaussian: Gaussian, noise: Array, valid: Flags) -> Array:
    """Near 0 for an action that keeps to one bound. Its entropy would push it away by a share of
    the whole range, which is far where the bounds are generous."""
    usual = jax.lax.stop_gradient(masked_mean(jnp.tanh(gaussian.sample(noise)), valid))
    return jnp.where(actions.bounded, jnp.sqrt(jnp.maximum(1 - usual**2, 0)), 1)


def _log_stds(actions: Actions, gaussian: Gaussian, noise: Array) -> Array:
    """Of the env's actions, which tanh squeezes by 1 − tanh² at the sample."""
    sample, rows = gaussian.sample(noise), (None,) * (noise.ndim - 1)
    log_slope = 2 * (math.log(2) - jnp.logaddexp(sample, -sample))
    return gaussian.log_std[rows] + jnp.where(actions.bounded[rows], log_slope, 0)


def _temperature(values: Array, legal: Array, valid: Flags, share: ScalarLike) -> Scalar:
    gaps = jnp.where(legal, values.max(-1, keepdims=True, where=legal, initial=MASKED) - values, 0)
    usual = masked_mean((gaps.sum(-1) / legal.sum(-1)).mean(-1), valid)
    gaps = safe_divide(gaps, usual)
    wanted = share * masked_mean(jnp.log(legal.sum(-1)).sum(-1), valid)

    def bisect(_: int, ends: Array) -> Array:
        logits = jnp.where(legal, -gaps * jnp.exp(ends.mean()), MASKED)
        is_too_flat = masked_mean(Categorical(logits).entropy(), valid) > wanted
        return ends.at[jnp.where(is_too_flat, 0, 1)].set(ends.mean())

    ends = jax.lax.fori_loop(0, _BISECTIONS, bisect, jnp.array(_LOG_SHARPNESS_RANGE))
    return usual * jnp.exp(-ends.mean())
