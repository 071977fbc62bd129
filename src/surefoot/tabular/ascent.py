"""Policy search with no noise."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from surefoot import checks
from surefoot.tabular.linear import Floats
from surefoot.tabular.mdp import MDP
from surefoot.tabular.solution import Solution


class Ascent(NamedTuple):
    logits: Floats
    """After the last update."""
    objectives: Floats
    """J at the start and after each update."""


def gradient_ascent(
    mdp: MDP, *, step: float, updates: int, logits: ArrayLike | None = None
) -> Ascent:
    """θ ← θ + η∇J, from `logits` or the uniform policy."""
    return _ascend(mdp, lambda solution: solution.gradient, step, updates, logits)


def natural_gradient_ascent(
    mdp: MDP, *, step: float, updates: int, logits: ArrayLike | None = None
) -> Ascent:
    """θ ← θ + ηF⁺∇J, which is π′ ∝ π exp(ηA/(1−γ)), from `logits` or the uniform policy."""
    return _ascend(mdp, lambda solution: solution.natural_gradient, step, updates, logits)


def _ascend(
    mdp: MDP,
    direction: Callable[[Solution], Floats],
    step: float,
    updates: int,
    start: ArrayLike | None,
) -> Ascent:
    step = checks.real(0, exclusive=True)("step", step)
    logits = np.zeros(mdp.logits_shape) if start is None else np.asarray(start, np.float64)
    objectives = []
    for _ in range(checks.whole(0, 10**9)("updates", updates)):
        solution = mdp.solve(logits)
        objectives.append(solution.objective)
        logits = logits + step * direction(solution)
    return Ascent(logits, np.array([*objectives, mdp.objective(logits)]))
