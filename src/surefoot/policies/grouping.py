"""Encoding wide rows a few at a time, since a CPU waits on memory and not on arithmetic."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.ad_checkpoint import checkpoint_name

from surefoot.math.arrays import array_module
from surefoot.math.trees import merge_leading_axes

_NUMBERS_IN_CACHE = 2**18
_KEPT = "kept"


def by_groups[Rows](
    encode: Callable[[Rows], Array], rows: Rows, batch: tuple[int, ...], numbers: int
) -> Array:
    """`encode` works on this many numbers for each row. What a gradient needs of them is computed
    again, but for what is `kept`."""
    if not _is_for_cpu(jax.tree.leaves(rows)[0]):
        return encode(rows)
    # A power of two divides most counts, and padding would copy every row.
    each = 2 ** int(math.log2(max(_NUMBERS_IN_CACHE / numbers, 1)))
    if (count := math.prod(batch)) <= 2 * each:
        return encode(rows)

    def grouped(part: Array) -> Array:
        shape = part.shape[len(batch) :]
        padded = jnp.pad(part.reshape(count, math.prod(shape)), ((0, -count % each), (0, 0)))
        return padded.reshape(len(padded) // each, each, *shape)

    policy = jax.checkpoint_policies.save_only_these_names(_KEPT)
    encode = jax.checkpoint(encode, prevent_cse=False, policy=policy)
    encoded = jax.lax.map(encode, jax.tree.map(grouped, rows))
    return merge_leading_axes(encoded)[:count].reshape(*batch, -1)


def kept(values: Array) -> Array:
    """For values that are few beside the work that gave them. XLA would repeat that work inside
    each step that reads them."""
    if not _is_for_cpu(values):
        return values
    return checkpoint_name(jax.lax.optimization_barrier(values), _KEPT)


def _is_for_cpu(array: Array) -> bool:
    is_exported = not isinstance(array.size, int)  # its batch has no size yet
    return array_module(array) is jnp and not is_exported and jax.default_backend() == "cpu"
