from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.vector.utils import batch_space, iterate

from surefoot import SpaceError
from surefoot.envs.observations import Pixels
from surefoot.envs.spaces import Image, action_space_from, observation_space_from
from surefoot.policies import grouping
from surefoot.policies.layers import CNNEncoder, Convolution, channels_last
from surefoot.policies.normalizer import PixelRange
from surefoot.policies.policy import PolicyInput
from tests.toy_envs import jittered, new_policy

INF = np.inf
LARGEST = np.finfo(np.float32).max
ACTION_SPACES = [
    Discrete(3, start=-1),
    Discrete(1),
    Discrete(4, dtype=np.int32),
    MultiDiscrete([[2, 3], [4, 2]], start=[[0, -1], [5, 0]]),
    MultiBinary((2, 2)),
    Box(-2, 5, ()),
    Box(np.float32([[0, -INF, -1], [3, -INF, 2]]), np.float32([[INF, 0, 1], [3, INF, 9]])),
    Box(-0.1, 0.1, (2,), np.float64),
    Box(-LARGEST, LARGEST, (2,)),
    Dict(move=Discrete(3), rest=Tuple([Box(0, 1, (2,)), MultiBinary(2), Box(4, 5, ())])),
]


def responsive(*arguments, **options):
    policy = new_policy(*arguments, **options)
    return replace(policy, actor=jittered(policy.actor))


@pytest.mark.parametrize("space", ACTION_SPACES, ids=str)
def test_actions_are_members_of_their_space(space):
    policy = new_policy(Box(0, 1, (2, 2)), space)
    assert space.contains(policy.act(np.zeros((2, 2))))
    actions = policy.act(np.zeros((200, 2, 2)), deterministic=False, seed=0)
    assert all(np.abs(part).max() < 100 for part in jax.tree.leaves(actions))
    assert batch_space(space, 200).contains(actions)
    if not isinstance(space, Box):
        dtypes = jax.tree.map(lambda part: part.dtype, (actions, space.sample()))
        assert dtypes[0] == dtypes[1]


def test_sampling_repeats_only_with_a_seed():
    policy, obs = new_policy(Discrete(2), Box(-9, 9, (3,))), 1
    seeded = [policy.act(obs, deterministic=False, seed=3) for _ in range(2)]
    fresh = [policy.act(obs, deterministic=False) for _ in range(2)]
    assert np.array_equal(*seeded)
    assert not np.array_equal(*fresh)


def test_actions_are_squashed_between_their_bounds():
    actions = new_policy(Discrete(1), Box(np.float32([0, -4]), np.float32([10, -2]))).actions
    (decoded,) = actions.decode(jnp.array([[0, 0], [np.arctanh(0.5)] * 2, [-50, 50]]))
    np.testing.assert_allclose(decoded, [[5, -3], [7.5, -2.5], [0, -2]], atol=1e-5)


def test_numpy_and_jax_decide_alike():
    seen = Dict(image=Box(0, 255, (2, 20, 18), np.uint8), place=MultiDiscrete([3, 2]))
    policy = responsive(seen, ACTION_SPACES[-1], (8,), memory=True)
    rng, batch = np.random.default_rng(0), batch_space(seen, 5)
    batch.seed(0)
    stored, _ = policy.observations.checked(batch.sample())
    mask = np.tile([True, False, True, True, True, False, True], (5, 1))
    moment = PolicyInput(
        stored, mask, rng.random((5, 128), "float32"), policy.actions.draw_noise(rng, (5,))
    )
    on_host, compiled = policy.apply_on_host(moment), jax.jit(policy.apply)(moment)
    for ours, theirs in zip(*map(jax.tree.leaves, (on_host, compiled)), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-3)


def test_images_give_the_same_few_at_a_time_as_all_at_once():
    rng = np.random.default_rng(0)
    eye = CNNEncoder.create(Image((4, 84, 84), 1, 255), rng)
    images = rng.integers(256, size=(5, 4, 4, 84, 84), dtype=np.uint8)
    images = PixelRange.declared(eye.image)(eye.image, images)
    in_numpy = jax.tree.map(np.asarray, eye)(images)
    np.testing.assert_allclose(jax.jit(CNNEncoder.__call__)(eye, images), in_numpy, atol=5e-3)


def test_images_give_the_same_gradient_few_at_a_time(monkeypatch):
    rng = np.random.default_rng(0)
    encoder = CNNEncoder.create(Image((16, 16, 3), 0, 255), rng)
    images = rng.integers(256, size=(7, 16, 16, 3), dtype=np.uint8)
    images = PixelRange.declared(encoder.image)(encoder.image, images)

    def gradient():
        return jax.jit(jax.grad(lambda at, rows: (at(rows) ** 2).mean()))(encoder, images)

    at_once = gradient()
    monkeypatch.setattr(grouping, "_NUMBERS_IN_CACHE", 4 * 16 * 16 * 3)  # two rows, and padding
    jax.tree.map(partial(np.testing.assert_allclose, atol=1e-4), gradient(), at_once)


