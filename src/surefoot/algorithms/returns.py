"""Sums of rewards over time.

Time is the first axis. Row t holds the reward for action t, and its flags say whether that action
ended the episode: `terminated` if nothing follows, `ended` for any reason.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, ScalarLike

type PerStep = Float[Array, "time ..."]
type Flags = Bool[Array, "time ..."]


def discounted_sum(terms: PerStep, ended: Flags, discount: ScalarLike) -> PerStep:
    """S_t = x_t + discount × S_{t+1}, which never reaches into the next episode."""

    def accumulate(later: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        term, last = row
        total = term + discount * jnp.where(last, 0, later)
        return total, total

    return jax.lax.scan(accumulate, jnp.zeros_like(terms[0]), (terms, ended), reverse=True)[1]


def td_errors(
    reward: PerStep, value: PerStep, next_value: PerStep, terminated: Flags, gamma: ScalarLike
) -> PerStep:
    """δ_t = r_t + γ V(s_{t+1}) − V(s_t). A time limit keeps V(s_{t+1}); termination drops it."""
    return reward + gamma * jnp.where(terminated, 0, next_value) - value


def q_lambda_returns(
    reward: PerStep,
    discount: PerStep,
    next_value: PerStep,
    next_q: PerStep,
    lambdas: PerStep,
    correction: ScalarLike,
) -> PerStep:
    """G_t = r_t + discount_t (V_{t+1} + λ_t (G_{t+1} − V_{t+1} − correction × A_{t+1})).

    V is the present policy's value, and A = Q − V the advantage of the action that was taken. A
    `correction` of 1 is Q(λ) of Harutyunyan et al., whose fixed point is the present policy's Q
    whoever acted. Zero is Peng's, which leans towards the Q of the policy that acted. λ must be
    zero where the next row is not the next step.
    """

    def accumulate(later: Array, row: tuple[Array, ...]) -> tuple[Array, Array]:
        reward, discount, value, q, lambda_ = row
        beyond = jnp.where(lambda_ > 0, lambda_ * (later - value - correction * (q - value)), 0)
        total = reward + discount * (value + beyond)
        return total, total

    rows = reward, discount, next_value, next_q, lambdas
    return jax.lax.scan(accumulate, jnp.zeros_like(reward[0]), rows, reverse=True)[1]


def earlier_sum(terms: PerStep, ended: Flags, discount: ScalarLike) -> PerStep:
    """C_t = discount × (x_{t−1} + C_{t−1}), which starts from zero in each episode."""

    def accumulate(earlier: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        term, last = row
        return jnp.where(last, 0, discount * (earlier + term)), earlier

    return jax.lax.scan(accumulate, jnp.zeros_like(terms[0]), (terms, ended))[1]


def leave_one_out_mean(values: PerStep, valid: Flags) -> PerStep:
    """With an episode in each column, the mean over the others that reached the same step."""
    values = jnp.where(valid, values, 0)
    others = valid.sum(1, keepdims=True) - valid
    return (values.sum(1, keepdims=True) - values) / jnp.maximum(others, 1)
