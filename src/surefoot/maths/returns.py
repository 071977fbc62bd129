"""Sums of rewards over time.

Arrays are time-major, [time, ...]. Row t holds the reward for action t, and its flags say
whether that action ended the episode: `terminated` if nothing follows, `ended` for any reason.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


def discounted_sum(terms: Array, ended: Array, discount: ArrayLike) -> Array:
    """S_t = x_t + discount × S_{t+1}, which never reaches into the next episode."""

    def accumulate(later: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        term, last = row
        total = term + discount * jnp.where(last, 0, later)
        return total, total

    return jax.lax.scan(accumulate, jnp.zeros_like(terms[0]), (terms, ended), reverse=True)[1]


def td_errors(
    reward: Array, value: Array, next_value: Array, terminated: Array, gamma: ArrayLike
) -> Array:
    """δ_t = r_t + γ V(s_{t+1}) − V(s_t). A time limit keeps V(s_{t+1}); termination drops it.

    GAE is the `discounted_sum` of these errors at γλ.
    """
    return reward + gamma * jnp.where(terminated, 0, next_value) - value