@pytest.mark.parametrize("xp", [np, jnp], ids=["numpy", "jax"])
@pytest.mark.parametrize(("frames", "colours"), [(1, 3), (4, 1), (2, 3)])
def test_each_channel_comes_last_with_its_own_range(frames, colours, xp):
    rng, channels = np.random.default_rng(0), frames * colours
    stored = rng.integers(256, size=(5, frames, 6, 7, colours), dtype=np.uint8)
    low, scale = rng.random((2, 5, channels), np.float32)
    pixels = Pixels(*map(xp.asarray, (stored, low, scale, np.ones((5, 1), np.float32))))
    expected = np.moveaxis(stored, 1, 3).reshape(5, 6, 7, channels)
    expected = (expected - low[:, None, None]) * scale[:, None, None]
    found = channels_last(Image(stored.shape[1:], 1, 255), pixels)
    np.testing.assert_allclose(found, expected, rtol=1e-6)


def test_tiles_make_a_convolution():
    rng = np.random.default_rng(0)
    layer, image = Convolution.create(3, 5, 2, rng), rng.random((4, 13, 10, 3), "float32")
    kernel = np.asarray(layer.tiles.weight).reshape(2, 2, 3, 2, 2, 5)
    kernel = kernel.transpose(3, 0, 4, 1, 2, 5).reshape(4, 4, 3, 5)
    layout = ("NHWC", "HWIO", "NHWC")
    expected = jax.lax.conv_general_dilated(image, kernel, (2, 2), "VALID", None, None, layout)
    np.testing.assert_allclose(layer(jnp.array(image)), np.maximum(expected, 0), atol=5e-3)


@pytest.mark.parametrize(
    ("space", "plane"),
    [
        (Box(0, 255, (56, 40, 3), np.uint8), (56, 40, 3)),
        (Box(0, 255, (4, 84, 84), np.uint8), (84, 84, 4)),
        (Box(0, 255, (4, 32, 32, 3), np.uint8), (32, 32, 12)),
        (Box(0, 255, (32, 32), np.uint8), (32, 32, 1)),
        (Box(0, 1, (3, 32, 32)), (32, 32, 3)),
        (Box(0, 255, (7, 7, 3), np.uint8), None),
        (Box(0, 1, (30, 30)), None),
        (Box(-INF, INF, (30, 30, 3)), None),
    ],
    ids=str,
)
def test_images_are_told_from_tables(space, plane):
    found = observation_space_from(space)
    assert (found.plane if isinstance(found, Image) else None) == plane


def test_a_batch_of_nested_observations_gives_the_actions_of_its_rows():
    seen = Tuple([Discrete(3, start=-1), Dict(b=MultiDiscrete([[2, 3]]), a=Discrete(2))])
    policy, batch = responsive(seen, Box(-1, 1, (2,))), batch_space(seen, 6)
    batch.seed(0)
    obs = batch.sample()
    singly = [policy.act(row) for row in iterate(batch, obs)]
    np.testing.assert_allclose(policy.act(obs), singly, atol=1e-6)
    assert len(np.unique(singly, axis=0)) > 3


@pytest.mark.parametrize(
    "mask", [[0, 1, 0, 0, 1], (np.int8([0, 1]), np.int8([0, 0, 1])), [[False, True], [0, 0, 1]]]
)
def test_a_mask_is_obeyed_flat_or_nested(mask):
    policy = new_policy(Discrete(1), MultiDiscrete([2, 3]))
    for seed in range(20):
        assert policy.act(0, mask=mask, deterministic=False, seed=seed).tolist() == [1, 2]


@pytest.mark.parametrize(("mask", "message"), [([1, 1], "each of the 3"), ([0] * 3, "no legal")])
def test_a_wrong_mask_is_refused(mask, message):
    with pytest.raises(SpaceError, match=message):
        new_policy(Discrete(1), Discrete(3)).act(0, mask=mask)


@pytest.mark.parametrize(
    ("space", "obs", "message"),
    [
        (Box(0, 1, (3,)), np.zeros(4), r"shape \(3,\)"),
        (Box(0, 1, (3,)), [0, np.nan, 0], "not a finite member"),
        (Box(0, 1, (3,)), (np.zeros(3), {}), "not a member"),
        (Box(0, 255, (16, 16), np.uint8), np.full((16, 16), 0.5), "not a member"),
        (Discrete(3), 3, r"Discrete\(3\)"),
        (Discrete(3), 0.5, r"Discrete\(3\)"),
        (Dict(a=Discrete(3)), {"b": 0}, r"nothing at \['a'\]"),
    ],
)
def test_a_wrong_observation_is_refused(space, obs, message):
    with pytest.raises(SpaceError, match=message):
        new_policy(space, Discrete(2)).act(obs)


@pytest.mark.parametrize("convert", [observation_space_from, action_space_from])
@pytest.mark.parametrize(
    "space",
    [
        spaces.Text(5),
        spaces.Graph(Discrete(2), None),
        spaces.OneOf([Discrete(2)]),
    ],
    ids=lambda space: type(space).__name__,
)
def test_an_unsupported_space_is_named_with_its_place(convert, space):
    with pytest.raises(SpaceError, match=rf"\['odd'\] is {type(space).__name__}"):
        convert(Dict(odd=space))


def test_a_sequence_of_actions_is_refused():
    with pytest.raises(SpaceError, match="action space is Sequence"):
        action_space_from(spaces.Sequence(Discrete(2)))
