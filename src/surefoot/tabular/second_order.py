"""The Hessian, the Fisher matrix and the local smoothness of one policy."""

import numpy as np
import scipy

from surefoot.errors import MDPError
from surefoot.tabular.linear import Floats
from surefoot.tabular.solution import Solution

_MOST_MATRIX_LOGITS = 10_000
_MOST_DECOMPOSED_LOGITS = 256
_BLOCK_NUMBERS = 2**22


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
    return scipy.linalg.block_diag(
        *solution.dynamics.by_observation(visitation[:, None, None] * blocks)
    )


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
    return float(
        abs(
            scipy.sparse.linalg.eigsh(operator, k=1, v0=start, tol=1e-8, return_eigenvectors=False)[
                0
            ]
        )
    )


def _matrix_size(solution: Solution) -> int:
    size = solution.dynamics.observations * solution.dynamics.actions
    if size > _MOST_MATRIX_LOGITS:
        raise MDPError(
            f"A full matrix over {size:,} logits is past the limit of {_MOST_MATRIX_LOGITS:,}. "
            "smoothness and curvature work at any size."
        )
    return size
