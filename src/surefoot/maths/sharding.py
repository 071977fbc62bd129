"""Saying which axis of an array is shared out among devices."""

import jax
from jax.sharding import PartitionSpec

from surefoot.maths.trees import Tree


def spread(tree: Tree, axis: int) -> Tree:
    """Each device takes a part of this axis. Outside a mesh of devices it does nothing."""
    mesh = jax.sharding.get_abstract_mesh()
    if mesh.empty:
        return tree
    return jax.lax.with_sharding_constraint(tree, PartitionSpec(*[None] * axis, mesh.axis_names))
