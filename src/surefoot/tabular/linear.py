"""Linear algebra that is dense for tiny problems and sparse for the rest."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from surefoot.errors import MDPError

type Floats = NDArray[np.float64]
type Matrix = Any  # an ndarray or a SciPy sparse array

# Below this, building a sparse matrix costs more than inverting a dense one.
_MOST_DENSE_STATES = 64
# Above this, an LU factor may fill in to the square of the states.
_MOST_FACTORED_STATES = 2000
_ITERATIONS = 2000
_TOLERANCE = 1e-13


def matrix_of(values: Any, rows: Any, columns: Any, shape: tuple[int, int], states: int) -> Matrix:
    """Repeated entries add up."""
    if states > _MOST_DENSE_STATES:
        return scipy.sparse.csr_array((values, (rows, columns)), shape=shape)
    return np.bincount(rows * shape[1] + columns, values, shape[0] * shape[1]).reshape(shape)


class Resolvent:
    """Solves x = b + Mx, or its transpose, for a matrix M whose powers vanish."""

    def __init__(self, matrix: Matrix) -> None:
        size = matrix.shape[0]
        identity = scipy.sparse.eye_array(size) if scipy.sparse.issparse(matrix) else np.eye(size)
        self._system = identity - matrix
        self._iterate = size > _MOST_FACTORED_STATES

    def solve(self, right: Floats, *, transposed: bool = False) -> Floats:
        try:
            return self._solve(right, transposed)
        except (np.linalg.LinAlgError, RuntimeError) as error:
            raise MDPError("This policy ends too rarely for its values to be computed.") from error

    def _solve(self, right: Floats, transposed: bool) -> Floats:
        if self._iterate:
            columns = right.reshape(len(right), -1).T
            solved = [self._solve_large(column, transposed) for column in columns]
            return np.stack(solved, axis=1).reshape(right.shape)
        return self._direct(right, transposed)

    def _solve_large(self, right: Floats, transposed: bool) -> Floats:
        """Iteration is fast where the chain mixes well; where it does not, LU stays sparse."""
        system, size = self._system.T if transposed else self._system, np.linalg.norm(right)
        if self._iterate and size:
            # A start that is not zero avoids BiCGSTAB's breakdown on a one-hot right side.
            guess = np.random.default_rng(0).random(len(right)) / len(right)
            with np.errstate(all="ignore"):
                solved, _ = scipy.sparse.linalg.bicgstab(
                    system, right / size, guess, rtol=_TOLERANCE, maxiter=_ITERATIONS
                )
                residual = np.linalg.norm(system @ solved - right / size)
            if residual <= 1e3 * _TOLERANCE * max(1, float(np.linalg.norm(solved))) < 1:
                return size * solved
            self._iterate = False
        return self._direct(right, transposed) if size else right

    @cached_property
    def _direct(self) -> Callable[[Floats, bool], Floats]:
        if scipy.sparse.issparse(self._system):
            factor = scipy.sparse.linalg.splu(self._system.tocsc())
            return lambda right, transposed: factor.solve(right, "T" if transposed else "N")
        inverse = np.linalg.inv(self._system)
        return lambda right, transposed: (inverse.T if transposed else inverse) @ right
