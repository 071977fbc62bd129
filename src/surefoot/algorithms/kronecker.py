"""Kronecker products of two factors, one for each side of a weight matrix, and their eigenbases."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ScalarLike

# Past this width a factor keeps only its diagonal, since decomposing it takes cubic time.
_MAX_FULL_FACTOR = 600
_FIRST_REFRESHES = 8
# A GPU's default of TF32 keeps three digits, and an inverse magnifies that error.
_product = partial(jnp.matmul, precision="highest")


class Factors(NamedTuple):
    """Each is a matrix, or a vector that stands for a diagonal one. As eigenbases, each is a matrix
    of eigenvectors, or None for a diagonal factor's."""

    inputs: Any
    scores: Any


def empty_factors(inputs: int, outputs: int) -> Factors:
    return Factors(*(jnp.zeros(n if n > _MAX_FULL_FACTOR else (n, n)) for n in (inputs, outputs)))


def second_moment(values: Array) -> Array:
    """Σ v vᵀ over the leading axes."""
    rows = values.reshape(-1, values.shape[-1])
    return (rows**2).sum(0) if rows.shape[1] > _MAX_FULL_FACTOR else _product(rows.T, rows)


def eigenbases[Tree](factors: Tree) -> Tree:
    return jax.tree.map(lambda each: jnp.linalg.eigh(each)[1] if each.ndim == 2 else None, factors)


def is_refresh_due(update: ScalarLike, interval: int) -> Array:
    """Eigenbases are costly, and after the first updates they change slowly."""
    return jnp.less(update, _FIRST_REFRESHES) | (jnp.mod(update, interval) == 0)


def rotate(bases: Factors | None, matrix: Array) -> Array:
    """Lᵀ M R."""
    left, right = bases or (None, None)
    matrix = matrix if left is None else _product(left.T, matrix)
    return matrix if right is None else _product(matrix, right)


def rotate_back(bases: Factors | None, matrix: Array) -> Array:
    """L M Rᵀ."""
    return rotate(jax.tree.map(jnp.transpose, bases), matrix)


def solve(factors: Factors, bases: Factors | None, matrix: Array, damping: float) -> Array:
    """(inputs ⊗ scores + damping)⁻¹ applied to `matrix`.

    With the `bases` of earlier factors, only the new factors' diagonals in those bases count.
    """
    if bases is None:
        pairs = [(each, None) if each.ndim == 1 else jnp.linalg.eigh(each) for each in factors]
        values, bases = [pair[0] for pair in pairs], Factors(*(pair[1] for pair in pairs))
    else:
        both = zip(factors, bases, strict=True)
        values = [f if basis is None else (basis * _product(f, basis)).sum(0) for f, basis in both]
    curvature = jnp.maximum(jnp.outer(*values), 0) + damping
    return rotate_back(bases, rotate(bases, matrix) / curvature)
