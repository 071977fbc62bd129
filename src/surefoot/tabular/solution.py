"""One policy's exact values, and the derivatives of J in its softmax logits."""

from functools import cached_property

import numpy as np
import scipy

from surefoot.errors import MDPError
from surefoot.tabular.dynamics import Dynamics
from surefoot.tabular.linear import Floats, Resolvent

_MOST_MATRIX_LOGITS = 10_000
_MOST_DECOMPOSED_LOGITS = 256
_BLOCK_NUMBERS = 2**22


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


def hessian(solution: Solution) -> Floats:
    size, shape = _matrix_size(solution), solution.gradient.shape
    block = max(1, _BLOCK_NUMBERS // solution.policy.size)
    columns = [
        solution.hessian_times(np.eye(size, min(block, size - at), -at).reshape(*shape, -1))
        for at in range(0, size, block)
    ]
    return np.concatenate(columns, axis=-1).reshape(size, size)


def fisher(solution: Solution) -> Floats:
    """E[u uᵀ] over the visitation, with u = ∇log π."""
    _matrix_size(solution)
    policy, visitation = solution.policy[..., None], solution.occupancy / solution.horizon
    blocks = policy * (np.eye(policy.shape[1]) - policy.swapaxes(1, 2))
    blocks = solution.dynamics.by_observation(visitation[:, None, None] * blocks)
    return scipy.linalg.block_diag(*blocks)


def smoothness(solution: Solution) -> float:
    """The Hessian's largest eigenvalue in size."""
    size, shape = solution.gradient.size, solution.gradient.shape
    if size <= _MOST_DECOMPOSED_LOGITS:
        return float(np.abs(np.linalg.eigvalsh(hessian(solution))).max())

    def times(vector: Floats) -> Floats:
        return solution.hessian_times(vector.reshape(*shape, 1)).ravel()

    start = times(np.random.default_rng(0).normal(size=size))
    if not start.any():
        return 0.0
    operator = scipy.sparse.linalg.LinearOperator((size, size), times, dtype=float)
    (largest,) = scipy.sparse.linalg.eigsh(
        operator, 1, v0=start, tol=1e-8, return_eigenvectors=False
    )
    return float(abs(largest))


def _matrix_size(solution: Solution) -> int:
    size = solution.dynamics.observations * solution.dynamics.actions
    if size > _MOST_MATRIX_LOGITS:
        raise MDPError(
            f"A full matrix over {size:,} logits is past the limit of {_MOST_MATRIX_LOGITS:,}. "
            "smoothness and curvature work at any size."
        )
    return size
