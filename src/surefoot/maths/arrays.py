"""What lets one function run on JAX's arrays and on NumPy's.

For a few rows of a small network, NumPy has finished before a compiled call has started.
"""

from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np

Class = TypeVar("Class", bound=type)


def library(array: Any) -> ModuleType:
    return np if isinstance(array, np.ndarray | np.generic) else jnp


def for_rows(vector: Any, rows: Any) -> Any:
    """`vector`, ready to be combined with each of `rows` even if JAX's rank promotion is off."""
    if type(vector) is type(rows) is np.ndarray:
        return vector
    return jnp.broadcast_to(vector, rows.shape[: rows.ndim - vector.ndim] + vector.shape)


def clipped(values: Any, low: Any, high: Any) -> Any:
    """`np.clip` takes three times as long."""
    xp = library(values)
    return xp.minimum(xp.maximum(values, low), high)


def joined(parts: list[Any]) -> Any:
    """Side by side along the last axis."""
    return parts[0] if len(parts) == 1 else library(parts[-1]).concatenate(parts, axis=-1)


def static(**options: Any) -> Any:
    """A field of a `pytree` that is part of its structure, and no array."""
    return field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
def pytree(cls: Class) -> Class:
    """Unlike an Equinox module, which takes 20 µs to look up a method, this suits a host loop."""
    jax.tree_util.register_dataclass(dataclass(frozen=True, eq=False)(cls))
    return cls
