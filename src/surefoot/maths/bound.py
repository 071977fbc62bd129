"""The bound's step size, for NumPy or JAX scalars. `surefoot.theory` is its checked form."""

from types import ModuleType
from typing import Any


def balanced(xp: ModuleType, beta: Any, sigma2: Any, gap: Any, updates: Any) -> Any:
    """min(1/β, √(2Δ/(βσ²T)))."""
    # With neither noise nor a gap the root is NaN, which fmin passes over.
    return xp.fmin(1 / beta, xp.sqrt(2 * gap / (beta * sigma2 * updates)))
