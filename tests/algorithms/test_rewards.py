import jax.numpy as jnp
import numpy as np
import pytest

from surefoot.algorithms.rewards import RewardRange


def clipped(*batches):
    """The last batch as it is learned from, and the range by then."""
    seen = RewardRange.empty()
    for batch in batches:
        reward, seen = seen.clip(jnp.float32(batch), jnp.ones(len(batch), bool))
    return np.asarray(reward), seen


def with_one(value, rest=1.0):
    return np.array([value] + [rest] * 255)


@pytest.mark.parametrize("unit", [1e-20, 1, 1e20])
def test_a_freak_reward_counts_as_thirty_of_the_largest_so_far(unit):
    reward, _ = clipped(unit * with_one(2), unit * with_one(-1e6))
    np.testing.assert_allclose(reward / unit, with_one(-60), rtol=1e-5)


def test_a_large_reward_that_recurs_soon_counts_in_full():
    firsts = [clipped(with_one(1), *[with_one(1e4)] * count)[0][0] for count in (1, 2, 3)]
    assert firsts == pytest.approx([30, 900, 1e4], rel=0.05)


def test_a_first_sparse_reward_counts_in_full_and_sets_the_scale():
    assert clipped(np.zeros(256), with_one(100, 0))[0][0] == 100
    assert clipped(with_one(1, 0), with_one(1e30, 0))[0][0] == pytest.approx(30, rel=0.4)


def test_new_units_are_followed_at_once():
    np.testing.assert_allclose(clipped(with_one(2), 1e6 * with_one(2))[0], 1e6 * with_one(2))
    assert clipped(with_one(1), *[1e-3 * with_one(1)] * 12)[1].shrinkage == pytest.approx(0.01)
    assert clipped(with_one(1), *[np.zeros(256)] * 12)[1].shrinkage == 1
