"""The natural gradient, with the Fisher matrix as one Kronecker product a layer (K-FAC).

A layer's block is taken as E[a aᵀ] ⊗ E[g gᵀ], with a its input and g the score in its output.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from surefoot.maths import trees
from surefoot.parts.batch import Batch, Tick
from surefoot.parts.networks import Dense, Lookup, Network
from surefoot.parts.policy import Actor
from surefoot.parts.spaces import Space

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
    action_space: Space
    damping: float = 0.03
    """Absolute. Scaled to each layer's own factors, it lets the hidden layers take huge steps."""

    def init(self, actor: Actor) -> list[Factors]:
        return [_empty_factors(layer) for layer in actor.network.layers]

    def propose(
        self, factors: list[Factors], actor: Actor, gradient: Actor, rows: Batch, tick: Tick
    ) -> tuple[Actor, list[Factors]]:
        share = jnp.maximum(1 / (tick.number + 1), _NEW_FACTORS_SHARE)
        factors = trees.blend(factors, self._factors(actor, rows, tick.key), share)
        layers = tuple(map(self._precondition, gradient.network.layers, factors))
        log_std = trees.scale(1 / (_LOG_STD_FISHER + self.damping), gradient.log_std)
        return Actor(Network(layers, actor.network.activation), log_std), factors

    def _factors(self, actor: Actor, rows: Batch, key: Array) -> list[Factors]:
        # Fresh actions keep the factors independent of the gradient's noise.
        noise = self.action_space.draw_noise(key, rows.valid.shape)
        layers = actor.network.layers

        def log_likelihood(taps: list[Array]) -> tuple[Array, list[Array]]:
            outputs, inputs = actor.network.trace(rows.features, taps)
            distribution = actor.head(outputs)
            drawn = jax.lax.stop_gradient(distribution.sample(noise))
            return distribution.log_prob(drawn).sum(), inputs

        taps = [jnp.zeros((rows.valid.size, layer.weight.shape[1])) for layer in layers]
        scores, inputs = jax.grad(log_likelihood, has_aux=True)(taps)
        share = rows.valid / rows.valid.sum()
        return [
            Factors(_input_moment(layer, seen, share), _second_moment(score, share))
            for layer, seen, score in zip(layers, inputs, scores, strict=True)
        ]

    def _precondition(self, gradient: Dense | Lookup, factors: Factors) -> Dense | Lookup:
        if isinstance(gradient, Lookup):
            # Each row is in use for about 1/n of the steps, and its curvature is as much smaller.
            return Lookup(_solve(factors, gradient.weight, self.damping / len(gradient.weight)))
        solved = _solve(factors, jnp.vstack([gradient.weight, gradient.bias]), self.damping)
        return Dense(solved[:-1], solved[-1])


def _empty_factors(layer: Dense | Lookup) -> Factors:
    def zeros(size: int) -> Array:
        return jnp.zeros(size if size > _WIDEST_FULL_FACTOR else (size, size))

    inputs, outputs = layer.weight.shape
    first = jnp.zeros(inputs) if isinstance(layer, Lookup) else zeros(inputs + 1)
    return Factors(first, zeros(outputs))


def _input_moment(layer: Dense | Lookup, inputs: Array, share: Array) -> Array:
    if isinstance(layer, Lookup):
        return jnp.zeros(len(layer.weight)).at[inputs].add(share)
    return _second_moment(jnp.pad(inputs, ((0, 0), (0, 1)), constant_values=1), share)


def _second_moment(rows: Array, share: Array) -> Array:
    if rows.shape[1] > _WIDEST_FULL_FACTOR:
        return share @ rows**2
    return (rows * share[:, None]).T @ rows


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
