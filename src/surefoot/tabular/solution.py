"""One policy's exact values, and the derivatives of J in its softmax logits."""

from functools import cached_property

import numpy as np

from surefoot.errors import MDPError
from surefoot.tabular.dynamics import Dynamics
from surefoot.tabular.linear import Floats, Resolvent


class Solution:
    """Arrays are [states] or [states, actions]; those like logits are [observations, actions]."""

    def __init__(self, dynamics: Dynamics, gamma: float, policy: Floats) -> None:
        if gamma == 1 and not policy.all():
            for state in dynamics.endless_states(policy)[:1]:
                raise MDPError(f"This policy never ends from state {state}, so γ must be below 1.")
        self.dynamics, self.gamma, self.policy = dynamics, gamma, policy
        self.chain = dynamics.chain(policy)
        self.resolvent = Resolvent(gamma * self.chain)

    @cached_property
    def values(self) -> Floats:
        return self.resolvent.solve((self.policy * self.dynamics.mean_reward).sum(1))

    @cached_property
    def action_values(self) -> Floats:
        onward = self.dynamics.continuation @ self.values
        return self.dynamics.mean_reward + self.gamma * onward.reshape(self.policy.shape)

    @cached_property
    def advantages(self) -> Floats:
        return self.action_values - self.values[:, None]

    @cached_property
    def occupancy(self) -> Floats:
        """Σ γ^t Pr(s_t = s)."""
        return self.resolvent.solve(self.dynamics.start, transposed=True)

    @property
    def horizon(self) -> float:
        """What turns the visitation into the occupancy."""
        return 1 / (1 - self.gamma) if self.gamma < 1 else 1

    @property
    def objective(self) -> float:
        return float(self.dynamics.start @ self.values)

    @cached_property
    def gradient(self) -> Floats:
        return self.dynamics.by_observation(self.occupancy[:, None] * self.policy * self.advantages)

    @property
    def natural_gradient(self) -> Floats:
        """F⁺∇J up to a constant in each row: A/(1−γ), averaged over the states of a row."""
        # The floor gives rows that are never visited the plain mean of their states.
        share = np.maximum(self.occupancy, 1e-100)[:, None]
        total, weight = map(self.dynamics.by_observation, (share * self.advantages, share))
        return self.horizon * total / np.maximum(weight, 1e-100)

    def hessian_times(self, directions: Floats) -> Floats:
        """The Hessian applied to each of `directions`, [observations, actions, count]."""
        dynamics, gamma = self.dynamics, self.gamma
        policy, advantages = self.policy[..., None], self.advantages[..., None]
        occupancy = self.occupancy[:, None, None]
        moved = directions[dynamics.observation]

        # The change in each factor of the gradient, occupancy × policy × advantage.
        d_policy = policy * (moved - (policy * moved).sum(1, keepdims=True))
        d_values = self.resolvent.solve((d_policy * advantages).sum(1))
        d_action_values = gamma * (dynamics.continuation @ d_values).reshape(moved.shape)
        inflow = dynamics.continuation.T @ (occupancy * d_policy).reshape(-1, moved.shape[-1])
        d_occupancy = self.resolvent.solve(gamma * inflow, transposed=True)[:, None]
        return dynamics.by_observation(
            (d_occupancy * policy + occupancy * d_policy) * advantages
            + occupancy * policy * (d_action_values - d_values[:, None])
        )

    def curvature(self, direction: Floats) -> float:
        """vᵀHv / vᵀv."""
        bent = self.hessian_times(direction[..., None])[..., 0]
        return float(np.vdot(direction, bent) / np.vdot(direction, direction))
