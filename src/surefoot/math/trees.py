"""Declaring and indexing pytrees. Arithmetic on them is `optax.tree`'s."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, dataclass_transform

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.sharding import PartitionSpec
from jax.typing import ArrayLike
from jaxtyping import Scalar


def static() -> Any:
    """Mark a field of a `pytree` as part of its structure, and not an array."""
    return field(metadata={"static": True})


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
def pytree[Class: type](cls: Class) -> Class:
    """A frozen dataclass that is a pytree. Equinox takes 20 µs to look up a module's method."""
    jax.tree_util.register_dataclass(dataclass(frozen=True, eq=False)(cls))
    return cls


def squared_norm(tree: object) -> Scalar:
    """One product over all leaves, which compiles several times faster than `optax.tree.vdot`."""
    flat = ravel_pytree(tree)[0]
    return jnp.vdot(flat, flat, precision="highest")


def take[Tree](tree: Tree, index: object) -> Tree:
    return jax.tree.map(lambda leaf: leaf[index], tree)


def merge_leading_axes[Tree](tree: Tree) -> Tree:
    """From [time, env, ...] to [time × env, ...]."""
    return jax.tree.map(lambda leaf: leaf.reshape(len(leaf) * leaf.shape[1], *leaf.shape[2:]), tree)


def shard[Tree](tree: Tree, axis: int) -> Tree:
    """Give each device a part of this axis. Outside a mesh of devices it does nothing."""
    mesh = jax.sharding.get_abstract_mesh()
    if mesh.empty:
        return tree
    return jax.lax.with_sharding_constraint(tree, PartitionSpec(*[None] * axis, mesh.axis_names))


def is_key(leaf: object) -> bool:
    return isinstance(leaf, Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def to_arrays(tree: object) -> list[Array]:
    """The leaves, with each random key as its numbers, so that they can be saved."""
    return [jax.random.key_data(leaf) if is_key(leaf) else leaf for leaf in jax.tree.leaves(tree)]


def from_arrays[Tree](like: Tree, arrays: Iterable[ArrayLike]) -> Tree:
    """The inverse of `to_arrays`, with the structure of `like`."""
    leaves, structure = jax.tree.flatten(like)
    pairs = zip(leaves, jax.device_put(list(arrays)), strict=True)
    filled = (jax.random.wrap_key_data(array) if is_key(leaf) else array for leaf, array in pairs)
    return jax.tree.unflatten(structure, filled)
