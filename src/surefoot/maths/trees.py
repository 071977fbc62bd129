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


def merge_leading_axes(tree: Tree) -> Tree:
    """From [time, env, ...] to [time × env, ...]."""
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), tree)
