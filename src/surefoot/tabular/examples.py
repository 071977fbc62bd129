"""Ready-made finite MDPs."""

import numpy as np
import scipy

from surefoot.tabular.mdp import MDP


def short_corridor(gamma: float = 1.0) -> MDP:
    """Sutton and Barto's example 13.1. Action 0 is left and 1 is right.

    Each step costs 1 until the goal, three cells to the right. The second cell swaps the actions,
    and all cells look alike, so the best policy is random.
    """
    successors = [[0, 1], [2, 0], [1, 3], [3, 3]]
    transitions, rewards, start = np.eye(4)[successors], -np.ones((4, 2)), np.eye(4)[0]
    return MDP(transitions, rewards, gamma, start, terminal=[3], observation=[0] * 4)


def random_mdp(
    states: int, actions: int, *, gamma: float = 0.9, branching: int = 3, seed: int = 0
) -> MDP:
    """Each pair leads to `branching` random states and pays from 0 to 1. It starts anywhere."""
    rng, pairs = np.random.default_rng(seed), states * actions
    chances = rng.dirichlet(np.ones(branching), pairs).ravel()
    entries = np.repeat(np.arange(pairs), branching), rng.integers(states, size=len(chances))
    transitions = scipy.sparse.coo_array((chances, entries), shape=(pairs, states))
    return MDP(transitions, rng.random((states, actions)), gamma, np.full(states, 1 / states))
