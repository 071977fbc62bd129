"""Pytrees as vectors."""

from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

Tree = TypeVar("Tree")


def dot(left: Any, right: Any) -> Array:
    # One product compiles several times faster than one for each leaf.
    return jnp.vdot(ravel_pytree(left)[0], ravel_pytree(right)[0])


def scale(factor: ArrayLike, tree: Tree) -> Tree:
    return jax.tree.map(lambda leaf: factor * leaf, tree)


def add_scaled(start: Tree, factor: ArrayLike, direction: Tree) -> Tree:
    """start + factor × direction."""
    return jax.tree.map(lambda here, change: here + factor * change, start, direction)


def blend(old: Tree, new: Tree, share: ArrayLike) -> Tree:
    """One step of a moving average that gives `new` the weight `share`."""
    return jax.tree.map(lambda was, now: was + share * (now - was), old, new)


def select(condition: ArrayLike, if_true: Tree, if_false: Tree) -> Tree:
    return jax.tree.map(lambda yes, no: jnp.where(condition, yes, no), if_true, if_false)


def take(tree: Tree, index: Any) -> Tree:
    return jax.tree.map(lambda leaf: leaf[index], tree)


def named_leaves(tree: Any) -> dict[str, Any]:
    """Each array under its dotted path. A random key is given as its numbers."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): (
            jax.random.key_data(leaf) if is_key(leaf) else leaf
        )
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def has_layout(tree: Any, arrays: dict[str, Any]) -> bool:
    """Whether `arrays` have the names and shapes of the tree's leaves."""
    shapes = [
        {name: each.shape for name, each in side.items()} for side in (named_leaves(tree), arrays)
    ]
    return shapes[0] == shapes[1]


def with_leaves(tree: Tree, arrays: dict[str, Any]) -> Tree:
    """The inverse of `named_leaves`."""
    leaves, structure = jax.tree.flatten(tree)
    filled = (
        jax.random.wrap_key_data(arrays[name]) if is_key(leaf) else jax.device_put(arrays[name])
        for name, leaf in zip(named_leaves(tree), leaves, strict=True)
    )
    return jax.tree.unflatten(structure, filled)


def is_key(leaf: Any) -> bool:
    return isinstance(leaf, Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def merge_leading_axes(tree: Tree) -> Tree:
    """From [time, env, ...] to [time × env, ...]."""
    return jax.tree.map(lambda leaf: leaf.reshape(len(leaf) * leaf.shape[1], *leaf.shape[2:]), tree)
