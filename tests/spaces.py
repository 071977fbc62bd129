"""Randomly composed spaces, and an env for any of them."""

from copy import deepcopy

import gymnasium as gym
import jax
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from hypothesis import strategies as st

_SHAPES = st.sampled_from([(), (1,), (3,), (2, 3)])
_BOUNDS = st.sampled_from([(-1, 1), (2, 2), (0, np.inf), (-np.inf, 3), (-np.inf, np.inf)])
_LEAVES = st.one_of(
    st.builds(Discrete, st.integers(1, 4), start=st.integers(-2, 2)),
    st.builds(MultiDiscrete, st.sampled_from([[3], [2, 5], [[2, 3], [4, 2]]])),
    st.builds(MultiBinary, st.sampled_from([1, 3, (2, 2)])),
    st.builds(
        lambda bounds, *rest: Box(*bounds, *rest),
        _BOUNDS,
        _SHAPES,
        st.sampled_from([np.float32, np.float64]),
    ),
)
_SEEN_ONLY = st.sampled_from([Box(0, 255, (16, 18, 1), np.uint8), Box(-5, 5, (2,), np.int64)])


def _composed(leaves):
    def groups(parts):
        keyed = st.dictionaries(st.sampled_from("zab"), parts, min_size=1)
        return st.builds(Tuple, st.lists(parts, min_size=1, max_size=3)) | st.builds(Dict, keyed)

    return st.recursive(leaves, groups, max_leaves=5)


OBSERVATION_SPACES, ACTION_SPACES = _composed(_LEAVES | _SEEN_ONLY), _composed(_LEAVES)


class Sampling(gym.Env):
    """Shows and pays at random, and checks every action against its space."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = deepcopy(observation_space), action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), repr(action)
        reward = self.np_random.random()
        return self.observation_space.sample(), reward, reward < 0.2, False, {}


def same_values(left, right):
    return jax.tree.all(jax.tree.map(np.array_equal, left, right))
