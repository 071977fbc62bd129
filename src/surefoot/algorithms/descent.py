"""Steps of Adam over minibatches, with all weights in one vector.

A step on a few rows of a small network costs as much in calls of kernels as in arithmetic, and one
vector needs one call where each layer would need two.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Int, ScalarLike

from surefoot.math import trees


@dataclass(frozen=True)
class Adam:
    b2: float = 0.999
    eps: float = 1e-8
    max_norm: float | None = None
    """The gradient is clipped to this length."""

    def init(self, weights: object) -> optax.OptState:
        return self._transformation.init(weights)

    def descend[Weights](
        self,
        loss: Callable[..., tuple[Any, ...]],
        weights: Weights,
        state: optax.OptState,
        rate: ScalarLike,
        data: tuple[object, ...],
        order: Int[Array, "step row"],
        axis: int = 0,
    ) -> tuple[Weights, optax.OptState, Any]:
        """`loss` takes the weights and those rows of `data`, along `axis`. The last result is its
        second one, at each step."""
        flat, unravel = ravel_pytree(weights)

        def step(carry: tuple[Array, Any], rows: Array) -> tuple[tuple[Array, Any], Any]:
            flat, state = carry
            minibatch = trees.shard(trees.take(data, (slice(None),) * axis + (rows,)), axis)
            gradient, measured = jax.grad(loss, has_aux=True)(unravel(flat), *minibatch)
            direction, state = self._transformation.update(ravel_pytree(gradient)[0], state)
            return (flat - rate * direction, state), measured

        # Adam's moments are trees like the weights. Its count is left as it is.
        parts, structure = jax.tree.flatten(state, lambda node: type(node) is type(weights))
        parts = [ravel_pytree(part)[0] if type(part) is type(weights) else part for part in parts]
        state = jax.tree.unflatten(structure, parts)
        (flat, state), measured = jax.lax.scan(step, (flat, state), order)
        state = jax.tree.map(lambda part: unravel(part) if part.ndim else part, state)
        return unravel(flat), state, measured

    @property
    def _transformation(self) -> optax.GradientTransformation:
        adam = optax.scale_by_adam(b2=self.b2, eps=self.eps)
        return (
            optax.chain(optax.clip_by_global_norm(self.max_norm), adam) if self.max_norm else adam
        )
