import gymnasium as gym
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from surefoot import Policy, SpaceError
from surefoot.parts.spaces import action_space_from, observation_space_from

INF = np.inf
LARGEST = np.finfo(np.float32).max
ACTION_SPACES = [
    Discrete(3, start=-1),
    Discrete(1),
    Discrete(4, dtype=np.int32),
    Box(-2, 5, ()),
    Box(np.float32([[0, -INF, -1], [3, -INF, 2]]), np.float32([[INF, 0, 1], [3, INF, 9]])),
    Box(-0.1, 0.1, (2,), np.float64),
    Box(-LARGEST, LARGEST, (2,)),
]


def policy_for(observation_space, action_space):
    spaces = observation_space_from(observation_space), action_space_from(action_space)
    return Policy.create(*spaces, (4,), np.random.default_rng(0))


@pytest.mark.parametrize("space", ACTION_SPACES, ids=str)
def test_actions_are_members_of_their_space(space):
    policy = policy_for(Box(0, 1, (2, 2)), space)
    assert space.contains(policy.act(np.zeros((2, 2))))
    actions = policy.act(np.zeros((200, 2, 2)), deterministic=False, seed=0)
    assert actions.shape == (200, *space.shape)
    assert np.abs(actions).max() < 100
    assert all(space.contains(actions[row, ...]) for row in range(200))


def test_sampling_repeats_only_with_a_seed():
    policy, obs = policy_for(Discrete(2), Box(-9, 9, (3,))), 1
    seeded = [policy.act(obs, deterministic=False, seed=3) for _ in range(2)]
    fresh = [policy.act(obs, deterministic=False) for _ in range(2)]
    assert np.array_equal(*seeded)
    assert not np.array_equal(*fresh)


def test_actions_are_squashed_between_their_bounds():
    space = action_space_from(Box(np.float32([0, -4]), np.float32([10, -2])))
    decoded = space.decode(jnp.array([[0, 0], [np.arctanh(0.5)] * 2, [-50, 50]]))
    np.testing.assert_allclose(decoded, [[5, -3], [7.5, -2.5], [0, -2]], atol=1e-5)


@pytest.mark.parametrize(
    ("space", "obs", "message"),
    [
        (Box(0, 1, (3,)), np.zeros(4), r"shape \(3,\)"),
        (Box(0, 1, (3,)), [0, np.nan, 0], "not a finite member"),
        (Box(0, 1, (3,)), (np.zeros(3), {}), "got a tuple"),
        (Discrete(3), 3, r"Discrete\(3\)"),
        (Discrete(3), 0.5, r"Discrete\(3\)"),
    ],
)
def test_a_wrong_observation_is_refused(space, obs, message):
    with pytest.raises(SpaceError, match=message):
        policy_for(space, Discrete(2)).act(obs)


@pytest.mark.parametrize(
    ("space", "message"), [(gym.spaces.Text(5), "Text"), (Box(0, 5, (2,), np.int64), "int64")]
)
def test_an_unsupported_action_space_is_named(space, message):
    with pytest.raises(SpaceError, match=message):
        action_space_from(space)
