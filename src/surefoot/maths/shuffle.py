"""Minibatch orders without a sort, which on a CPU would cost as much as the fit itself."""

import math

import jax
import jax.numpy as jnp
from jax import Array


def minibatch_rows(key: Array, rows: int, epochs: int, minibatches: int) -> Array:
    """Row numbers, [epochs × minibatches, size], that cover every row in each epoch.

    Rows are laid out in lines of one row per minibatch, and each line is rotated at random. So
    every minibatch is a stratified sample of the rollout. Where the count does not divide the
    rows, a few of them appear twice.
    """
    size = math.ceil(rows / minibatches)
    turn = jax.random.randint(key, (epochs, 1, size), 0, minibatches)
    place = (jnp.arange(minibatches)[None, :, None] + turn) % minibatches
    line_start = minibatches * jnp.arange(size)[None, None, :]
    return ((line_start + place) % rows).reshape(-1, size)
