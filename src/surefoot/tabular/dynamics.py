"""A finite MDP as a list of outcomes.

The list keeps what matrices of means lose: two outcomes that lead to one state with different
rewards have the same mean as one, but not the same variance.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy
from numpy.typing import NDArray

from surefoot.tabular.linear import Floats, Matrix, matrix_of

Indices = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class Dynamics:
    start: Floats
    """The law of the first state."""
    observation: Indices
    """The row of logits that each state uses."""
    actions: int
    # One entry for each outcome, in order of `pair`:
    pair: Indices
    """state × actions + action."""
    probability: Floats
    successor: Indices
    reward: Floats
    terminated: NDArray[np.bool_]

    @property
    def states(self) -> int:
        return len(self.start)

    @cached_property
    def observations(self) -> int:
        return int(self.observation.max()) + 1

    @cached_property
    def aliased(self) -> bool:
        return len(np.unique(self.observation)) < self.states

    def mean(self, per_outcome: Floats) -> Floats:
        """The expectation for each pair, [states, actions]."""
        total = np.bincount(self.pair, self.probability * per_outcome, self.states * self.actions)
        return np.asarray(total, float).reshape(self.states, self.actions)

    @cached_property
    def mean_reward(self) -> Floats:
        return self.mean(self.reward)

    @cached_property
    def continuation(self) -> Matrix:
        """The chance of going on from each pair to each state, [pairs, states]."""
        return self._onward(self.probability, self.pair, self.states * self.actions)

    @cached_property
    def reward_continuation(self) -> Matrix:
        """`continuation`, weighted by the reward on the way."""
        return self._onward(self.probability * self.reward, self.pair, self.states * self.actions)

    def chain(self, policy: Floats) -> Matrix:
        """The chance of going on from state to state under `policy`, [states, states]."""
        chance = self.probability * policy.ravel()[self.pair]
        return self._onward(chance, self.pair // self.actions, self.states)

    def by_observation(self, per_state: Floats) -> Floats:
        """Sum the rows of states that share an observation."""
        summed = self._observer @ per_state.reshape(self.states, -1)
        return summed.reshape(self.observations, *per_state.shape[1:])

    def endless_states(self, policy: Floats) -> Indices:
        """The states from which `policy` can never end the episode."""
        taken = policy.ravel()[self.pair] > 0
        end, state = self.states, self.pair[taken] // self.actions
        after = np.where(self.terminated, end, self.successor)[taken]
        edges = after.astype(np.int32), state.astype(np.int32)
        backwards = scipy.sparse.csr_array((np.ones(len(state)), edges), shape=(end + 1, end + 1))
        return np.flatnonzero(
            np.isinf(scipy.sparse.csgraph.dijkstra(backwards, indices=end, unweighted=True))
        )

    @cached_property
    def _observer(self) -> Matrix:
        every, shape = np.arange(self.states), (self.observations, self.states)
        return matrix_of(np.ones(self.states), self.observation, every, shape, self.states)

    def _onward(self, values: Floats, rows: Indices, row_count: int) -> Matrix:
        values = np.where(self.terminated, 0, values)
        return matrix_of(values, rows, self.successor, (row_count, self.states), self.states)
