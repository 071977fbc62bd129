import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from surefoot.algorithms.batch import minibatch_rows
from surefoot.collectors.collector import correlated_noise
from surefoot.math.statistics import Moments
from surefoot.policies.distributions import Categorical, Gaussian

ROWS = np.random.default_rng(0).normal(3, 2, (20, 2)).astype(np.float32)


def standardised(values):
    return Moments.of(values, jnp.ones(len(values), bool)).standardize(values)


@given(st.integers(0, 20))
def test_merged_moments_are_those_of_all_rows(split):
    first = jnp.arange(20) < split
    values = ROWS[:, 0]
    merged = Moments.empty().merge(Moments.of(values, first)).merge(Moments.of(values, ~first))
    np.testing.assert_allclose([merged.mean, merged.std], [values.mean(), values.std()], rtol=1e-4)


@pytest.mark.parametrize("scale", [1e-25, 1, 1e25])
def test_standardising_has_no_units(scale):
    actual = standardised(scale * ROWS[:, 0])
    np.testing.assert_allclose(actual, stats.zscore(ROWS[:, 0]), atol=1e-5)


def test_a_constant_standardises_to_zero():
    assert not standardised(jnp.full(1000, 0.1)).any()


def test_gaussian_matches_scipy():
    mean, std, action = np.array([[0.5, -1], [2, 0.3], [1, -0.8]])
    ours, theirs = Gaussian(mean, np.log(std)), stats.norm(mean, std)
    assert ours.log_prob(action) == pytest.approx(theirs.logpdf(action).sum(), rel=1e-5)
    assert ours.entropy() == pytest.approx(theirs.entropy().sum(), rel=1e-5)
    kl_to_standard = (-np.log(std) + (std**2 + mean**2 - 1) / 2).sum()
    assert ours.kl(Gaussian(np.zeros(2), np.zeros(2))) == pytest.approx(kl_to_standard, rel=1e-5)


def test_correlated_noise_has_the_likelihood_of_its_joint_normal():
    covariance = 0.6 ** np.abs(np.subtract.outer(range(4), range(4)))
    noise = correlated_noise(jax.random.normal(jax.random.key(0), (4, 20_000)), 0.6)
    np.testing.assert_allclose(np.cov(noise), covariance, atol=0.03)

    mean, action = ROWS[:4].T
    ours = Gaussian(mean[:, None], np.log([2]))
    summed = ours.conditional_log_prob(action[:, None], jnp.array([0, 0.6, 0.6, 0.6])).sum()
    assert summed == pytest.approx(
        stats.multivariate_normal(mean, 4 * covariance).logpdf(action), rel=1e-5
    )


def test_categorical_matches_scipy_and_samples_its_probabilities():
    p, q = np.array([[0.2, 0.5, 0.3], [0.6, 0.1, 0.3]])
    ours = Categorical(np.log([p]) + 7)
    assert ours.log_prob(np.array([1])) == pytest.approx(np.log(0.5), rel=1e-5)
    assert ours.entropy() == pytest.approx(stats.entropy(p), rel=1e-5)
    assert ours.kl(Categorical(np.log([q]))) == pytest.approx(stats.entropy(p, q), rel=1e-5)
    drawn = jax.vmap(ours.sample)(jax.random.gumbel(jax.random.key(0), (20_000, 3)))
    np.testing.assert_allclose(np.bincount(drawn[:, 0]) / 20_000, p, atol=0.015)


@pytest.mark.parametrize(("rows", "minibatches"), [(64, 8), (10, 4), (5, 5), (7, 1)])
def test_every_epoch_covers_every_row(rows, minibatches):
    order = np.asarray(minibatch_rows(jax.random.key(0), rows, 3, minibatches))
    assert len(order) == 3 * minibatches
    for epoch in order.reshape(3, -1):
        assert set(epoch) == set(range(rows))
        assert len(epoch) < rows + minibatches
