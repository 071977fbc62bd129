from functools import partial

import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box

import surefoot
from surefoot.envs.actions import Actions
from surefoot.envs.spaces import action_space_from
from tests.toy_envs import Constant, JaxConstant


def members(space, samples):
    actions = Actions(action_space_from(space))
    return actions.member(actions.decode(np.float32(samples)))


def test_each_whole_number_takes_an_equal_share_of_the_range():
    evenly = np.arctanh(np.linspace(-1, 1, 4002)[1:-1, None])
    found = members(Box(-1, 2, (1,), np.int8), evenly)
    assert found.dtype == np.int8
    assert (np.diff(found[:, 0]) >= 0).all()
    assert np.bincount(found[:, 0] + 1) == pytest.approx([1000] * 4, abs=1)


@pytest.mark.parametrize(
    "space",
    [
        Box(0, 255, (2,), np.uint8),
        Box(0, 1, (2,), bool),
        Box(3, 3, (2,), np.int32),
        Box(-np.inf, np.inf, (2,), np.int16),
        Box(0, np.inf, (2,), np.int64),
        Box(-(2**31) + 1, 2**31 - 1, (2,), np.int32),
        Box(1, 10**9 + 37, (2,), np.int64),
    ],
    ids=str,
)
def test_even_extreme_samples_give_members(space):
    for action in members(space, [[-1e30, 1e30], [0, 0.3]]):
        assert space.contains(action)


class Ordering(Constant):
    """Pays best for an order of 7."""

    def step(self, action):
        obs, *_ = super().step(action)
        return obs, -abs(int(action[0]) - 7), True, False, {}


ORDERING = partial(Ordering, action_space=Box(0, 20, (1,), np.int64))


def test_a_whole_quantity_is_learned():
    assert surefoot.train(ORDERING, algo="kfac", steps=6000).policy.act([0.5]) == [7]


def test_a_rule_must_give_whole_numbers():
    assert surefoot.evaluate(lambda _: [5.0], ORDERING).mean == -2
    with pytest.raises(surefoot.SpaceError, match="round it"):
        surefoot.evaluate(lambda _: [5.5], ORDERING)


def test_a_pure_jax_env_can_index_with_them():
    class Indexing(JaxConstant):
        action_space = Box(0, 2, (), np.int64)

        def step(self, key, state, action):
            return jnp.ones(1), (), jnp.array([0.0, 1.0, 4.0])[action], False, False, {}

    assert surefoot.evaluate(lambda _: 2, Indexing()).mean == 20
