"""The stationarity bound of stochastic gradient ascent, and the step sizes that it gives.

Take T steps θ ← θ + ηg, where g is unbiased, E‖g − ∇J‖² ≤ σ², J is β-smooth, Δ = J* − J(θ₀) and
0 < η < 2/β. Then the mean over the iterates of E‖∇J‖² is at most

    (Δ + βη²σ²T/2) / (T (η − βη²/2)).

The arguments are `step` (η), `beta` (β), `sigma2` (σ², of the batch's mean), `gap` (Δ) and
`updates` (T).
"""

import math
from types import ModuleType
from typing import Any

import numpy as np

from surefoot import checks

__all__ = ["balanced_step", "bound_f", "bound_g", "optimal_step", "stationarity_bound"]


def stationarity_bound(
    *, step: float, beta: float, sigma2: float, gap: float, updates: int
) -> float:
    """The bound. It is infinite for a step of 2/β or more, of which the theorem says nothing."""
    _check(step=step, beta=beta, sigma2=sigma2, gap=gap, updates=updates)
    return bound_f(beta * step, beta=beta, sigma2=sigma2, gap=gap, updates=updates)


def bound_f(x: float, *, beta: float, sigma2: float, gap: float, updates: int) -> float:
    """The bound in x = βη: F(x) = (A + Bx²) / (T(x − x²/2)), with A = βΔ and B = σ²T/2."""
    lower = bound_g(x, beta=beta, sigma2=sigma2, gap=gap, updates=updates)
    return lower / (1 - x / 2) if x < 2 else math.inf


def bound_g(x: float, *, beta: float, sigma2: float, gap: float, updates: int) -> float:
    """G(x) = A/(Tx) + Bx/T. On (0, 1], G ≤ F ≤ 2G. At zero it takes its limit."""
    _check(x=x, beta=beta, sigma2=sigma2, gap=gap, updates=updates)
    if x == 0:
        return math.inf if gap else 0.0
    return beta * gap / (updates * x) + sigma2 * x / 2


def balanced_step(*, beta: float, sigma2: float, gap: float, updates: int) -> float:
    """min(1/β, √(2Δ/(βσ²T))), which minimises G on (0, 1].

    It is 1/β without noise, and zero with noise and nothing to gain.
    """
    _check(beta=beta, sigma2=sigma2, gap=gap, updates=updates)
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(balanced_formula(np, *np.array([beta, sigma2, gap, updates], float)))


def balanced_formula(xp: ModuleType, beta: Any, sigma2: Any, gap: Any, updates: Any) -> Any:
    """`balanced_step` without checks, for NumPy's or JAX's scalars."""
    # With neither noise nor a gap the root is NaN, which fmin passes over.
    return xp.fmin(1 / beta, xp.sqrt(2 * gap / (beta * sigma2 * updates)))


def optimal_step(*, beta: float, sigma2: float, gap: float, updates: int) -> float:
    """2 / (β + √(β² + 2βσ²T/Δ)), which minimises F. Its limits are those of `balanced_step`."""
    _check(beta=beta, sigma2=sigma2, gap=gap, updates=updates)
    if gap == 0:
        return 0.0 if sigma2 else 1 / beta
    return 2 / (beta + math.hypot(beta, math.sqrt(2 * beta * sigma2 * updates / gap)))


def _check(*, beta: float, updates: int, **not_negative: float) -> None:
    checks.real(0, exclusive=True)("beta", beta)
    checks.whole(1, 10**18)("updates", updates)
    for name, value in not_negative.items():
        checks.real(0)(name, value)
