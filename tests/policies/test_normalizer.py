"""Scaling keeps what tells observations apart, and survives outliers."""

import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.stats import zscore

from surefoot.math.running_stats import RunningStats
from surefoot.policies.layers import channels_last
from surefoot.training.observing import Experience, pace_for
from tests.toy_envs import new_policy, observing

LARGEST = float(np.finfo(np.float32).max)
FINITE = st.floats(allow_nan=False, allow_infinity=False)
BATCHES = st.lists(
    arrays(float, st.tuples(st.integers(1, 12), st.just(2)), elements=FINITE), max_size=8
)
BLANK = jax.device_get(new_policy(Box(-np.inf, np.inf, (2,), np.float64), Discrete(2)))
NORMAL = np.random.default_rng(0).normal(size=(40, 256, 2))
compiled_features = jax.jit(lambda policy, obs: policy.features(obs).vector)


def scaled(policy, obs):
    """As the learner sees them, which is how they are seen when acting."""
    raw = (np.asarray(obs, float),)
    learned = np.asarray(compiled_features(policy, policy.shift(raw)))
    np.testing.assert_allclose(policy.features(policy.shift(raw)).vector, learned, atol=1e-3)
    return learned


def in_both(values):
    return np.column_stack([values, values])


def test_plain_data_gets_its_z_scores():
    rows = NORMAL.reshape(-1, 2) * [3, 0.01] + [5, -2]
    policy = observing(BLANK, *np.split(rows, 40))
    np.testing.assert_allclose(scaled(policy, rows), zscore(rows), atol=1e-4)
    assert not policy.normalizer.boxes.shifts


@settings(max_examples=200)
@given(BATCHES, arrays(float, 8, elements=FINITE))
def test_any_finite_input_gives_bounded_features_in_its_order(batches, probes):
    features = scaled(observing(BLANK, *batches), in_both(np.sort(probes)))
    assert (np.abs(features) <= 10).all()
    assert (np.diff(features, axis=0) >= -1e-6).all()


@settings(max_examples=100)
@given(FINITE, st.integers(0, 3), st.integers(0, 255))
def test_one_outlier_moves_other_features_by_little(outlier, batch, row):
    spoiled = NORMAL[:4].copy()
    spoiled[batch, row, 0] = outlier
    clean, moved = (scaled(observing(BLANK, *each), NORMAL[5]) for each in (NORMAL[:4], spoiled))
    np.testing.assert_array_equal(moved[:, 1], clean[:, 1])
    np.testing.assert_allclose(moved[:, 0], clean[:, 0], rtol=0.2, atol=0.05)


@settings(max_examples=100)
@given(st.integers(-50, 50), st.integers(0, 11), st.sampled_from([-1, 1]))
def test_neither_units_nor_an_offset_matter(exponent, offset_exponent, sign):
    rows = 10.0**exponent * (NORMAL[:3] + sign * 10.0**offset_exponent)
    expected = scaled(observing(BLANK, *NORMAL[:3]), NORMAL[2])
    np.testing.assert_allclose(scaled(observing(BLANK, *rows), rows[2]), expected, atol=3e-3)


@pytest.mark.parametrize("sentinel", [-9999, LARGEST, 1e300])
def test_a_frequent_sentinel_leaves_the_readings_their_spread(sentinel):
    rows = np.where(NORMAL[::-1] > 0.5, sentinel, NORMAL)
    features = scaled(observing(BLANK, *rows), in_both([-1, 0, 1, sentinel]))
    np.testing.assert_allclose(features[:3], in_both([-1, 0, 1]), atol=0.05)
    assert (np.abs(features[3]) > 5).all()


def test_rare_and_far_values_stay_apart():
    rows = np.zeros((40, 256, 2))
    rows[0, :2] = [[1, 1], [2, 2]]
    features = scaled(observing(BLANK, *rows), in_both([0, 1, 2, 100, 1e4]))
    assert (np.diff(features, axis=0) > 0.1).all()


def test_a_feature_that_has_never_varied_hardly_counts_but_is_not_erased():
    policy = observing(BLANK, *np.full((3, 10, 2), [0, 0.1]))
    features = scaled(policy, [[0, 0.1], [1, 0.2]])
    np.testing.assert_allclose(features, [[0, 0], [1e-3, 1e-3]], atol=1e-6)
    assert not policy.normalizer.boxes.shifts


@pytest.mark.parametrize("factor", [1e-30, 1e-3, 1e3, 1e30])
def test_statistics_recover_when_a_scale_shifts(factor):
    policy = observing(BLANK, *NORMAL[:20], *factor * NORMAL)
    assert scaled(policy, factor * NORMAL[0]).std(0) == pytest.approx([1, 1], abs=0.35)


@pytest.mark.parametrize("count", [1, 3])
def test_statistics_recover_from_outliers_in_what_was_a_constant(count):
    first = np.zeros((256, 2))
    first[:count] = 9999
    low, high = scaled(observing(BLANK, first, *(NORMAL > 0) * 1.0), in_both([0, 1]))
    assert high - low == pytest.approx([2, 2], abs=0.3)


@pytest.mark.parametrize("off_policy", [False, True])
def test_copies_that_settle_together_in_each_episode_keep_their_scale(off_policy):
    episode = np.random.default_rng(0).standard_normal((60, 128, 1))
    episode[10:] *= 1e-3
    stats, stds = RunningStats.empty(1), []
    for update, batch in enumerate(np.concatenate([episode] * 3), 1):
        experience = Experience(128 * update, update // 60 * 8, update / 180)
        pace = pace_for(experience, 8, off_policy=off_policy)
        stds.append((stats := stats.update(batch, pace)).std)
    assert min(stds) == pytest.approx(episode.std(), rel=0.05)


def test_a_slow_clock_is_not_mistaken_for_a_change_of_scale():
    clock = in_both(np.arange(400 * 16.0))
    policy = observing(BLANK, *np.split(clock, 400))
    np.testing.assert_allclose(scaled(policy, clock), zscore(clock), atol=1e-3)


@pytest.mark.parametrize(
    ("space", "dark", "bright", "outlier"),
    [
        (Box(0, 255, (16, 16, 2), np.uint8), [0, 200], [1, 201], 255),
        (Box(0, 255, (16, 16, 2)), [0, 0.5], [0.01, 0.6], LARGEST),
        (Box(0, 1, (16, 16, 2)), [0, 0], [255, 1], -9999),
    ],
)
def test_each_channel_of_an_image_fills_its_range(space, dark, bright, outlier):
    pattern = np.random.default_rng(0).random((30, 16, 16, 2)) > 0.5
    images = np.where(pattern, bright, dark).astype(space.dtype)
    spoiled = images.copy()
    spoiled[0, 0, 0] = outlier
    policy = jax.device_get(observing(new_policy(space, Discrete(2)), *[images] * 20, spoiled))
    (pixels,) = policy.features((spoiled,)).images
    found = channels_last(policy.observations.images[0], pixels)
    np.testing.assert_allclose(found[1:], pattern[1:], atol=0.05)
    assert np.abs(found).max() <= 255
