"""The exact variance of one episode's REINFORCE estimate.

From a state, the estimate is g = u (G − b) + γg′, with u = ∇log π(a|s), the return G = r + γG′,
and primes for the rest of the episode. Its moments each obey a linear equation over the states.
"""

import numpy as np

from surefoot.errors import MDPError
from surefoot.tabular.dynamics import Dynamics
from surefoot.tabular.linear import Floats, Resolvent
from surefoot.tabular.solution import Solution

_MOST_NUMBERS = 4 * 10**7


def is_affordable(dynamics: Dynamics) -> bool:
    """The moments hold a whole gradient for each state and action."""
    return dynamics.states * dynamics.observations * dynamics.actions**2 <= _MOST_NUMBERS


def reinforce_variance(solution: Solution, baseline: Floats) -> float:
    """E‖g − ∇J‖², for a baseline with one value for each state."""
    dynamics, gamma, policy = solution.dynamics, solution.gamma, solution.policy
    if not is_affordable(dynamics):
        raise MDPError(
            "The exact variance needs states × observations × actions² of at most "
            f"{_MOST_NUMBERS:,}, and this MDP is larger."
        )
    b, q = baseline[:, None], solution.action_values
    squared = Resolvent(gamma**2 * solution.chain)

    def onward(matrix: Floats, per_state: Floats) -> Floats:
        return (matrix @ per_state).reshape(*policy.shape, *per_state.shape[1:])

    # E[G²], for each state and then for each pair.
    cross = onward(dynamics.reward_continuation, solution.values)
    first_step = dynamics.mean(dynamics.reward**2) + 2 * gamma * cross
    return_square = squared.solve((policy * first_step).sum(1))
    q_square = first_step + gamma**2 * onward(dynamics.continuation, return_square)

    # E[g] and E[Gg], each [states, logits].
    mean = solution.resolvent.solve(_score_mean(solution, q))
    reward_times_rest = onward(dynamics.reward_continuation, mean)
    return_times = squared.solve(
        _score_mean(solution, q_square - b * q)
        + gamma * np.einsum("sa,sal->sl", policy, reward_times_rest)
    )

    # E[(G − b) g′] for each pair. Only the logits of the state's own row meet u.
    ahead = reward_times_rest + gamma * onward(dynamics.continuation, return_times)
    ahead -= b[..., None] * onward(dynamics.continuation, mean)
    own = ahead.reshape(*policy.shape, -1, dynamics.actions)[
        np.arange(dynamics.states), :, dynamics.observation
    ]
    score = np.eye(dynamics.actions) - policy[:, None, :]
    here = (score**2).sum(2) * (q_square - 2 * b * q + b**2) + 2 * gamma * (score * own).sum(2)
    mean_square = dynamics.start @ squared.solve((policy * here).sum(1))
    return max(float(mean_square - np.vdot(solution.gradient, solution.gradient)), 0.0)


def _score_mean(solution: Solution, per_pair: Floats) -> Floats:
    """E[u × per_pair] in each state, as a whole gradient."""
    dynamics, policy = solution.dynamics, solution.policy
    spread = np.zeros((dynamics.states, dynamics.observations, dynamics.actions))
    centred = per_pair - (policy * per_pair).sum(1, keepdims=True)
    spread[np.arange(dynamics.states), dynamics.observation] = policy * centred
    return spread.reshape(dynamics.states, -1)
