"""The best policy of a finite MDP."""

import numpy as np
import scipy

from surefoot.errors import MDPError
from surefoot.tabular.dynamics import Dynamics
from surefoot.tabular.linear import Floats
from surefoot.tabular.solution import Solution

_TIE = 1e-11  # of the largest value
_STARTS = 8
_LARGEST_LOGIT = 15.0


def optimum(dynamics: Dynamics, gamma: float) -> Solution:
    if dynamics.aliased:
        return _best_local_maximum(dynamics, gamma)
    return _policy_iteration(dynamics, gamma)


def _policy_iteration(dynamics: Dynamics, gamma: float) -> Solution:
    policy = np.full((dynamics.states, dynamics.actions), 1 / dynamics.actions)
    solution = Solution(dynamics, gamma, policy)
    while True:
        # Keeping the old row on a tie keeps a policy that ends from turning into one that loops.
        better = solution.advantages.max(1) > _TIE * np.abs(solution.action_values).max()
        greedy = np.eye(dynamics.actions)[solution.advantages.argmax(1)]
        policy = np.where(better[:, None], greedy, solution.policy)
        if np.array_equal(policy, solution.policy):
            return solution
        try:
            solution = Solution(dynamics, gamma, policy)
        except MDPError as error:
            raise MDPError(
                "At γ = 1 the optimum is infinite: some policy collects reward for ever."
            ) from error


def _best_local_maximum(dynamics: Dynamics, gamma: float) -> Solution:
    """Where states share logits the best policy may be random, and the problem is NP-hard."""
    shape = (dynamics.observations, dynamics.actions)

    def solve(logits: Floats) -> Solution:
        return Solution(
            dynamics, gamma, scipy.special.softmax(logits.reshape(shape), 1)[dynamics.observation]
        )

    unit = np.abs(solve(np.zeros(shape)).action_values).max() or 1

    def loss(logits: Floats) -> tuple[float, Floats]:
        solution = solve(logits)
        return -solution.objective / unit, -solution.gradient.ravel() / unit

    starts = np.random.default_rng(0).normal(size=(_STARTS, shape[0] * shape[1]))
    starts[0] = 0
    bounds = [(-_LARGEST_LOGIT, _LARGEST_LOGIT)] * starts.shape[1]
    options = {"ftol": 1e-15, "gtol": 1e-12}
    found = [
        scipy.optimize.minimize(loss, start, jac=True, bounds=bounds, options=options)
        for start in starts
    ]
    return solve(min(found, key=lambda result: result.fun).x)
