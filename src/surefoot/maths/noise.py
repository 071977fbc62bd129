"""Signal and noise in a gradient, and the objective's curvature, from samples."""

from typing import Any

import jax
from jax import Array

from surefoot.maths import trees
from surefoot.maths.returns import earlier_sum


def signal_and_noise(gradients: Any) -> tuple[Array, Array]:
    """Unbiased ‖∇J‖² and the variance of one gradient, from independent ones on the first axis.

    The squared norm of their mean is too large by that mean's variance, so the first result can
    be negative.
    """
    count = len(jax.tree.leaves(gradients)[0])
    mean = jax.tree.map(lambda leaf: leaf.mean(0, keepdims=True), gradients)
    deviations = trees.add_scaled(gradients, -1, mean)
    variance = trees.dot(deviations, deviations) / (count - 1)
    return trees.dot(mean, mean) - variance / count, variance


def curvature(
    weight: Array, first: Array, second: Array, ended: Array, decay: float | Array
) -> Array:
    """vᵀ∇²J v = E Σ_t w_t (s_t² + h_t + 2 s_t Σ_{k<t} s_k), with time on the first axis.

    s and h are the `first` and `second` derivatives of log π(a_t) along v, and w are the
    gradient's weights. The last term is the shift in the states visited, which a surrogate lacks.
    """
    return (weight * (first**2 + second + 2 * first * earlier_sum(first, ended, decay))).sum()
