"""Helpers that let one function run on JAX's arrays and on NumPy's.

Acting on the host uses NumPy: for a few rows of a small network, it has finished before a compiled
call has started. Such functions are annotated with JAX's `Array`, and accept either.
"""

from types import ModuleType
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

type AnyArray = Array | NDArray[np.generic]

LARGEST = float(np.finfo(np.float32).max)


def array_module(array: object) -> ModuleType:
    return np if isinstance(array, np.ndarray | np.generic) else jnp


def broadcast_rows(vector: AnyArray, rows: AnyArray) -> Array:
    """`vector`, ready to be combined with each of `rows` even if JAX's rank promotion is off."""
    if type(vector) is type(rows) is np.ndarray:
        return vector  # type: ignore[return-value]
    return jnp.broadcast_to(vector, rows.shape[: rows.ndim - vector.ndim] + vector.shape)


def clip(values: Array, low: Array | float, high: Array | float) -> Array:
    """`np.clip` takes three times as long."""
    xp = array_module(values)
    return xp.minimum(xp.maximum(values, low), high)


def concatenate(parts: list[Array]) -> Array:
    """Join along the last axis."""
    return parts[0] if len(parts) == 1 else array_module(parts[-1]).concatenate(parts, axis=-1)


def host_zeros(shape: int | tuple[int, ...]) -> Any:
    """First weights are built in NumPy, and go to a device all at once."""
    return np.zeros(shape, np.float32)
