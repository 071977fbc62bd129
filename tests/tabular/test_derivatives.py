import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import softmax

from surefoot.tabular import MDP, random_mdp


@st.composite
def problems(draw):
    """An MDP that may have endings and shared logits, with logits and a direction."""
    states, actions = draw(st.integers(2, 6)), draw(st.integers(2, 3))
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    ends, shared = draw(st.booleans()), draw(st.booleans())
    mdp = MDP(
        rng.dirichlet(np.ones(states), (states, actions)),
        rng.normal(size=(states, actions, states)),
        draw(st.sampled_from([0, 0.5, 0.95, 1] if ends else [0, 0.5, 0.95])),
        rng.dirichlet(np.ones(states)),
        terminal=np.arange(states) == 0 if ends else None,
        observation=np.arange(states) // 2 if shared else None,
    )
    return mdp, *rng.normal(size=(2, *mdp.logits_shape))


def slope(function, logits, direction, step=1e-5):
    return (function(logits + step * direction) - function(logits - step * direction)) / (2 * step)


@given(problems())
def test_derivatives_match_finite_differences(problem):
    mdp, logits, direction = problem
    gradient = mdp.gradient(logits)
    assert gradient.dtype == np.float64
    assert np.vdot(gradient, direction) == pytest.approx(
        slope(mdp.objective, logits, direction), abs=1e-7
    )
    bent = slope(mdp.gradient, logits, direction).ravel()
    np.testing.assert_allclose(mdp.hessian(logits) @ direction.ravel(), bent, atol=1e-7)
    curvature = mdp.curvature(logits, direction)
    assert curvature == pytest.approx(bent @ direction.ravel() / (direction**2).sum(), abs=1e-7)
    assert abs(curvature) <= mdp.smoothness(logits) + 1e-12


@given(problems())
def test_the_natural_gradient_solves_the_fisher_system(problem):
    mdp, logits, _ = problem
    natural = mdp.solve(logits).natural_gradient.ravel()
    np.testing.assert_allclose(
        mdp.fisher(logits) @ natural, mdp.gradient(logits).ravel(), atol=1e-9
    )


def test_the_policy_gradient_theorem():
    mdp = random_mdp(100, 3)
    logits = np.random.default_rng(0).normal(size=mdp.logits_shape)
    visitation, policy = mdp.visitation(logits), softmax(logits, axis=1)
    assert visitation.sum() == pytest.approx(1)
    np.testing.assert_allclose((policy * mdp.action_values(logits)).sum(1), mdp.values(logits))
    expected = visitation[:, None] * policy * mdp.advantages(logits) / (1 - mdp.gamma)
    np.testing.assert_allclose(mdp.gradient(logits), expected)
    assert mdp.smoothness(logits) == pytest.approx(np.linalg.norm(mdp.hessian(logits), 2))


def test_a_large_sparse_mdp_takes_little_memory():
    tracemalloc.start()
    mdp = random_mdp(100_000, 4, gamma=0.99)
    logits, direction = np.random.default_rng(0).normal(size=(2, *mdp.logits_shape))
    gradient = mdp.gradient(logits)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 500e6
    expected = slope(mdp.objective, logits, direction, step=1e-3)
    assert np.vdot(gradient, direction) == pytest.approx(expected, rel=1e-4)


def test_a_long_chain_that_defeats_iteration_is_still_exact():
    length = 20_000
    onward = sparse.eye_array(length, k=1)
    chain = MDP(onward, -np.ones((length, 1)), 1, np.arange(length) == 0, terminal=[length - 1])
    assert chain.objective(np.zeros((length, 1))) == pytest.approx(1 - length)
