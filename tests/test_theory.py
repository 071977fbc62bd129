import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from surefoot import SettingError
from surefoot.theory import balanced_step, bound_f, bound_g, optimal_step, stationarity_bound

positive = st.floats(1e-3, 1e3)
problems = st.fixed_dictionaries(
    {"beta": positive, "sigma2": positive, "gap": positive, "updates": st.integers(1, 10**6)}
)


@given(problems, st.floats(1e-6, 1))
def test_the_bound_is_the_formula_and_lies_between_g_and_twice_g(problem, x):
    beta, sigma2, gap, updates = (problem[key] for key in ("beta", "sigma2", "gap", "updates"))
    step = x / beta
    expected = (gap + beta * step**2 * sigma2 * updates / 2) / (
        updates * (step - beta * step**2 / 2)
    )
    assert stationarity_bound(step=step, **problem) == pytest.approx(expected)
    assert bound_g(x, **problem) <= bound_f(x, **problem) <= 2 * bound_g(x, **problem)


@given(problems)
def test_each_step_minimises_its_function(problem):
    beta, updates = problem["beta"], problem["updates"]
    a, b = beta * problem["gap"], problem["sigma2"] * updates / 2
    least = stationarity_bound(step=optimal_step(**problem), **problem)
    assert least == pytest.approx((a + math.sqrt(a**2 + 4 * a * b)) / updates)
    balanced = beta * balanced_step(**problem)
    for x in np.geomspace(1e-8, 1, 20):
        assert bound_g(balanced, **problem) <= bound_g(x, **problem) * (1 + 1e-12)
        assert least <= bound_f(x, **problem) * (1 + 1e-12)
    assert bound_f(balanced, **problem) <= (math.sqrt(5) - 1) * least * (1 + 1e-12)


def test_the_balanced_step_is_worst_where_a_equals_b():
    problem = {"beta": 2, "sigma2": 1, "gap": 25, "updates": 100}
    balanced, optimal = (
        stationarity_bound(step=rule(**problem), **problem)
        for rule in (balanced_step, optimal_step)
    )
    assert balanced / optimal == pytest.approx(math.sqrt(5) - 1)


@pytest.mark.parametrize("rule", [balanced_step, optimal_step])
def test_edge_cases(rule):
    assert rule(beta=4, sigma2=0, gap=3, updates=10) == 0.25
    assert rule(beta=4, sigma2=0, gap=0, updates=10) == 0.25
    assert rule(beta=4, sigma2=1, gap=0, updates=10) == 0
    good = {"beta": 4, "sigma2": 1, "gap": 3, "updates": 10}
    assert stationarity_bound(step=0.5, **good) == stationarity_bound(step=0, **good) == math.inf
    for name, bad in [("beta", 0), ("sigma2", -1), ("gap", math.nan), ("updates", 0)]:
        with pytest.raises(SettingError, match=name):
            rule(**good | {name: bad})
