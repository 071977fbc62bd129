import math

import numpy as np
import pytest
from scipy.special import logit, softmax

from surefoot import theory
from surefoot.tabular import (
    MDP,
    gradient_ascent,
    natural_gradient_ascent,
    random_mdp,
    short_corridor,
)

CORRIDOR = short_corridor()


@pytest.mark.parametrize("z", [-3, 0, 0.5, 4])
def test_the_corridors_objective(z):
    assert CORRIDOR.objective([[0, z]]) == pytest.approx(-6 - 4 * math.exp(-z) - 2 * math.exp(z))


def test_the_corridors_optimum_is_random():
    assert CORRIDOR.optimal_objective() == pytest.approx(-11.6569, abs=1e-4)
    assert CORRIDOR.optimal_policy()[0, 1] == pytest.approx(2 - math.sqrt(2), abs=1e-6)


def test_the_corridor_at_one_half():
    # The two logits have opposite gradients, so each holds half of the variance.
    assert CORRIDOR.gradient_variance([[0, 0]]) / 2 == pytest.approx(733)
    assert CORRIDOR.hessian([[0, 0]])[1, 1] == pytest.approx(-6)


def test_the_corridor_has_no_global_smoothness():
    assert CORRIDOR.smoothness([[0, -12]]) > 1e6


def test_the_corridors_balanced_step():
    start = [[0, logit(0.05)]]
    beta, sigma2 = CORRIDOR.smoothness(start), CORRIDOR.gradient_variance(start)
    gap = CORRIDOR.optimal_objective() - CORRIDOR.objective(start)
    assert (beta, sigma2, gap) == pytest.approx((152.2, 108342, 70.45), rel=1e-4)
    step = theory.balanced_step(beta=beta, sigma2=sigma2, gap=gap, updates=1000)
    assert math.log2(step) == pytest.approx(-13.4, abs=0.05)


@pytest.mark.parametrize(
    ("env", "best"), [("FrozenLake-v1", 0.5420), ("CliffWalking-v1", -12.2479), ("Taxi-v4", 6.3275)]
)
def test_optima_of_gymnasiums_tables(env, best):
    assert MDP.from_gymnasium(env, gamma=0.99).optimal_objective() == pytest.approx(best, abs=1e-4)


def test_undiscounted_optima():
    assert MDP.from_gymnasium("CliffWalking-v1", gamma=1).optimal_objective() == pytest.approx(-13)
    assert MDP.from_gymnasium("FrozenLake-v1", gamma=1).optimal_objective() == pytest.approx(
        14 / 17
    )


@pytest.mark.parametrize("seed", range(3))
def test_a_softmax_tables_smoothness_is_under_its_ceiling(seed):
    mdp = random_mdp(6, 3, gamma=0.3, seed=seed)
    logits = 2 * np.random.default_rng(seed).normal(size=mdp.logits_shape)
    assert 0 < mdp.smoothness(logits) <= 8 / (1 - mdp.gamma) ** 3


def test_exact_natural_gradient_ascent():
    mdp, step, updates = random_mdp(8, 3), 0.5, 2000
    uniform = np.zeros(mdp.logits_shape)
    first = softmax(natural_gradient_ascent(mdp, step=step, updates=1).logits, axis=1)
    expected = softmax(step * mdp.advantages(uniform) / (1 - mdp.gamma), axis=1)
    np.testing.assert_allclose(first, expected)

    objectives = natural_gradient_ascent(mdp, step=step, updates=updates).objectives
    assert (np.diff(objectives) >= -1e-10).all()
    rate = (math.log(3) / step + 1 / (1 - mdp.gamma) ** 2) / np.arange(1, updates + 1)
    assert (mdp.optimal_objective() - objectives[1:] <= rate).all()


def test_exact_gradient_ascent_reaches_the_corridors_optimum():
    ascent = gradient_ascent(CORRIDOR, step=0.005, updates=400, logits=[[0, logit(0.05)]])
    assert (np.diff(ascent.objectives) >= -1e-12).all()
    assert ascent.objectives[-1] == pytest.approx(CORRIDOR.optimal_objective())


def test_the_performance_difference_lemma():
    mdp = random_mdp(7, 3)
    old, new = np.random.default_rng(0).normal(size=(2, *mdp.logits_shape))
    advantage = mdp.visitation(new) @ (softmax(new, axis=1) * mdp.advantages(old)).sum(1)
    assert mdp.objective(new) - mdp.objective(old) == pytest.approx(advantage / (1 - mdp.gamma))


def test_the_best_baseline_weights_q_by_the_squared_score():
    q, policy = np.array([1.0, 5.0]), np.array([0.9, 0.1])
    bandit, logits = MDP(np.ones((1, 2, 1)), [q], 0, [1]), [np.log(policy)]
    weights = policy * ((np.eye(2) - policy) ** 2).sum(1)
    best = weights @ q / weights.sum()
    assert bandit.gradient_variance(logits, [best]) == pytest.approx(0, abs=1e-12)
    assert bandit.gradient_variance(logits, bandit.values(logits)) > 0.1
