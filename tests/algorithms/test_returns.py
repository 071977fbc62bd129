import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from surefoot.algorithms.returns import discounted_sum, td_errors

LENGTH = 8
flags = st.lists(st.booleans(), min_size=LENGTH, max_size=LENGTH).map(np.array)
shares = st.floats(0, 1, width=32)


@jax.jit
def gae(reward, value, next_value, terminated, truncated, gamma, gae_lambda):
    errors = td_errors(reward, value, next_value, terminated, gamma)
    return discounted_sum(errors, terminated | truncated, gamma * gae_lambda)


@given(flags, flags, shares, shares)
def test_gae_equals_a_plain_loop(terminated, truncated, gamma, gae_lambda):
    reward, value, next_value = np.random.default_rng(0).normal(size=(3, LENGTH))
    expected = np.zeros(LENGTH)
    for start in range(LENGTH):
        for t in range(start, LENGTH):
            error = reward[t] + (0 if terminated[t] else gamma * next_value[t]) - value[t]
            expected[start] += (gamma * gae_lambda) ** (t - start) * error
            if terminated[t] or truncated[t]:
                break
    actual = gae(reward, value, next_value, terminated, truncated, gamma, gae_lambda)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_nothing_leaks_from_the_next_episode_even_nan():
    sums = discounted_sum(np.array([1, 2, np.nan]), np.array([False, True, False]), 0.5)
    np.testing.assert_array_equal(sums[:2], [2, 2])
