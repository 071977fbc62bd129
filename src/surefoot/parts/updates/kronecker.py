"""The natural gradient, with the Fisher matrix as one Kronecker product a layer (K-FAC).

A layer's block is taken as E[a aᵀ] ⊗ E[g gᵀ], with a its input and g the score in its output.
Where a layer serves many tiles of an image, a is averaged over them and g gᵀ is summed.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from surefoot.maths import trees
from surefoot.maths.arrays import pytree
from surefoot.parts.actor import Actor
from surefoot.parts.batch import Batch, Tick
from surefoot.parts.networks.layers import Dense, Lookup

_NEW_FACTORS_SHARE = 0.3
_LOG_STD_FISHER = 2.0  # exact for a Gaussian
# Past this width a factor keeps only its diagonal, since decomposing it takes cubic time.
_WIDEST_FULL_FACTOR = 600


class Factors(NamedTuple):
    """Each is a matrix, or a vector that stands for a diagonal one."""

    inputs: Array
    scores: Array


@dataclass(frozen=True)
class Kronecker:
    damping: float = 0.03
    """Absolute. Scaled to each layer's own factors, it lets the hidden layers take huge steps."""

    def init(self, actor: Actor) -> list[Factors]:
        return list(map(_empty_factors, jax.tree.leaves(actor.network, is_leaf=_is_layer)))

    def propose(
        self, factors: list[Factors], actor: Actor, gradient: Actor, batch: Batch, tick: Tick
    ) -> tuple[Actor, list[Factors]]:
        share = jnp.maximum(1 / (tick.number + 1), _NEW_FACTORS_SHARE)
        factors = trees.blend(factors, self._factors(actor, batch, tick.key), share)
        network = _with_layers(self._precondition, gradient, factors).network
        log_std = trees.scale(1 / (_LOG_STD_FISHER + self.damping), gradient.log_std)
        return replace(actor, network=network, log_std=log_std), factors

    def _factors(self, actor: Actor, batch: Batch, key: Array) -> list[Factors]:
        # Fresh actions keep the factors independent of the gradient's noise.
        noise = actor.actions.draw_noise(key, batch.valid.shape)

        def log_likelihood(tallies: list[Factors]) -> Array:
            distribution = _with_layers(_Probed, actor, tallies)(batch.features)
            drawn = jax.lax.stop_gradient(distribution.sample(noise))
            return distribution.log_prob(drawn).sum(where=batch.valid)

        layers = jax.tree.leaves(actor.network, is_leaf=_is_layer)
        sums = jax.grad(log_likelihood)(self.init(actor))
        return [
            Factors(inputs / _rows_in(layer, inputs), scores / batch.valid.sum())
            for layer, (inputs, scores) in zip(layers, sums, strict=True)
        ]

    def _precondition(self, gradient: Dense | Lookup, factors: Factors) -> Dense | Lookup:
        if isinstance(gradient, Lookup):
            # Each row is in use for about 1/n of the steps, and its curvature is as much smaller.
            return Lookup(_solve(factors, gradient.weight, self.damping / len(gradient.weight)))
        solved = _solve(factors, jnp.vstack([gradient.weight, gradient.bias]), self.damping)
        return Dense(solved[:-1], solved[-1])


@pytree
class _Probed:
    """A layer for which the gradient in `tally` is Σ a aᵀ and Σ g gᵀ, over all its uses."""

    layer: Dense | Lookup
    tally: Factors

    def __call__(self, inputs: Array) -> Array:
        return _tallied(self.layer(inputs), inputs, self.tally)


@jax.custom_vjp
def _tallied(outputs: Array, inputs: Array, tally: Factors) -> Array:
    return outputs


def _tally_up(kept: tuple[Array, Factors], scores: Array) -> tuple[Array, None, Factors]:
    inputs, empty = kept
    if jnp.issubdtype(inputs.dtype, jnp.integer):
        seen = empty.inputs.at[inputs].add(1)
    else:
        seen = _second_moment(jnp.concatenate([inputs, jnp.ones_like(inputs[..., :1])], axis=-1))
    return scores, None, Factors(seen, _second_moment(scores))


_tallied.defvjp(lambda outputs, inputs, tally: (outputs, (inputs, tally)), _tally_up)


def _is_layer(node: Any) -> bool:
    return isinstance(node, Dense | Lookup)


def _with_layers(change: Callable[..., Any], actor: Actor, factors: list[Factors]) -> Actor:
    layers, structure = jax.tree.flatten(actor.network, is_leaf=_is_layer)
    return replace(actor, network=jax.tree.unflatten(structure, map(change, layers, factors)))


def _empty_factors(layer: Dense | Lookup) -> Factors:
    def zeros(size: int) -> Array:
        return jnp.zeros(size if size > _WIDEST_FULL_FACTOR else (size, size))

    inputs, outputs = layer.weight.shape
    first = jnp.zeros(inputs) if isinstance(layer, Lookup) else zeros(inputs + 1)
    return Factors(first, zeros(outputs))


def _rows_in(layer: Dense | Lookup, summed_inputs: Array) -> Array:
    """A dense layer's last input is the bias's constant 1."""
    return summed_inputs.sum() if isinstance(layer, Lookup) else summed_inputs.ravel()[-1]


def _second_moment(values: Array) -> Array:
    rows = values.reshape(-1, values.shape[-1])
    return (rows**2).sum(0) if rows.shape[1] > _WIDEST_FULL_FACTOR else rows.T @ rows


def _solve(factors: Factors, matrix: Array, damping: float) -> Array:
    """(inputs ⊗ scores + damping)⁻¹ applied to `matrix`, in the factors' eigenbases."""
    (left_values, left), (right_values, right) = (
        (factor, None) if factor.ndim == 1 else jnp.linalg.eigh(factor) for factor in factors
    )
    matrix = matrix if left is None else left.T @ matrix
    matrix = matrix if right is None else matrix @ right
    matrix /= jnp.maximum(jnp.outer(left_values, right_values), 0) + damping
    matrix = matrix if left is None else left @ matrix
    return matrix if right is None else matrix @ right.T
