"""Steps of an optimizer over minibatches."""

from collections.abc import Callable
from typing import Any

import jax
import optax
from jaxtyping import Array, Int, Scalar

from surefoot.math import trees


def descend[Weights](
    loss: Callable[..., tuple[Any, ...]],
    weights: Weights,
    optimizer: optax.GradientTransformation,
    state: optax.OptState,
    rate: Scalar,
    data: tuple[object, ...],
    order: Int[Array, "step row"],
    axis: int = 0,
) -> tuple[tuple[Weights, optax.OptState], Any]:
    """`loss` takes the weights and a step's rows of `data`, which lie along `axis`. Its second
    result is handed back for each step."""

    def step(carry: tuple[Weights, Any], rows: Array) -> tuple[tuple[Weights, Any], Any]:
        weights, state = carry
        minibatch = trees.shard(trees.take(data, (slice(None),) * axis + (rows,)), axis)
        gradient, measured = jax.grad(loss, has_aux=True)(weights, *minibatch)
        direction, state = optimizer.update(gradient, state)
        return (optax.tree.add_scale(weights, -rate, direction), state), measured

    return jax.lax.scan(step, (weights, state), order)
